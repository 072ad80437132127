"""Times a PyTorch training step on two processes of one thread, joined by Gloo on loopback."""

import ctypes
import gc
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch._dynamo  # optimizers import it, which would cost every forked rank seconds
import torch.distributed as dist

RANKS = 2
PATIENCE_SECONDS = 600

Step = Callable[[], None]
# Repeats a step for about so many seconds, and gives the seconds of one.
Timer = Callable[[float], float]


def keep_freed_memory() -> None:
    """Stops glibc from handing large blocks back to the system, as Troupe's workers do."""
    trim_threshold, top_pad, mmap_threshold = -1, -2, -3
    for option, size in (
        (trim_threshold, 1 << 30),
        (top_pad, 64 << 20),
        (mmap_threshold, 32 << 20),
    ):
        if not ctypes.CDLL(None).mallopt(option, size):
            raise RuntimeError(f"mallopt({option}, {size}) failed")


def mean_seconds(step: Step, count: int) -> float:
    """That of the slower rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        step()
    elapsed = torch.tensor(time.perf_counter() - start)
    dist.all_reduce(elapsed, dist.ReduceOp.MAX)
    return float(elapsed) / count


@dataclass
class Rank:
    step: Step
    estimate: float


OWN: list[Rank] = []  # in a rank's process


def start_rank(rank: int, store: str, make_step: Callable[[int], Step], warmup_steps: int) -> None:
    torch.set_num_threads(1)  # here, or threads would race to remake the pool after the fork
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    patience = timedelta(seconds=PATIENCE_SECONDS)
    # The group is left for the pool to end with its process: tearing it down has been seen to hang.
    dist.init_process_group("gloo", f"file://{store}", patience, world_size=RANKS, rank=rank)
    torch.manual_seed(0)
    step = make_step(rank)
    mean_seconds(step, 3)  # the first steps trace the graph and rebuild the buckets
    gc.freeze()  # a full collection would otherwise walk all of PyTorch's modules
    OWN.append(Rank(step, mean_seconds(step, warmup_steps)))


def time_rank(seconds: float) -> float:
    OWN[0].step()  # its memory has gone cold while others ran
    return mean_seconds(OWN[0].step, max(3, round(seconds / OWN[0].estimate)))


@contextmanager
def warm_ranks(make_step: Callable[[int], Step], warmup_steps: int) -> Iterator[Timer]:
    """Each rank makes its step with `make_step(rank)`. They sleep except while they are timed."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder, fork.Pool(RANKS) as pool:
        ranks = [(rank, f"{folder}/store", make_step, warmup_steps) for rank in range(RANKS)]
        pool.starmap_async(start_rank, ranks, chunksize=1).get(PATIENCE_SECONDS)
        yield lambda seconds: max(
            pool.map_async(time_rank, [seconds] * RANKS, chunksize=1).get(PATIENCE_SECONDS)
        )


def step_seconds(make_step: Callable[[int], Step], warmup_steps: int, seconds: float) -> float:
    with warm_ranks(make_step, warmup_steps) as timer:
        return timer(seconds)
