"""A user's own C++ code, in a program of its own and in a plugin."""

import os
import signal
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.end_to_end.cases import TEST_SAMPLES, TRAIN_SAMPLES, Case, pipeline
from tests.end_to_end.harness import BAD_INPUT, DONE, FAILED, NODE, STOPPED, Job, Tensors, Troupe
from tests.end_to_end.same_bits import story_of
from tests.library.plugins import ODD_PLUGIN, ONE_THREAD, OWN_PROGRAM, example_job, faulty_job
from tests.partition.layouts import partition

VOCABULARY, WIDTH = 11, 8


class Tokens(nn.Module):
    """The twin of `tokens` in odd_plugin.cpp."""

    def __init__(self) -> None:
        super().__init__()
        self.entry = nn.ModuleDict({"rows": nn.Embedding(VOCABULARY, WIDTH)})
        self.body = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH))
        self.odd = nn.Module()
        self.odd.fixed = nn.Parameter(torch.randn(WIDTH, WIDTH) / 3, requires_grad=False)
        self.odd.unused = nn.Parameter(torch.randn(WIDTH))
        self.odd.first = self.odd.again = nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.entry.rows.weight

    def forward(self, tokens: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        hidden = self.body(self.entry.rows(tokens).mean(1)) @ self.odd.fixed
        return self.head(self.odd.again(self.odd.first(hidden).tanh()) * scale)


def tokens(samples: int) -> Tensors:
    return {
        "input": torch.randint(VOCABULARY, (samples, 3)),
        "scale": torch.rand(samples, 1),
        "target": torch.randint(VOCABULARY, (samples,)),
    }


@pytest.mark.parametrize(
    "layout",
    [
        {"cluster.workers": 2},
        pipeline("zero_bubble", 3) | {"cluster.recompute": True},
        pipeline("interleaved", 2) | {"train.reproducible": True},
        partition("parameters") | pipeline("1f1b", 2, replicas=2),
    ],
    ids=["replicas", "pipeline", "reproducible", "partition"],
)
def test_modules_train_as_in_pytorch(troupe: Troupe, layout: Job) -> None:
    settings = {
        "model.plugin": ODD_PLUGIN,
        "model.kind": "tokens",
        "train.micro_batch": 8,
        "optimizer.lr": 0.02,
        "optimizer.momentum": 0.9,
        "optimizer.weight_decay": 0.1,
    }
    case = Case(troupe, settings, Tokens(), tokens(TRAIN_SAMPLES), tokens(TEST_SAMPLES))
    Tokens().load_state_dict(case.check(layout).weights())


class Sharded(nn.Module):
    """The twin of `sharded` in odd_plugin.cpp."""

    def __init__(self) -> None:
        super().__init__()
        self.rows = nn.Embedding(VOCABULARY, WIDTH)
        self.gated = nn.ModuleDict({"up": nn.Linear(WIDTH, 24), "down": nn.Linear(12, WIDTH)})
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.rows.weight
        nn.init.normal_(self.rows.weight, std=0.3)

    def forward(self, tokens: torch.Tensor, following: torch.Tensor) -> torch.Tensor:
        states = self.rows(tokens)
        scores = self.head(states + self.gated.down(functional.glu(self.gated.up(states)).flip(-1)))
        return functional.cross_entropy(scores.mT, following, reduction="none") + scores.mean(-1)


def sharded_case(troupe: Troupe) -> Case:
    def samples(count: int) -> Tensors:
        following = torch.randint(VOCABULARY, (count, 3))
        following[::4, 0] = -100
        inputs = torch.randint(VOCABULARY, (count, 3))
        return {"input": inputs, "next": following, "target": torch.rand(count, 3)}

    settings = {
        "model.plugin": ODD_PLUGIN,
        "model.kind": "sharded",
        "train.loss": "mse",
        "train.clip_norm": 1,
        "optimizer.momentum": 0.9,
    }
    return Case(troupe, settings, Sharded(), samples(TRAIN_SAMPLES), samples(TEST_SAMPLES))


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"cluster.shards": 3, "cluster.workers": 3},
        pipeline("1f1b", 2) | {"cluster.shards": 2, "cluster.workers": 4},
    ],
    ids=["whole", "three", "two-of-two-stages"],
)
def test_sharded_modules_train_as_in_pytorch(troupe: Troupe, layout: Job) -> None:
    sharded_case(troupe).check(layout)


def test_a_class_that_no_shard_has_fails_the_job(troupe: Troupe) -> None:
    case = sharded_case(troupe)
    case.train["next"][-1, -1] = VOCABULARY
    job = case.job({"cluster.shards": 2, "cluster.workers": 2})
    assert "not one of the model's classes" in troupe.launch(job).expect(FAILED).stderr


