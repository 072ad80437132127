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
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

from bench.partition.workload import BATCH, CONTEXT, HEADS, LAYERS, VOCABULARY, WIDTH, peak_bytes
from bench.torch_ranks import keep_freed_memory


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project = nn.Linear(WIDTH, WIDTH)
        layers = (nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH))
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), *layers)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        parts = self.attend(states).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*parts, is_causal=True)
        states = states + self.project(mixed.transpose(1, 2).flatten(2))
        return states + self.mlp(states)


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.empty(VOCABULARY, WIDTH))
        self.places = nn.Parameter(torch.empty(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm = nn.LayerNorm(WIDTH)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.tokens, std=0.02)
        nn.init.normal_(self.places, std=0.02)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        states = self.blocks(F.embedding(text[:, :-1], self.tokens) + self.places)
        scores = F.linear(self.norm(states), self.tokens)
        return F.cross_entropy(scores.flatten(0, 1), text[:, 1:].flatten())


def troupe_steps(text: torch.Tensor, steps: int) -> Iterator[int]:
    import troupe

    with torch.device("meta"):
        model = Gpt()
    run = troupe.Run(model, torch.optim.AdamW(model.parameters(), fused=True))
    for (batch,) in run.batches(TensorDataset(text), batch=BATCH, steps=steps):
        if run.step(model(batch)):
            yield run.rank


def peer_steps(text: torch.Tensor, steps: int, kind: str, rank: int, ranks: int) -> Iterator[int]:
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.optim import ZeroRedundancyOptimizer

    if os.environ.get("KEEP_FREED_MEMORY"):
        keep_freed_memory()
    dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=rank, world_size=ranks)
    if kind == "fsdp":
        with torch.device("meta"):
            model = Gpt()
        for module in (*model.blocks, model):
            fully_shard(module)
        for module in model.to_empty(device="cpu").modules():
            getattr(module, "reset_parameters", lambda: None)()
    else:
        model = nn.parallel.DistributedDataParallel(Gpt(), gradient_as_bucket_view=True)
    if kind == "zero":
        options = {"parameters_as_bucket_view": True, "fused": True}
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, **options)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for batch in text.split(BATCH)[:steps]:
        optimizer.zero_grad()
        model(batch.chunk(ranks)[rank]).backward()
        optimizer.step()
        yield rank


def main() -> None:
    folder, steps, kind, *place = sys.argv[1:]
    torch.manual_seed(0)
    text = torch.randint(VOCABULARY, (1024, CONTEXT + 1))
    if kind == "troupe":
        ranks = troupe_steps(text, int(steps))
    else:
        ranks = peer_steps(text, int(steps), kind, *map(int, place))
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
