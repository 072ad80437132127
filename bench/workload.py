"""What Troupe and its peers all train: an MLP on random images, by SGD with momentum."""

import itertools
import os
import sys
from dataclasses import dataclass

import torch

LEARNING_RATE, MOMENTUM = 0.01, 0.9
SAMPLES, PIXELS, CLASSES = 16_384, 784, 10


@dataclass(frozen=True)
class Workload:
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


SMALL = Workload((256, 128), batch=128, warmup_steps=100)
LARGE = Workload((2048, 2048, 2048), batch=128, warmup_steps=4)


def make_samples() -> tuple[torch.Tensor, torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(SAMPLES, PIXELS, generator=generator)
    return images, torch.randint(CLASSES, (SAMPLES,), generator=generator)


def make_optimizer(model: torch.nn.Module) -> torch.optim.SGD:
    return torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, fused=True)


def keep_to_two_cores() -> None:
    """For this process and all that it starts, so that the targets mean the same on any machine."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("This benchmark needs two cores")
    os.sched_setaffinity(0, cores[:2])
    torch.set_num_threads(1)
