"""One rank of DDP with its PowerSGD hook, on the model and recipe of examples/shakespeare.toml.

Usage: peer.py TEXT STORE RANK MATRIX_RANK STEPS. Rank 0 prints its figures as JSON.
"""

import json
import math
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

from bench import torch_ranks
from bench.gpt import Gpt, Network
from bench.workload import loss_of

RECIPE_STEPS, WARMUP_STEPS, LR, MIN_LR = 2000, 100, 1e-3, 1e-4
UNTIMED_STEPS = 5  # the hook must leave the first two alone


def make_model(sizes: Gpt) -> Network:
    """With GPT-2's starting weights, as Troupe's model has."""
    model = sizes.model()
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            is_residual = name.endswith(("project", "mlp.3"))
            std = 0.02 / math.sqrt(2 * sizes.layers) if is_residual else 0.02
            torch.nn.init.normal_(module.weight, std=std)
            torch.nn.init.zeros_(module.bias)
    return model


def learning_rate(step: int) -> float:
    if step < WARMUP_STEPS:
        return LR * (step + 1) / WARMUP_STEPS
    done = (step - WARMUP_STEPS) / (RECIPE_STEPS - WARMUP_STEPS)
    return MIN_LR + (LR - MIN_LR) * (1 + math.cos(math.pi * done)) / 2


def train(text: str, rank: int, matrix_rank: int, steps: int) -> dict[str, float]:
    letters, tokens = torch.tensor(list(map(ord, text))).unique(return_inverse=True)
    sizes = Gpt(layers=4, heads=4, width=128, context=64, batch=12, vocabulary=len(letters))
    cut = len(tokens) - len(tokens) // 10
    windows = tokens[:cut].unfold(0, sizes.context + 1, 1)
    held_out = tokens[cut:].unfold(0, sizes.context + 1, sizes.context)

    torch.manual_seed(0)
    network = make_model(sizes)
    # One bucket takes the fewest round trips. With several, the hook's calls cross on Gloo.
    model = torch.nn.parallel.DistributedDataParallel(
        network, bucket_cap_mb=100, gradient_as_bucket_view=True
    )
    state = powerSGD_hook.PowerSGDState(None, matrix_rank, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    groups = [
        {"params": [one for one in model.parameters() if one.dim() > 1], "weight_decay": 0.1},
        {"params": [one for one in model.parameters() if one.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, 1, (0.9, 0.99), fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, learning_rate)

    ends = []
    for batch in torch.randperm(len(windows)).split(sizes.batch)[:steps]:
        share = windows[batch.chunk(torch_ranks.RANKS)[rank]]
        optimizer.zero_grad()
        loss_of(model, share[:, :-1], share[:, 1:]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        scheduler.step()
        ends.append(time.perf_counter())
    with torch.no_grad():
        parts = held_out.split(64)
        total = sum(len(part) * loss_of(network, part[:, :-1], part[:, 1:]) for part in parts)
    step_seconds = (ends[-1] - ends[UNTIMED_STEPS - 1]) / (steps - UNTIMED_STEPS)
    return {"loss": float(total) / len(held_out), "step_seconds": step_seconds}


def main() -> None:
    text, store = sys.argv[1:3]
    rank, matrix_rank, steps = map(int, sys.argv[3:])
    torch_ranks.keep_freed_memory()
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=torch_ranks.RANKS)
    figures = train(Path(text).read_text(), rank, matrix_rank, steps)
    dist.barrier()
    if rank == 0:
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
