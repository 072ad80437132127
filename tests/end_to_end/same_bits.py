"""Reproducible jobs that go on until a test ends them, and the run that they must equal."""

import os
import signal
from typing import Any, Self

from tests.end_to_end.cases import DEEP_SIZES, ENDLESS, mlp_case
from tests.end_to_end.harness import STOPPED, Job, Process, Run, Troupe

# A whole batch has five micro-batches, of which the last is short.
REPRODUCIBLE: Job = {
    "train.reproducible": True,
    "train.micro_batch": 5,
    "train.clip_norm": 0.5,
    "model.dropout": 0.1,
    "data.shuffle": True,
    "optimizer.kind": "adamw",
    "optimizer.lr": 0.003,
}


def story_of(run: Run) -> list[tuple[Any, ...]]:
    """What the history says of each step that no layout or failure may change."""
    return [(step["step"], step["loss"], step["gradient_norm"]) for step in run.events("step")]


class Ordeal:
    """A job that a test disturbs. Since it has no end, no disturbance can come too late."""

    def __init__(self, troupe: Troupe, changes: Job) -> None:
        self.troupe = troupe
        self.case = mlp_case(troupe, DEEP_SIZES)
        self.job = self.case.job(REPRODUCIBLE | ENDLESS | changes)
        self.run = troupe.run()
        self.process: Process

    def launch(self, changes: Job | None = None) -> Self:
        self.process = self.troupe.launch(self.job | (changes or {}))
        return self

    def start(self) -> Self:
        self.launch().await_steps()
        return self

    def await_steps(self, count: int = 20) -> None:
        goal = self.run.last_step() + count
        self.process.wait_for(lambda: self.run.last_step() >= goal, f"step {goal}")

    def await_workers(self, count: int, without: tuple[int, ...] = ()) -> list[int]:
        """Returns their pids once so many workers, none of them `without`, have taken steps."""

        def found() -> list[int] | None:
            pids = self.run.pids()
            return pids if len(pids) == count and not set(pids) & set(without) else None

        pids = self.process.wait_for(found, f"it had {count} workers")
        self.await_steps()
        return pids

    def stop(self) -> None:
        os.kill(self.process.pid, signal.SIGTERM)
        self.process.expect(STOPPED)
        assert self.process.family() == []

    def check_bits(self) -> None:
        """Takes the run, which has ended, a few steps further, and compares it with a calm one."""
        steps = {"train.steps": self.run.last_step() + 3}
        alone = {key: None for key in self.job if key.startswith(("cluster.", "checkpoint."))}
        device = "cpu" if self.job["cluster.device"] == "cpu" else "cuda"
        calm = self.troupe.launch(
            self.job
            | steps
            | alone
            | {"cluster.device": device, "cluster.workers": 1, "output": "calm"},
            name="calm",
        )
        self.launch(steps).process.expect(0)
        calm.expect(0)
        assert story_of(self.run) == story_of(self.troupe.run("calm"))
        assert self.run.model_hash() == self.troupe.run("calm").model_hash()

    def stop_and_check_bits(self) -> None:
        self.stop()
        self.check_bits()
