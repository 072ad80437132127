"""Runs a workload on Troupe, and reads its step times from metrics.jsonl."""

import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from bench.workload import Settings, Workload

PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Pace:
    step_seconds: float
    idle_share: float


@dataclass(frozen=True)
class Node:
    """A running cluster-node, and the folder that it works in."""

    process: subprocess.Popen[bytes]
    folder: Path

    def output(self) -> str:
        return (self.folder / "output.txt").read_text()

    def wait_for(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"cluster-node ended or is stuck:\n{self.output()}")
            time.sleep(0.05)

    def latest_step(self) -> int:
        path = self.folder / "run/metrics.jsonl"
        if not path.exists():
            return 0
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 4096))
            return max(map(int, re.findall(rb'"step":(\d+)', file.read())), default=0)

    def wait_for_step(self, step: int) -> None:
        self.wait_for(lambda: self.latest_step() >= step)

    def events(self, kind: str) -> list[dict[str, Any]]:
        whole_lines = (self.folder / "run/metrics.jsonl").read_text().split("\n")[:-1]
        return [record for record in map(json.loads, whole_lines) if record["event"] == kind]

    def pids(self) -> dict[str, int]:
        members = json.loads((self.folder / "run/cluster.json").read_text())["members"]
        return {f"{member['role']} {member['rank']}": member["pid"] for member in members}


class Troupe:
    def __init__(
        self, build: Path, scratch: Path, prefix: Sequence[str] = (), options: Sequence[str] = ()
    ) -> None:
        """`prefix` is a command that runs the program, and `options` are given to it each time."""
        self._prefix, self._options = prefix, options
        self._program = build / "bin/cluster-node"
        if not self._program.exists():
            sys.exit(f"There is no {self._program}; run ./dev build")
        self._scratch = scratch

    @contextmanager
    def node(self, *arguments: str, job: Settings | None = None) -> Iterator[Node]:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        if job:
            given = {key: value for key, value in job.items() if value is not None}
            lines = (f"{key} = {json.dumps(value)}\n" for key, value in given.items())
            (folder / "job.toml").write_text("".join(lines))
            arguments += ("--job", "job.toml")
        with (folder / "output.txt").open("w") as output:
            process = subprocess.Popen(
                [*self._prefix, self._program, *self._options, *arguments],
                cwd=folder,
                stdout=output,
                stderr=output,
            )
        try:
            yield Node(process, folder)
        finally:
            process.terminate()
            process.wait()
            shutil.rmtree(folder / "run/checkpoints", ignore_errors=True)

    def endless_job(self, workload: Workload, settings: Settings) -> Settings:
        data = self._scratch / f"{workload}.safetensors"
        if not data.exists():
            save_file(dict(zip(("input", "target"), workload.samples(), strict=True)), data)
        return {
            "output": "run",
            **workload.settings(),
            "data.kind": "tensors",
            "data.train": str(data),
            "train.steps": 10**9,
            "train.batch": workload.batch,
            "cluster.device": "cpu",
            "cluster.threads": 1,
            **settings,
        }

    def pace(self, workload: Workload, settings: Settings, seconds: float, jobs: int = 1) -> Pace:
        job = self.endless_job(workload, settings)
        return self.pace_of(job, workload.warmup_steps, seconds, jobs)

    def pace_of(self, job: Settings, warmup_steps: int, seconds: float, jobs: int = 1) -> Pace:
        """Runs `jobs` copies at once, and gives their mean once all of them are warm."""
        with ExitStack() as stack:
            nodes = [stack.enter_context(self.node(job=job)) for _ in range(jobs)]
            for node in nodes:
                node.wait_for_step(warmup_steps)
            firsts = [node.latest_step() for node in nodes]
            time.sleep(seconds)
            for node, first in zip(nodes, firsts, strict=True):
                node.wait_for_step(first + 3)
            lasts = [node.latest_step() for node in nodes]
            for node in nodes:
                node.process.kill()  # and with it the workers, which would save once more

        times, idle_shares = [], []
        for node, first, last in zip(nodes, firsts, lasts, strict=True):
            before, *steps = node.events("step")[first - 1 : last]
            times.append((steps[-1]["time"] - before["time"]) / len(steps))
            idle_shares += [step["idle"] for step in steps]
        return Pace(statistics.mean(times), statistics.mean(idle_shares))
