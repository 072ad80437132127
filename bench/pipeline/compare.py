"""Times a pipeline of two stages on two cores: Troupe beside torch.distributed.pipelining.

Each stage has one thread. PyTorch gets the fastest of the splits near the middle, and Troupe
balances its own. PyTorch runs twice: as it comes, and with the allocator settings that Troupe's
workers use.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.pipeline.peer import TorchPipeline
from bench.rounds import (
    TIMES_HEADING,
    fastest,
    parse_options,
    speed_ratio,
    take_turns,
    times_cells,
    verdict,
)
from bench.troupe_jobs import Pace, Troupe
from bench.workload import Mlp, Settings, keep_to_two_cores

WORKLOAD = Mlp(hidden=(512,) * 7, batch=256, warmup_steps=10)
STAGES, MICRO_BATCHES, CHUNKS = 2, 8, 2
TARGET = 1.4
PYTORCH, PYTORCH_WITH_MALLOPT = "PyTorch 1F1B", "PyTorch 1F1B with mallopt"

# How many times shorter each schedule's bubble is than GPipe's. For zero_bubble that takes a
# forward pass, an input gradient and a weight gradient to cost the same.
BUBBLE_DIVISORS = {"gpipe": 1, "1f1b": 1, "interleaved": CHUNKS, "zero_bubble": 3}


def theoretical_idle_share(schedule: str) -> float:
    """With equal stages, and no time for transfers or the optimizer."""
    bubble = (STAGES - 1) / BUBBLE_DIVISORS[schedule]
    return bubble / (MICRO_BATCHES + bubble)


def settings_of(schedule: str) -> Settings:
    return {
        "train.micro_batch": WORKLOAD.batch // MICRO_BATCHES,
        "cluster.workers": STAGES,
        "cluster.stages": STAGES,
        "cluster.schedule": schedule,
        **({"cluster.chunks": CHUNKS} if schedule == "interleaved" else {}),
    }


def print_results(times: dict[str, list[float]], idle_shares: dict[str, float]) -> None:
    print(f"{'':28}{TIMES_HEADING}{'x PyTorch':>11}{'idle':>8}{'in theory':>11}")
    for name, own in times.items():
        row = times_cells(own, WORKLOAD.batch) + f"{speed_ratio(own, times[PYTORCH]):11.2f}"
        if name in idle_shares:
            print(
                f"Troupe {name:21}{row}{idle_shares[name]:8.1%}{theoretical_idle_share(name):11.1%}"
            )
        else:
            print(f"{name:28}{row}")
    best = min(idle_shares, key=lambda schedule: statistics.median(times[schedule]))
    for rival in (PYTORCH, PYTORCH_WITH_MALLOPT):
        ratio = speed_ratio(times[best], times[rival])
        met = verdict(ratio >= TARGET)
        print(f"{best} has {ratio:.2f} times the throughput of {rival}: target {TARGET} {met}")


def main() -> None:
    options, _ = parse_options(argparse.ArgumentParser(description=__doc__), rounds=5)
    keep_to_two_cores()
    print("finding PyTorch's best split", file=sys.stderr)
    splits = [TorchPipeline(WORKLOAD, MICRO_BATCHES, layers) for layers in (3, 4, 5)]
    peer = fastest(splits, lambda split: split.step_seconds(options.seconds / 2))
    peers = {PYTORCH: peer, PYTORCH_WITH_MALLOPT: replace(peer, keeps_freed_memory=True)}

    paces: dict[str, list[Pace]] = {schedule: [] for schedule in BUBBLE_DIVISORS}
    with tempfile.TemporaryDirectory() as scratch:
        troupe = Troupe(options.build, Path(scratch))

        def on_troupe(schedule: str) -> float:
            paces[schedule].append(troupe.pace(WORKLOAD, settings_of(schedule), options.seconds))
            return paces[schedule][-1].step_seconds

        contenders: dict[str, Callable[[], float]] = {
            **{name: partial(rival.step_seconds, options.seconds) for name, rival in peers.items()},
            **{schedule: partial(on_troupe, schedule) for schedule in paces},
        }
        times = take_turns(contenders, options.rounds)

    print(f"\n{WORKLOAD} in {MICRO_BATCHES} micro-batches")
    print(
        f"PyTorch's first stage has {peer.first_stage_layers} of {len(WORKLOAD.sizes) - 1} layers"
    )
    print_results(
        times, {name: statistics.median(pace.idle_share for pace in paces[name]) for name in paces}
    )


if __name__ == "__main__":
    main()
