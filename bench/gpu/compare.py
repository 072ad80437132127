"""Times training on one GPU: Troupe beside PyTorch, eager and compiled.

PyTorch has its batches on the GPU already, fused optimizers, fused attention, channels last and
cuDNN's search, and never reads a loss. Troupe reads, shuffles and uploads its batches, and reports
every step. With --device cpu the models are tiny, and the figures only show that this runs.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from bench.gpu.workloads import TRAININGS, Training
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

PEERS = ("eager", "compiled")
WARMUP_STEPS = 10


def make_step(training: Training, device: str, peer: str) -> Callable[[], None]:
    model = training.make_model().to(device)
    optimizer = training.make_optimizer(model)
    loss_of = partial(training.loss, model)
    if peer == "compiled":
        # CUDA graphs, where launches are all that a step costs.
        is_small = training.settings["model.kind"] == "mlp"
        loss_of = torch.compile(loss_of, mode="reduce-overhead" if is_small else "default")
    columns = (one.to(device).split(training.batch) for one in (training.inputs, training.targets))
    batches = itertools.cycle(zip(*columns, strict=True))

    def step() -> None:
        optimizer.zero_grad()
        loss_of(*next(batches)).backward()
        optimizer.step()

    return step


def step_seconds(step: Callable[[], None], device: str, seconds: float) -> float:
    synchronize = torch.get_device_module(device).synchronize
    for _ in range(WARMUP_STEPS):
        step()
    synchronize()
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        step()
        steps += 1
    synchronize()
    mean = (time.perf_counter() - start) / steps
    torch.cuda.empty_cache()  # for the next contender
    return mean


def compare(
    training: Training, troupe: Troupe, device: str, peers: list[str], options: Options
) -> None:
    job = {
        "output": "run",
        "train.steps": 10**9,
        "train.batch": training.batch,
        "cluster.workers": 1,
        "cluster.device": device,
        **training.settings,
    }
    contenders: dict[str, Callable[[], float]] = {
        "Troupe": lambda: troupe.pace_of(job, WARMUP_STEPS, options.seconds).step_seconds
    }
    for peer in peers:
        step = make_step(training, device, peer)
        contenders[peer] = partial(step_seconds, step, device, options.seconds)
    times = take_turns(contenders, options.rounds)

    print(f"{training.title}\n{'':10}{TIMES_HEADING}")
    for name, own in times.items():
        print(f"{name:10}{times_cells(own, training.batch)}")
    for peer in peers:
        ratio = speed_ratio(times["Troupe"], times[peer])
        has_target = peer == "eager" and device == "cuda"
        target = f": target {training.target} {verdict(ratio >= training.target)}"
        print(f"Troupe has {ratio:.2f} times the speed of {peer} PyTorch{target * has_target}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TRAININGS, default=TRAININGS)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options, given = parse_options(parser, rounds=5)
    if given.device == "cuda" and not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU")
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as scratch:
        troupe = Troupe(options.build, Path(scratch))
        for name in given.only:
            training = TRAININGS[name](Path(scratch), given.device == "cuda")
            compare(training, troupe, given.device, given.peers, options)


if __name__ == "__main__":
    main()
