"""Times a PyTorch training step on two processes of one thread, joined by Gloo on loopback."""

import ctypes
import gc
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta

import torch
import torch._dynamo  # optimizers import it, which would cost every forked rank seconds
import torch.distributed as dist

RANKS = 2
PATIENCE_SECONDS = 120

Step = Callable[[], None]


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


def run_rank(
    rank: int, store: str, make_step: Callable[[int], Step], warmup_steps: int, seconds: float
) -> float:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(
        "gloo", f"file://{store}", timedelta(minutes=1), world_size=RANKS, rank=rank
    )
    torch.manual_seed(0)
    step = make_step(rank)
    gc.freeze()  # a full collection would otherwise walk all of PyTorch's modules
    mean_seconds(step, 3)  # the first steps trace the graph and rebuild the buckets
    estimate = mean_seconds(step, warmup_steps)
    # The group is left for the pool to end with its process: tearing it down has been seen to hang.
    return mean_seconds(step, max(3, round(seconds / estimate)))


def step_seconds(make_step: Callable[[int], Step], warmup_steps: int, seconds: float) -> float:
    """Each rank makes its step with `make_step(rank)`, and repeats it for about `seconds`."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder, fork.Pool(RANKS) as pool:
        ranks = [
            (rank, f"{folder}/store", make_step, warmup_steps, seconds) for rank in range(RANKS)
        ]
        return max(pool.starmap_async(run_rank, ranks, chunksize=1).get(seconds + PATIENCE_SECONDS))
