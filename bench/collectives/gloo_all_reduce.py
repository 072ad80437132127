"""Times PyTorch's own Gloo all-reduce on two ranks, by the method of apps/bench/timing.hpp.

Usage: gloo_all_reduce.py SECONDS BYTES...
"""

import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from datetime import timedelta

import torch
import torch.distributed as dist

RANKS = 2
BATCH_MICROSECONDS = 200


def sample(size: int, batches: int, calls: int) -> float:
    """The slowest rank's median time for one call, in microseconds."""
    tensors = [torch.zeros(size // 4)]
    all_reduce = dist.group.WORLD.allreduce  # the C++ method, without the Python wrapper's checks
    times = []
    for _ in range(batches):
        start = time.perf_counter()
        for _ in range(calls):
            all_reduce(tensors).wait()
        times.append((time.perf_counter() - start) * 1e6 / calls)
    slowest = torch.tensor([statistics.median(times)])
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(slowest)


def run_rank(rank: int, store: str, seconds: float, sizes: list[int]) -> None:
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", f"file://{store}", timedelta(minutes=1), world_size=RANKS, rank=rank
    )
    for size in sizes:
        estimate = sample(size, 5, 1)
        calls = max(int(BATCH_MICROSECONDS / estimate), 1)
        median = sample(size, max(int(seconds * 1e6 / (estimate * calls)), 9), calls)
        if rank == 0:
            print(json.dumps({"bytes": size, "median_us": median}), flush=True)
    dist.destroy_process_group()


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    seconds, sizes = float(sys.argv[1]), [int(size) for size in sys.argv[2:]]
    with tempfile.TemporaryDirectory() as folder, multiprocessing.Pool(RANKS) as pool:
        pool.starmap(run_rank, [(rank, f"{folder}/store", seconds, sizes) for rank in range(RANKS)])


if __name__ == "__main__":
    main()
