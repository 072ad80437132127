"""Small jobs, each with the PyTorch module and the data that it stands for."""

import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from tests.end_to_end import reference
from tests.end_to_end.harness import NODE, Job, Run, Tensors, Troupe

# An epoch is three whole batches and one of 7, and no worker count divides the test set.
BATCH, TRAIN_SAMPLES, TEST_SAMPLES = 24, 79, 37
SIZES = (12, 16, 10, 5)

SETTINGS: Job = {
    "data.kind": "tensors",
    "data.shuffle": False,
    "train.steps": 20,
    "train.batch": BATCH,
    "optimizer.kind": "sgd",
    "optimizer.lr": 0.1,
    "cluster.device": "cpu",
    "cluster.threads": 1,
}


@dataclass
class Case:
    troupe: Troupe
    settings: Job
    model: nn.Module
    train: Tensors
    test: Tensors | None = None
    node: Path = NODE

    def job(self, changes: Job | None = None) -> Job:
        """Saves the weights and the data as they are now, and gives the job that reads them."""
        files = {
            "model.init": self.troupe.save("start", self.model.state_dict()),
            "data.train": self.troupe.save("train", self.train),
            "data.test": self.test and self.troupe.save("test", self.test),
        }
        return SETTINGS | files | self.settings | (changes or {})

    def run(self, changes: Job | None = None, name: str = "run") -> Run:
        return self.troupe.train(self.job(changes), name=name, node=self.node)

    def expected(
        self, changes: Job, skips: Callable[[Tensors], bool] = lambda _: False
    ) -> reference.History:
        """PyTorch's result, on the kind of device that the job asks for."""
        job = SETTINGS | self.settings | changes
        device = "cpu" if job["cluster.device"] == "cpu" else "cuda"
        train, test = (
            {name: value.to(device) for name, value in (data or {}).items()}
            for data in (self.train, self.test)
        )
        return reference.train(job, copy.deepcopy(self.model).to(device), train, test, skips)

    def check(self, changes: Job, tolerance: float = 1e-5, name: str = "run") -> Run:
        """Runs the job, and asserts that it does what one PyTorch process does."""
        run = self.run(changes, name)
        expected = self.expected(changes)
        if clip_norm := changes.get("train.clip_norm"):
            norms = [step["gradient_norm"] for step in expected.steps]
            assert max(norms) > 1.2 * clip_norm, "no step is clipped, so clipping goes untested"
        reference.assert_matches(run, expected, tolerance)
        return run


def classified(samples: int, shape: Sequence[int], classes: int) -> Tensors:
    return {"input": torch.randn(samples, *shape), "target": torch.randint(classes, (samples,))}


def mlp(sizes: Sequence[int]) -> nn.Sequential:
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(sizes)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])


def mlp_case(troupe: Troupe, sizes: Sequence[int] = SIZES) -> Case:
    model = mlp(sizes)
    # With PyTorch's default weights, next to no gradient reaches the first layers of a deep MLP.
    for linear in model[::2]:
        nn.init.kaiming_uniform_(linear.weight)
    return Case(
        troupe,
        {"model.kind": "mlp", "model.sizes": sizes},
        model,
        classified(TRAIN_SAMPLES, sizes[:1], sizes[-1]),
        classified(TEST_SAMPLES, sizes[:1], sizes[-1]),
    )
