"""GPT-2 with 91 million parameters, for PyTorch's own tools and for Troupe's package.

script.py FOLDER STEPS (troupe | ddp RANK RANKS | zero RANK RANKS | fsdp RANK RANKS)

Each worker writes FOLDER/RANK.json, with the time of each step and its peak resident bytes.
"""

import gc
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import TensorDataset

from bench.gpt import LARGE_GPT
from bench.partition.memory import peak_bytes
from bench.torch_ranks import keep_freed_memory
from bench.workload import loss_of


def troupe_steps(data: TensorDataset, steps: int) -> Iterator[int]:
    import troupe

    with torch.device("meta"):
        model = LARGE_GPT.model()
    run = troupe.Run(model, LARGE_GPT.optimizer(model))
    for batch in run.batches(data, batch=LARGE_GPT.batch, steps=steps):
        if run.step(loss_of(model, *batch)):
            yield run.rank


def peer_steps(data: TensorDataset, steps: int, kind: str, rank: int, ranks: int) -> Iterator[int]:
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.optim import ZeroRedundancyOptimizer

    if os.environ.get("KEEP_FREED_MEMORY"):
        keep_freed_memory()
    dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=rank, world_size=ranks)
    if kind == "fsdp":
        with torch.device("meta"):
            model = LARGE_GPT.model()
        for module in (*model.blocks, model):
            fully_shard(module)
        for module in model.to_empty(device="cpu").modules():
            getattr(module, "reset_parameters", lambda: None)()
    else:
        model = nn.parallel.DistributedDataParallel(LARGE_GPT.model(), gradient_as_bucket_view=True)
    if kind == "zero":
        options = {"parameters_as_bucket_view": True, "fused": True}
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, **options)
    else:
        optimizer = LARGE_GPT.optimizer(model)
    for first in range(0, steps * LARGE_GPT.batch, LARGE_GPT.batch):
        batch = (column.chunk(ranks)[rank] for column in data[first : first + LARGE_GPT.batch])
        optimizer.zero_grad()
        loss_of(model, *batch).backward()
        optimizer.step()
        yield rank


def main() -> None:
    folder, steps, kind, *place = sys.argv[1:]
    torch.manual_seed(0)
    data = TensorDataset(*LARGE_GPT.samples())
    if kind == "troupe":
        ranks = troupe_steps(data, int(steps))
    else:
        ranks = peer_steps(data, int(steps), kind, *map(int, place))
    times = []
    for rank in ranks:  # noqa: B007
        times.append(time.time())
        gc.freeze()
    Path(folder, f"{rank}.json").write_text(json.dumps([times, peak_bytes(os.getpid())]))
    if kind != "troupe":
        dist.barrier()
        os._exit(0)  # tearing the group down has been seen to hang


if __name__ == "__main__":
    main()
