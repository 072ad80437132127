"""Times data-parallel training on two cores: Troupe beside PyTorch's DDP.

Each has two workers of one thread. The limit is two jobs of one worker, side by side, with half of
the batch each: the same arithmetic and no communication. DDP runs twice: as it comes, and with the
allocator settings that Troupe's workers use.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench.ddp.footprint import print_idle_shares, print_memory
from bench.ddp.peer import Ddp
from bench.rounds import (
    TIMES_HEADING,
    Options,
    parse_options,
    speed_ratio,
    take_turns,
    times_cells,
    verdict,
)
from bench.troupe_jobs import Troupe
from bench.workload import LARGE, SMALL, Workload, keep_to_two_cores

TROUPE, LIMIT = "Troupe", "limit: no communication"
DDP, DDP_WITH_MALLOPT = "DDP", "DDP with mallopt"


@dataclass(frozen=True)
class Race:
    workload: Workload
    target: float
    crowds: tuple[int, ...] = ()  # further worker counts, on the same two cores


RACES = {
    "small": Race(SMALL, target=2.5, crowds=(3, 4)),
    "large": Race(LARGE, target=1.3),
}
PARTS = (*RACES, "idle", "memory")


def run_race(race: Race, troupe: Troupe, options: Options) -> None:
    def on_troupe(workload: Workload, workers: int, jobs: int = 1) -> Callable[[], float]:
        settings = {"cluster.workers": workers}
        return lambda: troupe.pace(workload, settings, options.seconds, jobs).step_seconds

    workload = race.workload
    print(f"tuning DDP for {workload}", file=sys.stderr)
    ddp = Ddp(workload).tuned(options.seconds / 4)
    contenders: dict[str, Callable[[], float]] = {
        DDP: partial(ddp.step_seconds, options.seconds),
        TROUPE: on_troupe(workload, workers=2),
        DDP_WITH_MALLOPT: partial(
            replace(ddp, keeps_freed_memory=True).step_seconds, options.seconds
        ),
        LIMIT: on_troupe(replace(workload, batch=workload.batch // 2), workers=1, jobs=2),
        **{f"Troupe, {workers} workers": on_troupe(workload, workers) for workers in race.crowds},
    }
    times = take_turns(contenders, options.rounds)

    print(f"\n{workload}; DDP has {ddp}")
    print(f"{'':26}{TIMES_HEADING}{'x DDP':>8}")
    for name, own in times.items():
        print(f"{name:26}{times_cells(own, workload.batch)}{speed_ratio(own, times[DDP]):8.2f}")
    for rival in (DDP, DDP_WITH_MALLOPT):
        ratio = speed_ratio(times[TROUPE], times[rival])
        met = verdict(ratio >= race.target)
        print(f"Troupe has {ratio:.2f} times the throughput of {rival}: target {race.target} {met}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--memory-steps", type=int, default=50_000)
    options, given = parse_options(parser, rounds=7)
    if given.memory_steps < 10:
        parser.error("--memory-steps must be 10 or more")
    keep_to_two_cores()
    with tempfile.TemporaryDirectory() as scratch:
        troupe = Troupe(options.build, Path(scratch))
        for name, race in RACES.items():
            if name in given.only:
                run_race(race, troupe, options)
        if "idle" in given.only:
            print_idle_shares(troupe, 3 * options.seconds)
        if "memory" in given.only:
            print_memory(troupe, given.memory_steps)


if __name__ == "__main__":
    main()
