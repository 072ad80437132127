"""GPT-2 in plain PyTorch, with fused attention and no dropout, and the two sizes that are timed."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from bench.workload import Settings


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        layers = (nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))
        self.mlp = nn.Sequential(nn.LayerNorm(width), *layers)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        projected = self.attend(states).unflatten(2, (3, self.heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        states = states + self.project(mixed.transpose(1, 2).flatten(2))
        return states + self.mlp(states)


class Network(nn.Module):  # type: ignore[misc]
    def __init__(self, sizes: "Gpt") -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.empty(sizes.vocabulary, sizes.width))
        self.places = nn.Parameter(torch.empty(sizes.context, sizes.width))
        self.blocks = nn.Sequential(*(Block(sizes.width, sizes.heads) for _ in range(sizes.layers)))
        self.norm = nn.LayerNorm(sizes.width)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.tokens, std=0.02)
        nn.init.normal_(self.places, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states = self.blocks(F.embedding(tokens, self.tokens) + self.places)
        return F.linear(self.norm(states), self.tokens)


@dataclass(frozen=True)
class Gpt:
    layers: int
    heads: int
    width: int
    context: int
    batch: int
    warmup_steps: int = 3
    vocabulary: int = 8192

    def __str__(self) -> str:
        return f"GPT of {self.layers} x {self.width}, {self.batch} x {self.context} tokens"

    def model(self) -> Network:
        return Network(self)

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.AdamW(model.parameters(), fused=True)

    def samples(self) -> tuple[torch.Tensor, torch.Tensor]:
        generator = torch.Generator().manual_seed(0)
        text = torch.randint(self.vocabulary, (1024, self.context + 1), generator=generator)
        return text[:, :-1].contiguous(), text[:, 1:].contiguous()

    def settings(self) -> Settings:
        return {
            "model.kind": "gpt2",
            "model.layers": self.layers,
            "model.heads": self.heads,
            "model.width": self.width,
            "model.context": self.context,
            "model.vocabulary": self.vocabulary,
            "model.dropout": 0,
            "sample.length": 0,
            "optimizer.kind": "adamw",
        }


SMALL_GPT = Gpt(layers=4, heads=4, width=256, context=128, batch=8)
LARGE_GPT = Gpt(layers=12, heads=12, width=768, context=64, batch=4)  # 91 million parameters
