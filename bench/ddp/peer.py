"""PyTorch's DistributedDataParallel, with every setting that makes it faster on CPUs."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import torch

from bench import torch_ranks
from bench.rounds import fastest
from bench.workload import Workload, make_optimizer, make_samples

BUCKET_MEGABYTES = (1, 25, 100)


@dataclass(frozen=True)
class Ddp:
    workload: Workload
    bucket_megabytes: int = 25
    frees_gradients: bool = True
    keeps_freed_memory: bool = False

    def __str__(self) -> str:
        return f"bucket_cap_mb={self.bucket_megabytes}, set_to_none={self.frees_gradients}"

    def make_step(self, rank: int) -> torch_ranks.Step:
        if self.keeps_freed_memory:
            torch_ranks.keep_freed_memory()
        model = torch.nn.parallel.DistributedDataParallel(
            self.workload.model(),
            broadcast_buffers=False,
            bucket_cap_mb=self.bucket_megabytes,
            gradient_as_bucket_view=True,
            static_graph=True,
        )
        optimizer = make_optimizer(model)
        # Ready tensors: unlike Troupe, it pays nothing for shuffling or batching.
        share = self.workload.batch // torch_ranks.RANKS
        images, labels = (
            column.split(share)[rank :: torch_ranks.RANKS] for column in make_samples()
        )
        batches = itertools.cycle(zip(images, labels, strict=True))

        def step() -> None:
            inputs, targets = next(batches)
            optimizer.zero_grad(set_to_none=self.frees_gradients)
            torch.nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()

        return step

    def step_seconds(self, seconds: float) -> float:
        return torch_ranks.step_seconds(self.make_step, self.workload.warmup_steps, seconds)

    def tuned(self, seconds: float) -> "Ddp":
        """The fastest bucket size, and then the faster way of clearing gradients."""
        trial = partial(Ddp.step_seconds, seconds=seconds)
        best = fastest([replace(self, bucket_megabytes=size) for size in BUCKET_MEGABYTES], trial)
        return min([best, replace(best, frees_gradients=False)], key=trial)
