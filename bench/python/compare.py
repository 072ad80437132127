"""Times one Python script on two workers: on Troupe, on tuned DDP, and on DDP with our backend.

It also times a recovery, beside torchrun's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.ddp.peer import BUCKET_MEGABYTES
from bench.recovery.compare import TARGET, kill, torchrun_seconds
from bench.rounds import (
    TIMES_HEADING,
    fastest,
    parse_options,
    speed_ratio,
    take_turns,
    times_cells,
    verdict,
)
from bench.troupe_jobs import Node
from bench.workload import keep_to_two_cores

SCRIPT = ["-m", "bench.python.script"]
TROUPE = [sys.executable, "-m", "troupe", "run", "--workers=2", *SCRIPT]


@dataclass(frozen=True)
class Race:
    workload: str
    batch: int
    steps: int
    target: float
    flags: tuple[str, ...] = ()

    def step_seconds(self, backend: str | None = None, megabytes: int = 25) -> float:
        with tempfile.TemporaryDirectory() as folder:
            own = [self.workload, str(self.steps), folder, *self.flags]
            commands = [TROUPE + own]
            if backend:
                ranks = (["--ddp", backend, str(rank), str(megabytes)] for rank in range(2))
                commands = [[sys.executable, *SCRIPT, *own, *rank] for rank in ranks]
            processes = [subprocess.Popen(one, stdout=subprocess.DEVNULL) for one in commands]
            if any([process.wait() for process in processes]):
                sys.exit(f"this failed: {' '.join(commands[0])}")
            return float(Path(folder, "seconds").read_text())


RACES = {
    "small": Race("small", 128, 800, target=2),
    "wide": Race("wide", 128, 25, target=1.25),
    "gpt": Race("gpt", 8, 12, target=1),
    "compiled": Race("gpt", 8, 12, target=1, flags=("--compile",)),
}
PARTS = (*RACES, "recovery")


def run_race(name: str, race: Race, rounds: int) -> None:
    print(f"tuning DDP for {name}", file=sys.stderr)
    megabytes = fastest(list(BUCKET_MEGABYTES), partial(race.step_seconds, "gloo"))
    contenders: dict[str, Callable[[], float]] = {
        "DDP": partial(race.step_seconds, "gloo", megabytes),
        "Troupe": race.step_seconds,
        "DDP on the backend troupe": partial(race.step_seconds, "troupe", megabytes),
    }
    times = take_turns(contenders, rounds)
    print(f"\n{name}; DDP has bucket_cap_mb={megabytes}\n{'':26}{TIMES_HEADING}{'x DDP':>8}")
    for label, own in times.items():
        print(f"{label:26}{times_cells(own, race.batch)}{speed_ratio(own, times['DDP']):8.2f}")
    met = verdict(speed_ratio(times["Troupe"], times["DDP"]) >= race.target)
    print(f"target {race.target} {met}", flush=True)


def recovery_seconds(scratch: Path) -> float:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with (folder / "output.txt").open("w") as output:
        command = [*TROUPE, "small", str(10**9), str(folder)]
        node = Node(subprocess.Popen(command, stdout=output, stderr=output), folder)
    try:
        node.wait_for_step(100)
        killed = kill(node.pids()["worker 1"])
        time.sleep(0.5)  # so that reading the history takes no core from the recovery
        node.wait_for(lambda: node.events("recovered"))
        return float(node.events("step")[node.events("recovered")[0]["step"]]["time"]) - killed
    finally:
        node.process.terminate()
        node.process.wait()


def time_recovery(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        contenders = {
            "torchrun": partial(torchrun_seconds, Path(scratch)),
            "Troupe": partial(recovery_seconds, Path(scratch)),
        }
        times = take_turns(contenders, rounds)
    print("\nFrom SIGKILL to the next step")
    for name, own in times.items():
        spread = f"{1e3 * min(own):.1f} - {1e3 * max(own):.1f}"
        print(f"{name:16}{1e3 * statistics.median(own):9.1f} ms{spread:>20}")
    ratio = speed_ratio(times["Troupe"], times["torchrun"])
    print(f"Troupe takes 1/{ratio:.0f} of the time: target 1/{TARGET} {verdict(ratio >= TARGET)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options, given = parse_options(parser, rounds=5)
    keep_to_two_cores()
    paths = f"{Path(__file__).parents[2]}:{options.build / 'python'}"
    os.environ |= {"PYTHONPATH": paths, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    for name, race in RACES.items():
        if name in given.only:
            run_race(name, race, options.rounds)
    if "recovery" in given.only:
        time_recovery(options.rounds)


if __name__ == "__main__":
    main()
