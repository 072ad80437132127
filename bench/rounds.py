"""Contenders take turns for several rounds, so that a slow spell of the machine hits them all."""

import argparse
import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")
Setting = TypeVar("Setting")


@dataclass(frozen=True)
class Options:
    build: Path
    rounds: int
    seconds: float


def parse_options(
    parser: argparse.ArgumentParser, rounds: int
) -> tuple[Options, argparse.Namespace]:
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--seconds", type=float, default=1.5, help="for one turn, after warm-up")
    given = parser.parse_args()
    if given.rounds < 1 or not given.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    return Options(given.build.resolve(), given.rounds, given.seconds), given


def take_turns(
    contenders: Mapping[str, Callable[[], Result]], rounds: int
) -> dict[str, list[Result]]:
    results: dict[str, list[Result]] = {name: [] for name in contenders}
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            results[name].append(contenders[name]())
    return results


def fastest(settings: list[Setting], step_seconds: Callable[[Setting], float]) -> Setting:
    """Times each setting once, and the better half a second time."""
    times = sorted((step_seconds(setting), index) for index, setting in enumerate(settings))
    finalists = times[: (len(times) + 1) // 2]
    _, best = min((min(time, step_seconds(settings[index])), index) for time, index in finalists)
    return settings[best]


TIMES_HEADING = f"{'ms a step':>10}{'range':>20}{'samples/s':>11}"


def times_cells(step_seconds: list[float], batch: int) -> str:
    median = statistics.median(step_seconds)
    spread = f"{1e3 * min(step_seconds):.2f} - {1e3 * max(step_seconds):.2f}"
    return f"{1e3 * median:10.2f}{spread:>20}{batch / median:11.0f}"


def speed_ratio(step_seconds: list[float], rival_step_seconds: list[float]) -> float:
    """The median of the rounds' own ratios."""
    rounds = zip(step_seconds, rival_step_seconds, strict=True)
    return statistics.median(rival / own for own, rival in rounds)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
