"""Random pairs of kills and freezes, over every role and trainer.

CI runs a few. TROUPE_SOAK=N asks for N, and TROUPE_SOAK_FROM for the first seed.
"""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import pytest

from tests.end_to_end.cases import pipeline
from tests.end_to_end.harness import STOPPED, Job, Record, Troupe
from tests.end_to_end.same_bits import story_of
from tests.tables.clicks import DEVICE_CACHE, HOGWILD, OFFLOAD, click_job, hetero, in_mode

FIRST, RUNS = int(os.environ.get("TROUPE_SOAK_FROM", "0")), int(os.environ.get("TROUPE_SOAK", "4"))
LEASE = 3

EXACT: Job = {"train.reproducible": True, "train.micro_batch": 8, "model.dropout": 0.1}
MLP: Job = {
    "model.kind": "mlp",
    "model.sizes": [2, 8, 8, 1],
    "model.embedding": None,
    "model.hidden": None,
    "data.sparse": None,
    "tables.embedding.initial_range": None,
}
TRAINERS: dict[str, Job] = {
    "replicas": MLP | EXACT | {"cluster.workers": 2, "cluster.samplers": 1},
    "sync": in_mode("sync", workers=2) | EXACT,
    "hetero_pipeline": hetero(1, 1),
    "hogwild": HOGWILD | {"cluster.samplers": 1},
    "pipeline": MLP | EXACT | pipeline("1f1b", 2) | {"cluster.spares": 1},
    "async": in_mode("async", workers=2, servers=1) | {"cluster.samplers": 1},
    "device_cache": DEVICE_CACHE | {"cluster.servers": 1},
    "offload": OFFLOAD,
    "geo": in_mode("geo", workers=2, servers=1),
    "half_async": in_mode("half_async", workers=1, servers=2),
    "shards": MLP | {"cluster.workers": 2, "cluster.shards": 2},
    "averaged_weights": MLP | {"cluster.workers": 2, "train.average": "weights"},
}
SETTINGS: Job = {
    "train.epochs": None,
    "train.steps": 10**9,
    "train.eval_every": 150,
    "data.shuffle": True,
    "checkpoint.every": 100,
    "cluster.lease": LEASE,
}


class Trial:
    """An endless job, and what has been done to it."""

    def __init__(self, troupe: Troupe, trainer: Job) -> None:
        self.troupe, self.job = troupe, click_job(troupe, SETTINGS | trainer)
        self.process, self.run = troupe.launch(self.job), troupe.run()
        self.victims: set[int] = set()
        self.frozen: set[int] = set()
        self.await_steps()
        self.process.wait_for(lambda: len(self.members()) == len(self.process.family()) - 1, "all")
        self.headcounts = Counter(member["role"] for member in self.members())

    def members(self, role: str | None = None) -> list[Record]:
        """Those that have been spared."""
        members = self.run.cluster()["members"]
        return [m for m in members if m["pid"] not in self.victims and role in (None, m["role"])]

    def await_steps(self) -> None:
        seen: set[int] = set()

        def has_moved() -> bool:
            seen.add(self.run.last_step())
            return len(seen) > 3

        self.process.wait_for(has_moved, "more steps")

    def strike(self, member: Record, blow: signal.Signals) -> None:
        print(blow.name, member)
        self.victims.add(member["pid"])
        with suppress(ProcessLookupError):
            os.kill(member["pid"], blow)
        if blow == signal.SIGSTOP:
            self.frozen.add(member["pid"])

    def thaw(self, pids: set[int]) -> None:
        for pid in pids & self.frozen:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
        self.frozen -= pids

    def await_recovery(self) -> None:
        """Nothing replaces a frozen scheduler, so that alone is thawed."""
        schedulers = {member["pid"] for member in self.run.members("scheduler")} & self.frozen
        self.victims -= schedulers
        self.thaw(schedulers)
        self.process.wait_for(
            lambda: Counter(member["role"] for member in self.members()) == self.headcounts,
            "every victim was replaced",
        )
        self.await_steps()

    def finish(self) -> None:
        self.thaw(set(self.frozen))
        self.await_steps()
        os.kill(self.process.pid, signal.SIGTERM)
        assert self.process.expect(STOPPED).family() == []
        assert set(self.run.column("member_lost", "pid")) <= self.victims, self.process.output
        if (self.run.folder / "logs/undone.jsonl").exists():
            assert "checkpoint" in self.run.column("recovered", "from"), self.process.output

        steps = {"train.steps": self.run.last_step() + 3}
        self.troupe.train(self.job | steps)
        assert self.run.column("step", "step") == list(range(1, steps["train.steps"] + 1))
        if self.job.get("train.reproducible"):
            calm = self.troupe.train(self.job | steps | {"checkpoint.every": None}, name="calm")
            assert story_of(self.run) == story_of(calm)
            assert self.run.model_hash() == calm.model_hash()


@pytest.mark.parametrize("seed", range(FIRST, FIRST + RUNS))
def test_a_random_pair(troupe: Troupe, seed: int) -> None:
    lots = random.Random(seed)
    trial = Trial(troupe, list(TRAINERS.values())[seed % len(TRAINERS)])
    for _ in range(2):
        if members := trial.members():
            role = lots.choice(sorted({member["role"] for member in members}))
            victim = lots.choice([member for member in members if member["role"] == role])
            trial.strike(victim, lots.choice([signal.SIGKILL, signal.SIGSTOP]))
        time.sleep(lots.choice([0, 0.1, 1, 1.2 * LEASE]) * lots.random())  # picks the moment
    trial.await_recovery()
    trial.finish()


@pytest.mark.parametrize(
    ("trainer", "frozen", "killed"),
    [
        ("replicas", "sampler", "worker"),
        ("async", "server", "scheduler"),
        ("hetero_pipeline", "worker", "scheduler"),
        ("hogwild", "worker", "scheduler"),
    ],
)
def test_a_death_while_another_is_frozen(
    troupe: Troupe, trainer: str, frozen: str, killed: str
) -> None:
    trial = Trial(troupe, TRAINERS[trainer] | {"cluster.timeout": 10**4})
    trial.strike(trial.members(frozen)[0], signal.SIGSTOP)
    # By the time of its answer, the workers have used up what they had read ahead.
    troupe.command("status").expect(0)
    trial.strike(trial.members(killed)[0], signal.SIGKILL)
    trial.await_recovery()
    trial.finish()
