"""What Troupe and its peers all train. The default is an MLP on random images."""

import itertools
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import torch

LEARNING_RATE, MOMENTUM = 0.01, 0.9
SAMPLES, PIXELS, CLASSES = 16_384, 784, 10

# Dotted keys of a job file.
Settings = Mapping[str, object]
SGD: Settings = {
    "optimizer.kind": "sgd",
    "optimizer.lr": LEARNING_RATE,
    "optimizer.momentum": MOMENTUM,
}


class Workload(Protocol):
    """One training, for PyTorch and as the keys of a job."""

    @property
    def batch(self) -> int: ...
    @property
    def warmup_steps(self) -> int: ...
    def model(self) -> torch.nn.Module: ...
    def optimizer(self, model: torch.nn.Module) -> torch.optim.Optimizer: ...
    def samples(self) -> tuple[torch.Tensor, torch.Tensor]: ...
    def settings(self) -> Settings: ...


@dataclass(frozen=True)
class Mlp:
    hidden: tuple[int, ...]
    batch: int
    warmup_steps: int

    @property
    def sizes(self) -> tuple[int, ...]:
        return (PIXELS, *self.hidden, CLASSES)

    def __str__(self) -> str:
        return f"MLP {'-'.join(map(str, self.sizes))}, batch {self.batch}"

    def model(self, layers: slice = slice(None)) -> torch.nn.Sequential:
        """A layer is a Linear and, unless it is the model's last, a ReLU."""
        pairs = list(itertools.pairwise(self.sizes))
        modules = []
        for index in range(len(pairs))[layers]:
            modules.append(torch.nn.Linear(*pairs[index]))
            if index < len(pairs) - 1:
                modules.append(torch.nn.ReLU(inplace=True))
        return torch.nn.Sequential(*modules)

    def optimizer(self, model: torch.nn.Module) -> torch.optim.Optimizer:
        return make_optimizer(model)

    def samples(self) -> tuple[torch.Tensor, torch.Tensor]:
        return make_samples()

    def settings(self) -> Settings:
        return {"model.kind": "mlp", "model.sizes": self.sizes, **SGD}


SMALL = Mlp((256, 128), batch=128, warmup_steps=100)
LARGE = Mlp((2048, 2048, 2048), batch=128, warmup_steps=4)


def make_samples() -> tuple[torch.Tensor, torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(SAMPLES, PIXELS, generator=generator)
    return images, torch.randint(CLASSES, (SAMPLES,), generator=generator)


def make_optimizer(model: torch.nn.Module) -> torch.optim.SGD:
    return torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, fused=True)


def loss_of(model: torch.nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())


def keep_to_two_cores() -> None:
    """For this process and all that it starts, so that the targets mean the same on any machine."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("This benchmark needs two cores")
    os.sched_setaffinity(0, cores[:2])
    torch.set_num_threads(1)
