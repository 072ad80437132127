"""Times data-parallel training on two cores: Troupe beside PyTorch's DDP.

Each has two workers of one thread. The limit is two jobs of one worker, side by side, with half of
the batch each: the same arithmetic and no communication. DDP runs eager and compiled, and for
images in both memory layouts. Ratios are to the fastest of those.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench.ddp.footprint import print_idle_shares, print_memory
from bench.ddp.peer import Ddp
from bench.ddp.threads import print_threads
from bench.gpt import LARGE_GPT, SMALL_GPT, Gpt
from bench.resnet import ResNet18
from bench.rounds import (
    TIMES_HEADING,
    Options,
    parse_options,
    speed_ratio,
    take_turns,
    times_cells,
    verdict,
)
from bench.torch_ranks import warm_ranks
from bench.troupe_jobs import Troupe
from bench.workload import LARGE, SMALL, Mlp, Workload, keep_to_two_cores

TROUPE, LIMIT = "Troupe", "limit: no communication"


@dataclass(frozen=True)
class Race:
    workload: Mlp | Gpt | ResNet18
    target: float
    least_of_limit: float = 0
    crowds: tuple[int, ...] = ()  # further worker counts, on the same two cores


RACES = {
    "small": Race(SMALL, target=2.5, least_of_limit=0.9, crowds=(3, 4)),
    "large": Race(LARGE, target=1.3, least_of_limit=0.9),
    "small-gpt": Race(SMALL_GPT, target=1.2),
    "large-gpt": Race(LARGE_GPT, target=1.4),
    "resnet": Race(ResNet18(), target=1.4),
}
PARTS = (*RACES, "threads", "idle", "memory")


def peers_for(workload: Workload, seconds: float) -> list[Ddp]:
    print(f"tuning and compiling DDP for {workload}", file=sys.stderr)
    eager = Ddp(workload).tuned(seconds)
    return [
        replace(eager, is_compiled=is_compiled, is_channels_last=is_channels_last)
        for is_compiled in (False, True)
        for is_channels_last in {False, isinstance(workload, ResNet18)}
    ]


def run_race(race: Race, troupe: Troupe, options: Options) -> None:
    def on_troupe(workload: Workload, workers: int, jobs: int = 1) -> Callable[[], float]:
        settings = {"cluster.workers": workers}
        return lambda: troupe.pace(workload, settings, options.seconds, jobs).step_seconds

    workload = race.workload
    peers = peers_for(workload, options.seconds / 4)
    with ExitStack() as stack:
        contenders: dict[str, Callable[[], float]] = {
            peer.name: partial(
                stack.enter_context(warm_ranks(peer.make_step, workload.warmup_steps)),
                options.seconds,
            )
            for peer in peers
        }
        contenders |= {
            TROUPE: on_troupe(workload, workers=2),
            LIMIT: on_troupe(replace(workload, batch=workload.batch // 2), workers=1, jobs=2),
            **{f"Troupe, {count} workers": on_troupe(workload, count) for count in race.crowds},
        }
        times = take_turns(contenders, options.rounds)

    best = min((times[peer.name] for peer in peers), key=statistics.median)
    print(f"\n{workload}; DDP has {peers[0]}")
    print(f"{'':30}{TIMES_HEADING}{'x DDP':>8}{'of limit':>10}")
    for name, own in times.items():
        ratios = f"{speed_ratio(own, best):8.2f}{speed_ratio(own, times[LIMIT]):10.0%}"
        print(f"{name:30}{times_cells(own, workload.batch)}{ratios}")
    print(
        f"Target of {race.target} times DDP:",
        verdict(speed_ratio(times[TROUPE], best) >= race.target),
    )
    if race.least_of_limit:
        is_met = speed_ratio(times[TROUPE], times[LIMIT]) >= race.least_of_limit
        print(f"Target of {race.least_of_limit:.0%} of the limit:", verdict(is_met))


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
        if "threads" in given.only:
            print_threads(troupe, options)
        if "idle" in given.only:
            print_idle_shares(troupe, 3 * options.seconds)
        if "memory" in given.only:
            print_memory(troupe, given.memory_steps)


if __name__ == "__main__":
    main()
