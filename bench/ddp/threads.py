"""One worker on two cores with its default threads, beside one thread and two that are fixed."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from bench.gpt import SMALL_GPT, Gpt
from bench.rounds import Options, take_turns
from bench.troupe_jobs import Troupe
from bench.workload import Mlp, Workload

THREADS = {"default": None, "1": 1, "2": 2}
WORKLOADS: list[Workload] = [
    Mlp((16,), batch=32, warmup_steps=200),
    Gpt(layers=1, heads=2, width=16, context=8, batch=4, warmup_steps=30),
    replace(SMALL_GPT, batch=2, warmup_steps=4),
]


@contextmanager
def busy_programs(count: int) -> Iterator[None]:
    programs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for program in programs:
            program.kill()
            program.wait()


def print_threads(troupe: Troupe, options: Options) -> None:
    def step_seconds(workload: Workload, threads: int | None) -> float:
        settings = {"cluster.workers": 1, "cluster.threads": threads}
        return troupe.pace(workload, settings, options.seconds).step_seconds

    print(
        f"\n{'ms a step, by cluster.threads':36}{'busy programs':>14}",
        *(f"{name:>9}" for name in THREADS),
    )
    for workload in WORKLOADS:
        turns = {name: partial(step_seconds, workload, count) for name, count in THREADS.items()}
        for programs in (0, 1, 2):
            with busy_programs(programs):
                times = take_turns(turns, min(options.rounds, 3))
            cells = (f"{1e3 * statistics.median(own):9.2f}" for own in times.values())
            print(f"{workload!s:36}{programs:14}", *cells)
