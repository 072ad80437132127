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
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

import troupe
from bench.torch_ranks import RANKS, keep_freed_memory
from bench.workload import LARGE, SMALL, make_optimizer, make_samples

WIDTH, CONTEXT, VOCABULARY = 256, 128, 8192
Loss = Callable[[nn.Module, torch.Tensor, torch.Tensor], torch.Tensor]


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        queries, keys, values = self.attend(states).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        states = states + self.project(mixed.transpose(1, 2).flatten(2))
        return states + self.mlp(states)


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(VOCABULARY, WIDTH))
        self.places = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(4)), nn.LayerNorm(WIDTH))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return F.linear(self.blocks(F.embedding(tokens, self.tokens) + self.places), self.tokens)


def set_up(name: str) -> tuple[nn.Module, torch.optim.Optimizer, TensorDataset, int, int]:
    """With the batch, and the steps of the warm-up."""
    torch.manual_seed(0)
    if name == "gpt":
        model = Gpt()
        text = torch.randint(VOCABULARY, (1024, CONTEXT + 1))
        data = TensorDataset(text[:, :-1].contiguous(), text[:, 1:].contiguous())
        return model, torch.optim.AdamW(model.parameters(), fused=True), data, 8, 4
    workload = {"small": SMALL, "wide": LARGE}[name]
    model, data = workload.model(), TensorDataset(*make_samples())
    return model, make_optimizer(model), data, workload.batch, workload.warmup_steps


def loss_of(model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())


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
    model, optimizer, data, batch, warmup = set_up(given.workload)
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