def test_both_examples_learn_the_same_model(troupe: Troupe) -> None:
    shorter = {"train.epochs": 4, "cluster.balance": "parameters"}
    own = troupe.train(example_job("own_model") | shorter, name="own", node=OWN_PROGRAM)
    plugin = troupe.train(example_job("plugin") | shorter, name="plugin")
    assert own.column("eval", "accuracy")[-1] > 0.9
    assert own.model_hash() == plugin.model_hash()
    assert "milestone: step 1 " in "".join(log.read_text() for log in own.folder.glob("logs/*"))


@pytest.mark.parametrize(
    ("example", "node", "workers", "origin"),
    [("own_model", OWN_PROGRAM, 4, "memory"), ("plugin", NODE, 2, "checkpoint")],
    ids=["own-program", "plugin"],
)
def test_the_examples_lose_a_worker_and_not_one_bit(
    troupe: Troupe, example: str, node: Path, workers: int, origin: str
) -> None:
    """The initial weights, the data and the dropout all come from LibTorch's default generator."""
    job = example_job(example) | {
        "data.options": {"samples": 256, "arms": 3},
        "train.epochs": None,
        "train.steps": 10**9,
        "train.eval_every": 10**9,
        "train.reproducible": True,
        "train.micro_batch": 32,
        "optimizer.schedule": None,
        "cluster.workers": workers,
        "checkpoint.every": 10,
    }
    process, run = troupe.launch(job, node=node), troupe.run()
    process.wait_for(run.saved_steps, "a checkpoint")
    victim = run.pids()[-1]
    os.kill(victim, signal.SIGKILL)

    def is_whole_again() -> bool:
        return len(pids := run.pids()) == workers and victim not in pids

    process.wait_for(is_whole_again, "another worker came")
    goal = run.last_step() + 5
    process.wait_for(lambda: run.last_step() >= goal, "further steps")
    os.kill(process.pid, signal.SIGTERM)
    process.expect(STOPPED)
    assert run.column("recovered", "from")[0] == origin

    job |= {"train.steps": run.last_step() + 2}
    calm = troupe.train(job | {"cluster.workers": 1, "cluster.stages": 1}, name="calm", node=node)
    troupe.train(job | {"cluster.workers": 2}, node=node)
    assert story_of(run) == story_of(calm)
    assert run.model_hash() == calm.model_hash()


def test_a_hook_sees_each_step_on_each_worker_and_the_options(troupe: Troupe) -> None:
    options = {"parts": [{"sizes": [1, 2.5]}, {"sizes": 4}]}
    run = troupe.train(faulty_job() | {"data.options": options})
    expected = [[step["step"], 2, step["loss"], 1, 2.5, 4] for step in run.events("step")]
    assert len(expected) == 5
    for rank in (0, 1):
        lines = (troupe.folder / f"diary-{rank}").read_text().splitlines()
        seen = [list(map(float, line.split())) for line in lines]
        assert seen == [pytest.approx(line, rel=1e-5) for line in expected]


def test_a_samples_draws_follow_the_seed_and_the_epoch_and_not_the_worker(troupe: Troupe) -> None:
    def noise(name: str, changes: Job) -> list[float]:
        job = faulty_job() | {"train.batch": 64, "train.steps": 3} | changes
        return troupe.train(job, name=name).column("step", "loss")

    alone = noise("alone", {"cluster.workers": 1})
    assert len({round(value, 4) for value in alone}) == 3
    assert noise("sampled", {"cluster.samplers": 1}) == pytest.approx(alone)
    assert noise("other", {"cluster.workers": 1, "seed": 1}) != pytest.approx(alone)


def test_a_model_with_a_sparse_table(troupe: Troupe) -> None:
    keys = torch.randint(1, 9, (512, 2))
    data = troupe.save("clicks", {"keys": keys, "target": (keys[:, :1] % 2).float()})
    job = ONE_THREAD | {
        "model.plugin": ODD_PLUGIN,
        "model.kind": "clicks",
        "data.kind": "tensors",
        "data.train": data,
        "data.test": data,
        "train.trainer": "parameter_server",
        "train.loss": "binary_cross_entropy",
        "train.batch": 32,
        "train.epochs": 5,
        "optimizer.lr": 0.5,
        "tables.items.lr": 0.5,
        "cluster.servers": 1,
    }
    assert troupe.train(job).column("eval", "auc")[-1] > 0.99


def test_a_worker_whose_plugin_differs_is_refused(troupe: Troupe) -> None:
    job = faulty_job() | {"cluster.workers": 1}
    same, other = troupe.folder / "same.so", troupe.folder / "other.so"
    same.write_bytes(ODD_PLUGIN.read_bytes())
    other.write_bytes(ODD_PLUGIN.read_bytes().replace(b"my own", b"my OWN"))
    scheduler, address = troupe.scheduler(job)

    def join(plugin: Path, status: int) -> str:
        own = troupe.write(job | {"model.plugin": plugin}, plugin.stem)
        return troupe.worker(address, "--job", own).expect(status).stderr

    assert "it has a model.plugin of" in join(other, BAD_INPUT)
    join(same, DONE)
    assert "refused pid" in scheduler.expect(DONE).output
