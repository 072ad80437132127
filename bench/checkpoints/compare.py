"""Measures what reproducible mode costs, and how long a checkpoint holds training up.

Both are on two workers of one thread. The stall is the slower worker's own measure of the time
between its steps that goes on a checkpoint. Its peer is one copy of the whole state, the weights
and the momentum, between two arrays that are already in memory.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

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
from bench.workload import LARGE, SMALL, Mlp, Settings, keep_to_two_cores

MOST_COST, MOST_COPIES = 0.15, 2
PLAIN: Settings = {"cluster.workers": 2, "train.micro_batch": 64}
MODES: dict[str, Settings] = {"plain": PLAIN, "reproducible": {**PLAIN, "train.reproducible": True}}


def print_cost(workload: Mlp, troupe: Troupe, options: Options) -> None:
    def step_seconds(settings: Settings) -> float:
        return troupe.pace(workload, settings, options.seconds).step_seconds

    contenders = {name: partial(step_seconds, settings) for name, settings in MODES.items()}
    times = take_turns(contenders, options.rounds)
    print(f"\n{workload}, micro_batch 64\n{'':14}{TIMES_HEADING}")
    for name, own in times.items():
        print(f"{name:14}{times_cells(own, workload.batch)}")
    cost = speed_ratio(times["plain"], times["reproducible"]) - 1
    print(
        f"a reproducible step costs {cost:+.1%}: target {MOST_COST:.0%} {verdict(cost < MOST_COST)}"
    )


def copy_seconds(size_bytes: int) -> float:
    source, target = torch.ones(size_bytes // 4), torch.ones(size_bytes // 4)
    times = []
    for _ in range(15):
        start = time.perf_counter()
        target.copy_(source)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def print_stall(workload: Mlp, troupe: Troupe, every: int, count: int = 7) -> None:
    job = troupe.endless_job(workload, {**PLAIN, "checkpoint.every": every})
    with troupe.node(job=job) as node:
        node.wait_for_step(count * every + 1)
        node.wait_for(lambda: len(node.events("checkpoint")) >= count)
    saved = node.events("checkpoint")[:count]
    stalls = [record["stall_seconds"] for record in saved]
    stall, copy = statistics.median(stalls), copy_seconds(saved[0]["bytes"])
    print(
        f"a checkpoint of {saved[0]['bytes'] / 2**20:.1f} MiB stalls for {1e3 * stall:.2f} ms "
        f"(at worst {1e3 * max(stalls):.2f}), and a copy takes {1e3 * copy:.2f} ms: "
        f"{stall / copy:.2f} times, target {MOST_COPIES} {verdict(stall <= MOST_COPIES * copy)}"
    )

    # The history shows it too, along with what the writing takes from steps on the same cores.
    times = [step["time"] for step in node.events("step")]
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    following = statistics.median(gaps[record["step"] - 1] for record in saved)
    print(f"the step after one takes {1e3 * following:.2f} ms", end=", ")
    print(f"and the median step {1e3 * statistics.median(gaps):.2f} ms")


def main() -> None:
    options, _ = parse_options(argparse.ArgumentParser(description=__doc__), rounds=7)
    keep_to_two_cores()
    with tempfile.TemporaryDirectory() as scratch:
        troupe = Troupe(options.build, Path(scratch))
        for workload, every in ((SMALL, 300), (LARGE, 20)):
            print_cost(workload, troupe, options)
            print_stall(workload, troupe, every)


if __name__ == "__main__":
    main()
