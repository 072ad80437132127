"""One training script for Troupe and for DDP, which differ only in the lines of their loops.

script.py WORKLOAD STEPS FOLDER [--ddp BACKEND RANK MEGABYTES] [--compile]

Rank 0 writes the seconds of a step to FOLDER/seconds.
"""

import argparse
import gc
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import TensorDataset

import troupe
from bench.gpt import SMALL_GPT
from bench.torch_ranks import RANKS, keep_freed_memory
from bench.workload import LARGE, SMALL, Workload, loss_of

WORKLOADS: dict[str, Workload] = {"small": SMALL, "wide": LARGE, "gpt": SMALL_GPT}
Loss = Callable[[nn.Module, torch.Tensor, torch.Tensor], torch.Tensor]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("steps", type=int)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ddp", nargs=3)
    parser.add_argument("--compile", action="store_true")
    given = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    torch.manual_seed(0)
    workload = WORKLOADS[given.workload]
    model, data = workload.model(), TensorDataset(*workload.samples())
    optimizer, batch, warmup = workload.optimizer(model), workload.batch, workload.warmup_steps
    steps = warmup + given.steps
    find_loss: Loss = torch.compile(loss_of) if given.compile else loss_of

    def on_troupe() -> Iterator[int]:
        settings = {"cluster.device": "cpu", "cluster.threads": 1}
        run = troupe.Run(model, optimizer, output=given.folder / "run", settings=settings)
        for inputs, targets in run.batches(data, batch=batch, steps=steps):
            run.step(find_loss(model, inputs, targets))
            yield run.rank

    def on_ddp(backend: str, rank: int, megabytes: int) -> Iterator[int]:
        store = f"file://{given.folder}/store"
        dist.init_process_group(backend, store, rank=rank, world_size=RANKS)
        parallel = nn.parallel.DistributedDataParallel(
            model,
            broadcast_buffers=False,
            bucket_cap_mb=megabytes,
            gradient_as_bucket_view=True,
            static_graph=True,
        )
        # Ready tensors: unlike Troupe, it pays nothing for shuffling or batching.
        columns = (column.split(batch // RANKS)[rank::RANKS] for column in data.tensors)
        for inputs, targets in itertools.islice(itertools.cycle(zip(*columns, strict=True)), steps):
            optimizer.zero_grad()
            find_loss(parallel, inputs, targets).backward()
            optimizer.step()
            yield rank

    loop = on_ddp(given.ddp[0], *map(int, given.ddp[1:])) if given.ddp else on_troupe()
    for step, rank in enumerate(loop, 1):
        if step == warmup:
            gc.freeze()
            start = time.perf_counter()
        elif step == steps and rank == 0:
            (given.folder / "seconds").write_text(str((time.perf_counter() - start) / given.steps))


if __name__ == "__main__":
    main()
