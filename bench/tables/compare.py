"""Measures parameter servers: training on a click log, and then one server's rows and memory."""

import argparse
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from bench.rounds import (
    TIMES_HEADING,
    Options,
    parse_options,
    speed_ratio,
    take_turns,
    times_cells,
    verdict,
)
from bench.tables import criteo, peer
from bench.troupe_jobs import Node, Troupe
from bench.workload import Settings, keep_to_two_cores

SPEED_TARGET, MEMORY_TARGET, LARGE_PULL_TARGET = 2, 1.5, 0.5
FEW_ROWS, MANY_ROWS = criteo.KEYS, 20_000_000
RAW_ROW_BYTES = 8 + 2 * 4 + 2 * criteo.WIDTH * 4  # key, counts, vector and AdaGrad's sums

# Rows a second, pulled and pushed.
Rates = tuple[float, float]


def click_job(data: Path) -> Settings:
    return {
        "output": "run",
        "model.kind": "wide_deep",
        "model.embedding": criteo.WIDTH,
        "model.hidden": criteo.HIDDEN,
        "data.kind": "slots",
        "data.train": str(data),
        "data.label": "click",
        "data.dense": ["dense"],
        "data.sparse": [f"slot{number}" for number in range(criteo.SLOTS)],
        "data.shuffle": False,  # nor does the peer
        "train.trainer": "parameter_server",
        "train.mode": "async",
        "train.loss": "binary_cross_entropy",
        "train.steps": 10**9,
        "train.batch": criteo.BATCH,
        "optimizer.kind": "adam",
        "optimizer.lr": criteo.DENSE_RATE,
        "tables.embedding.optimizer": "adagrad",
        "tables.embedding.lr": criteo.ROW_RATE,
        "cluster.workers": 1,
        "cluster.servers": 1,
        "cluster.threads": 1,
        "cluster.device": "cpu",
    }


def compare_training(troupe: Troupe, options: Options, scratch: Path) -> None:
    clicks = criteo.make_clicks()
    clicks.write_multislot(scratch / "clicks.txt")
    job = click_job(scratch / "clicks.txt")
    contenders: dict[str, Callable[[], float]] = {
        "PyTorch RPC": partial(
            peer.step_seconds, partial(peer.training_step, clicks), options.seconds
        ),
        "Troupe": lambda: troupe.pace_of(job, criteo.WARMUP_STEPS, options.seconds).step_seconds,
    }
    times = take_turns(contenders, options.rounds)
    print(f"\nWide and deep, batch {criteo.BATCH}: one async worker and one server")
    print(f"{'':14}{TIMES_HEADING}")
    for name, own in times.items():
        print(f"{name:14}{times_cells(own, criteo.BATCH)}")
    ratio = speed_ratio(times["Troupe"], times["PyTorch RPC"])
    met = verdict(ratio >= SPEED_TARGET)
    print(f"Troupe has {ratio:.2f} times its throughput: target {SPEED_TARGET} {met}")


@contextmanager
def filled_server(
    troupe: Troupe, options: Options, key: Path, rows: int
) -> Iterator[tuple[Node, Callable[[], Rates]]]:
    with troupe.node("--role=server", "--listen=127.0.0.1:0", f"--key={key}") as node:
        node.wait_for(lambda: "\n" in node.output())
        address = re.findall(r"server at (\S+)", node.output())[0]
        command = [options.build / "bench-bin/table-load", address, key, rows, options.seconds]
        with subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as load:

            def rates() -> Rates:
                assert load.stdin and load.stdout
                print(file=load.stdin, flush=True)
                pulled, pushed = map(float, load.stdout.readline().split())
                return pulled, pushed

            rates()  # which waits for the table to fill
            yield node, rates


def peer_rates(seconds: float) -> Rates:
    pull, push = (
        peer.step_seconds(step, seconds) for step in (peer.pulling_step, peer.pushing_step)
    )
    return peer.ROWS_IN_A_REQUEST / pull, peer.ROWS_IN_A_REQUEST / push


def compare_rows(troupe: Troupe, options: Options, scratch: Path) -> None:
    key = scratch / "key"
    subprocess.run(
        [options.build / "bin/cluster-ctl", "keygen", key], check=True, capture_output=True
    )
    with ExitStack() as stack:
        _, few = stack.enter_context(filled_server(troupe, options, key, FEW_ROWS))
        server, many = stack.enter_context(filled_server(troupe, options, key, MANY_ROWS))
        contenders: dict[str, Callable[[], Rates]] = {
            f"PyTorch RPC, {FEW_ROWS:,} rows": partial(peer_rates, options.seconds),
            f"Troupe, {FEW_ROWS:,} rows": few,
            f"Troupe, {MANY_ROWS:,} rows": many,
        }
        rates = take_turns(contenders, options.rounds)
        status = Path(f"/proc/{server.process.pid}/status").read_text()

    print(f"\nMillions of rows a second\n{'':30}{'pulled':>8}{'pushed':>8}")
    for name, own in rates.items():
        cells = (f"{statistics.median(column) / 1e6:8.1f}" for column in zip(*own, strict=True))
        print(f"{name:30}{''.join(cells)}")
    _, at_few, at_many = rates.values()
    share = statistics.median(b[0] / a[0] for a, b in zip(at_few, at_many, strict=True))
    met = verdict(share >= LARGE_PULL_TARGET)
    print(f"The large table has {share:.2f} of the pull rate: target {LARGE_PULL_TARGET} {met}")
    peak_bytes = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
    ratio = peak_bytes / (MANY_ROWS * RAW_ROW_BYTES)
    print(
        f"Its server's peak is {peak_bytes / 1e9:.2f} GB, {ratio:.2f} times the raw bytes: "
        f"target {MEMORY_TARGET} {verdict(ratio <= MEMORY_TARGET)}"
    )


def main() -> None:
    parts = {"training": compare_training, "rows": compare_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    options, given = parse_options(parser, rounds=9)
    keep_to_two_cores()
    with tempfile.TemporaryDirectory() as scratch:
        troupe = Troupe(options.build, Path(scratch))
        for name in [given.only] if given.only else parts:
            parts[name](troupe, options, Path(scratch))


if __name__ == "__main__":
    main()
