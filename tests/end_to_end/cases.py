"""Small jobs, each with the PyTorch module and the data that it stands for."""

import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tests.end_to_end import reference
from tests.end_to_end.harness import NODE, Job, Process, Run, Tensors, Troupe

# An epoch is three whole batches and one of 7, and no worker count divides the test set.
BATCH, TRAIN_SAMPLES, TEST_SAMPLES = 24, 79, 37
SIZES = (12, 16, 10, 5)
DEEP_SIZES = (12, 16, 10, 14, 12, 18, 10, 16, 5)  # eight layers: two for each of four stages
SCHEDULES = ("gpipe", "1f1b", "interleaved", "zero_bubble")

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

# For a job that the test itself ends.
ENDLESS: Job = {"train.steps": 10**9, "data.test": None}

# Between its groups, each of these sets every option of its optimizer. A parameter is in the first
# group that matches it.
OPTIMIZERS_WITH_OPTIONS: dict[str, Job] = {
    "sgd": {
        "optimizer.lr": 0.03,
        "optimizer.momentum": 0.9,
        "optimizer.weight_decay": 0.05,
        "optimizer.groups": [
            {"match": "0.*", "nesterov": True, "lr": 0.02},
            {"match": "*.bias", "momentum": 0, "weight_decay": 0, "maximize": True},
            {"match": "2.*", "dampening": 0.3},
        ],
    },
    **{
        kind: {
            "optimizer.kind": kind,
            "optimizer.lr": 0.01,
            "optimizer.betas": [0.8, 0.9],
            "optimizer.weight_decay": 0.1,
            "optimizer.groups": [
                {"match": "0.*", "amsgrad": True, "betas": [0.5, 0.6]},
                {"match": "*.bias", "weight_decay": 0, "maximize": True, "lr": 0.003},
                {"match": "2.*", "eps": 0.01},
            ],
        }
        for kind in ("adam", "adamw")
    },
    "adagrad": {
        "optimizer.kind": "adagrad",
        "optimizer.lr": 0.05,
        "optimizer.weight_decay": 0.05,
        "optimizer.initial_accumulator_value": 0.1,
        "optimizer.groups": [
            {"match": "0.*", "lr_decay": 0.2},
            {"match": "*.bias", "weight_decay": 0, "maximize": True},
            {"match": "2.*", "eps": 0.1},
        ],
    },
}


def pipeline(schedule: str, stages: int, replicas: int = 1) -> Job:
    return {
        "cluster.schedule": schedule,
        "cluster.stages": stages,
        "cluster.workers": stages * replicas,
        "cluster.chunks": 2 if schedule == "interleaved" else None,
    }


def tolerance_of(optimizer: str) -> float:
    """An adaptive step magnifies the rounding of small gradients."""
    return 1e-5 if optimizer == "sgd" else 1e-4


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

    def start(self, changes: Job, name: str = "run", **options: Any) -> tuple[Process, Run]:
        """Returns once the job has taken a step."""
        process = self.troupe.launch(self.job(changes), name=name, node=self.node, **options)
        run = self.troupe.run(name)
        process.wait_for(lambda: run.events("step"), "its first step")
        return process, run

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
