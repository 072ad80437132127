"""Two hosts on a slow link: what encryption costs, and what rounding and [outer] gain."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.network.link import ADDRESSES, INTERFACE, inside, linked_namespaces
from bench.rounds import (
    TIMES_HEADING,
    Options,
    parse_options,
    speed_ratio,
    take_turns,
    times_cells,
    verdict,
)
from bench.troupe_jobs import PATIENCE_SECONDS, Node, Troupe
from bench.workload import LARGE, Settings, keep_to_two_cores

EXAMPLES = Path(__file__).parents[2] / "examples"
TWO_WORKERS: Settings = {"cluster.workers": 2, "cluster.device": "cpu", "cluster.threads": 1}
RECIPE_STEPS = 2000
SAMPLED_STEPS = 25  # of those that would take an hour on the slow link
POWER_SGD_RANKS = (4, 16)


@dataclass(frozen=True)
class Hosts:
    head: Troupe
    namespaces: list[str]
    settings: Settings


@contextmanager
def two_hosts(build: Path, scratch: Path, megabits: float, round_trip: float) -> Iterator[Hosts]:
    key = scratch / "cluster.key"
    if not key.exists():
        subprocess.run([build / "bin/cluster-ctl", "keygen", key], check=True, capture_output=True)
    agents = [f"{address}:29401" for address in ADDRESSES]
    with linked_namespaces(megabits, round_trip) as namespaces, ExitStack() as stack:
        hosts = [Troupe(build, scratch, inside(name), [f"--key={key}"]) for name in namespaces]
        for host, agent in zip(hosts, agents, strict=True):
            stack.enter_context(host.node("--role=agent", f"--listen={agent}"))
        yield Hosts(hosts[0], namespaces, {**TWO_WORKERS, "cluster.hosts": agents})


@dataclass(frozen=True)
class Training:
    steps: int
    seconds: float  # from the first step's beginning to the last evaluation's end
    step_seconds: float
    computing: float
    wire_bytes: int
    scores: dict[str, float]

    @classmethod
    def of(cls, node: Node) -> "Training":
        steps, scores = node.events("step"), node.events("eval")[-1]
        start = steps[0]["time"] - steps[0]["seconds"]
        seconds = sum(step["seconds"] for step in steps)
        idle = sum(step["seconds"] * step["idle"] for step in steps)
        sent = sum(step["wire_bytes"] for step in steps)
        pace = (steps[-1]["time"] - steps[4]["time"]) / (len(steps) - 5)
        return cls(len(steps), scores["time"] - start, pace, 1 - idle / seconds, sent, scores)


def train(troupe: Troupe, example: str, settings: Settings) -> Training:
    keys = {**settings, "output": "run"}
    overrides = [f"--set={key}={json.dumps(value)}" for key, value in keys.items()]
    with troupe.node(f"--job={EXAMPLES / example}", *overrides) as node:
        if node.process.wait(PATIENCE_SECONDS) != 0:
            sys.exit(f"cluster-node failed:\n{node.output()}")
        return Training.of(node)


def power_sgd(
    text: Path, matrix_rank: int, steps: int, namespaces: Sequence[str] = ()
) -> dict[str, float]:
    """On loopback, unless there are namespaces."""
    variables = {"GLOO_SOCKET_IFNAME": INTERFACE if namespaces else "lo", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        script = [sys.executable, "-m", "bench.network.peer", str(text), f"{folder}/store"]
        ranks = [
            subprocess.Popen(
                [*prefix, *script, *map(str, (rank, matrix_rank, steps))],
                env=os.environ | variables,
                stdout=subprocess.PIPE,
            )
            for rank, prefix in enumerate([inside(name) for name in namespaces] or [[], []])
        ]
        outputs = [rank.communicate(timeout=2 * PATIENCE_SECONDS)[0] for rank in ranks]
    return dict(json.loads(outputs[0]))


def compare_encryption(options: Options, scratch: Path) -> None:
    with two_hosts(options.build, scratch, 1000, 0) as hosts:

        def step_seconds(encrypt: bool) -> float:
            settings = {**hosts.settings, "cluster.encrypt": encrypt}
            return hosts.head.pace(LARGE, settings, 4 * options.seconds).step_seconds

        contenders = {"encrypted": True, "in the clear": False}
        turns = {name: partial(step_seconds, encrypt) for name, encrypt in contenders.items()}
        times = take_turns(turns, options.rounds)
    print(f"\n{LARGE}, at 1 Gbit/s\n{'':14}{TIMES_HEADING}")
    for name, own in times.items():
        print(f"{name:14}{times_cells(own, LARGE.batch)}")
    cost = speed_ratio(times["in the clear"], times["encrypted"]) - 1
    print(f"encryption costs {cost:.1%}; at most 5%: {verdict(cost <= 0.05)}")


def compare_wires(options: Options, scratch: Path) -> None:
    troupe, over_tcp = Troupe(options.build, scratch), {**TWO_WORKERS, "cluster.transport": "gloo"}
    runs = {
        wire: train(troupe, "fashion.toml", {**over_tcp, "train.wire": wire})
        for wire in ("float32", "bfloat16", "int8", "int4")
    }
    exact = runs["float32"]
    print(f"\nFashion-MNIST, over TCP\n{'':10}{'accuracy':>9}{'MB':>9}{'of float32':>12}")
    for wire, run in runs.items():
        share = run.wire_bytes / exact.wire_bytes
        print(f"{wire:10}{run.scores['accuracy']:9.2%}{run.wire_bytes / 1e6:9.0f}{share:12.1%}")
    is_near = abs(runs["int8"].scores["accuracy"] - exact.scores["accuracy"]) <= 0.003
    is_small = runs["int8"].wire_bytes < 0.27 * exact.wire_bytes
    print(f"int8 within 0.3 points, on under 27% of the bytes: {verdict(is_near and is_small)}")


def compare_slow_link(options: Options, scratch: Path, text: Path) -> None:
    own = {"data.train": str(text), "sample.length": 0}
    in_step = {**own, **TWO_WORKERS, "cluster.stages": 1, "train.micro_batch": 6}
    nearby = Troupe(options.build, scratch)
    wires = ("float32", "int8")
    local = {
        wire: train(nearby, "shakespeare.toml", {**in_step, "train.wire": wire}) for wire in wires
    }
    shared = local["float32"]
    losses = {rank: power_sgd(text, rank, RECIPE_STEPS)["loss"] for rank in POWER_SGD_RANKS}

    print(f"\nShakespeare\n{'':32}{'steps':>6}{'ms a step':>11}{'computing':>11}", end="")
    print(f"{'loss':>8}{'seconds':>9}{'times':>7}")

    def show(name: str, run: Training) -> None:
        computing = f"{run.computing:.1%}" if run.computing else "-"
        print(f"{name:32}{run.steps:6}{1e3 * run.step_seconds:11.1f}{computing:>11}", end="")
        print(f"{run.scores['loss']:8.4f}{run.seconds:9.1f}{run.seconds / shared.seconds:7.2f}")

    def show_sampled(name: str, step_seconds: float, computing: float, loss: float) -> None:
        seconds = RECIPE_STEPS * step_seconds
        show(name, Training(RECIPE_STEPS, seconds, step_seconds, computing, 0, {"loss": loss}))

    show("synchronous, shared memory", shared)
    with two_hosts(options.build, scratch, 20, 0.05) as hosts:
        print("At 20 Mbit/s, with a round trip of 50 ms:")
        outer = train(hosts.head, "two_hosts.toml", {**own, **hosts.settings})
        show("[outer]", outer)
        print(f"The same, timed over {SAMPLED_STEPS} steps, with the loss of a run on one host:")
        for wire in wires:
            short = {**in_step, **hosts.settings, "train.wire": wire, "train.steps": SAMPLED_STEPS}
            run = train(hosts.head, "shakespeare.toml", short)
            loss = local[wire].scores["loss"]
            show_sampled(f"synchronous, {wire}", run.step_seconds, run.computing, loss)
        for rank, loss in losses.items():
            seconds = power_sgd(text, rank, SAMPLED_STEPS, hosts.namespaces)["step_seconds"]
            show_sampled(f"DDP, PowerSGD of rank {rank}", seconds, 0, loss)
    print(f"[outer] computes at least 90% of the time: {verdict(outer.computing >= 0.9)}")
    is_in_time = outer.seconds <= 1.6 * shared.seconds
    has_reached = outer.scores["loss"] <= shared.scores["loss"]
    print(f"and reaches that loss in 1.6 times the time: {verdict(is_in_time and has_reached)}")


def main() -> None:
    parts = ["encryption", "wires", "slow-link"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--text", type=Path, help="Tiny Shakespeare, for the slow link")
    options, given = parse_options(parser, rounds=5)
    keep_to_two_cores()
    with tempfile.TemporaryDirectory() as folder:
        if "encryption" in given.only:
            compare_encryption(options, Path(folder))
        if "wires" in given.only:
            compare_wires(options, Path(folder))
        if "slow-link" in given.only and given.text:
            compare_slow_link(options, Path(folder), given.text.resolve())
        elif "slow-link" in given.only:
            print("\nThe slow link is left out, as it needs --text")


if __name__ == "__main__":
    main()
