"""Memory and speed of a partition, beside DDP, ZeroRedundancyOptimizer and FSDP2 over Gloo."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.gpt import LARGE_GPT
from bench.partition.memory import peak_bytes
from bench.rounds import TIMES_HEADING, parse_options, speed_ratio, take_turns, times_cells, verdict
from bench.troupe_jobs import Troupe

SCRIPT = Path(__file__).with_name("script.py")
STEPS, WARMUP_STEPS = 8, 3
PEERS = {"DDP": "ddp", "ZeroRedundancyOptimizer": "zero", "FSDP2": "fsdp"}
MODES = [(kind, parity) for kind in ("optimizer", "parameters") for parity in (False, True)]


@dataclass(frozen=True)
class Result:
    step_seconds: float
    peak_bytes: int  # of the largest worker
    planned_bytes: int = 0


def name_of(kind: str, parity: bool, prefix: str = "") -> str:
    return prefix + kind + ", with parity" * parity


def pace_of(times: list[float]) -> float:
    return statistics.median(b - a for a, b in itertools.pairwise(times[WARMUP_STEPS - 1 :]))


class Contenders:
    def __init__(self, build: Path, scratch: Path) -> None:
        self._build, self._scratch, self._troupe = build, scratch, Troupe(build, scratch)

    def built_in(self, kind: str, parity: bool, workers: int, saves: bool) -> Result:
        keys = self._keys(kind, parity, workers) | {"checkpoint.every": 3 if saves else 10**9}
        job = self._troupe.endless_job(LARGE_GPT, keys)
        with self._troupe.node(job=job) as node:
            node.wait_for_step(STEPS)
            peak = max(peak_bytes(pid) for name, pid in node.pids().items() if "worker" in name)
            node.process.kill()  # and with it the workers, which would save once more
        command = [str(self._build / "bin/cluster-ctl"), "plan", str(node.folder / "job.toml")]
        plan = subprocess.run(command, capture_output=True, check=True).stdout if saves else b"0"
        times = [step["time"] for step in node.events("step")]
        return Result(pace_of(times[:STEPS]), peak, int(plan.split()[-1]) << 20)

    @staticmethod
    def _keys(kind: str, parity: bool, workers: int) -> dict[str, object]:
        keys = {"partition": kind, "parity": parity, "workers": workers, "threads": 1}
        return {f"cluster.{key}": value for key, value in {**keys, "device": "cpu"}.items()}

    def script(self, kind: str, parity: bool, workers: int) -> Result:
        """It saves at its end."""
        keys = self._keys(kind, parity, workers)
        options = [f"--set={key}={str(value).lower()}" for key, value in keys.items()]
        return self._run([(["-m", "troupe", "run", *options], ["troupe"])], {})

    def peer(self, kind: str, workers: int, keeps_freed_memory: bool) -> Result:
        commands: list[tuple[list[str], list[str]]] = [
            ([], [kind, str(rank), str(workers)]) for rank in range(workers)
        ]
        return self._run(commands, {"KEEP_FREED_MEMORY": "1" * keeps_freed_memory})

    def _run(
        self, commands: list[tuple[list[str], list[str]]], variables: dict[str, str]
    ) -> Result:
        paths = f"{Path.cwd()}:{self._build / 'python'}"
        variables |= {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            processes = [
                subprocess.Popen(
                    [sys.executable, *before, SCRIPT, folder, str(STEPS), *after],
                    cwd=folder,
                    env=os.environ | variables,
                    stdout=subprocess.DEVNULL,
                )
                for before, after in commands
            ]
            if any([process.wait() for process in processes]):
                sys.exit("a script has failed")
            results = [json.loads(path.read_text()) for path in Path(folder).glob("*.json")]
        return Result(max(pace_of(times) for times, _ in results), max(p for _, p in results))


def print_memory(contenders: Contenders) -> None:
    """The peers run with the allocator's defaults, which is their smaller, and save nothing."""
    results = {name: contenders.peer(kind, 4, False) for name, kind in PEERS.items()}
    for kind, parity in [("none", False), *MODES]:
        results[name_of(kind, parity)] = contenders.built_in(kind, parity, 4, saves=True)
    for kind, parity in MODES:
        results[name_of(kind, parity, "Python, ")] = contenders.script(kind, parity, 4)
    ddp, zero = (results[name].peak_bytes for name in ("DDP", "ZeroRedundancyOptimizer"))
    limits = {
        name_of("parameters", False): 0.4 * ddp,
        name_of("parameters", True): 0.5 * ddp,
        name_of("optimizer", True): zero,
    }
    print(f"\nA worker's peak resident memory, of 4{'MiB':>8}{'of DDP':>8}{'plan':>8}")
    for name, result in results.items():
        peak, line = result.peak_bytes, f"{name:37}{result.peak_bytes >> 20:8}"
        line += f"{peak / ddp:8.0%}"
        if result.planned_bytes:
            line += f"{result.planned_bytes / peak - 1:+8.0%}"
        print(line + (f"  {verdict(peak <= limits[name])}" if name in limits else ""))


def print_speed(contenders: Contenders, rounds: int, with_scripts: bool) -> None:
    """The peers keep freed memory, which is their faster."""
    turns: dict[str, Callable[[], Result]] = {
        name: partial(contenders.peer, kind, 2, True) for name, kind in PEERS.items()
    }
    turns["none"] = partial(contenders.built_in, "none", False, 2, saves=False)
    targets: dict[str, tuple[str, float | None]] = {"none": ("DDP", None)}
    for kind, parity in MODES:
        peer, target = ("FSDP2", 2.0) if kind == "parameters" else ("ZeroRedundancyOptimizer", 1.3)
        turns[name_of(kind, parity)] = partial(contenders.built_in, kind, parity, 2, saves=False)
        targets[name_of(kind, parity)] = (peer, 1.0 if parity else target)
        if with_scripts:
            name = name_of(kind, parity, "Python, ")
            turns[name], targets[name] = partial(contenders.script, kind, parity, 2), (peer, None)
    results = take_turns(turns, rounds)
    seconds = {name: [one.step_seconds for one in own] for name, own in results.items()}
    print(f"\n{'2 workers':33}{TIMES_HEADING}")
    for name, own in seconds.items():
        line = f"{name:33}{times_cells(own, LARGE_GPT.batch)}"
        if name in targets:
            rival, least = targets[name]
            ratio = speed_ratio(own, seconds[rival])
            line += f"  {ratio:.2f} x {rival}"
            line += f" (target {least}: {verdict(ratio >= least)})" if least else ""
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["memory", "speed"])
    parser.add_argument("--scripts", action="store_true", help="time the Python package too")
    options, given = parse_options(parser, rounds=3)
    with tempfile.TemporaryDirectory() as scratch:
        contenders = Contenders(options.build, Path(scratch))
        if given.only != "speed":
            print_memory(contenders)
        if given.only != "memory":
            print_speed(contenders, options.rounds, given.scripts)


if __name__ == "__main__":
    main()
