"""PyTorch's DistributedDataParallel, with every setting that makes it faster on CPUs."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import torch

from bench import torch_ranks
from bench.rounds import fastest
from bench.workload import Workload, loss_of

BUCKET_MEGABYTES = (1, 25, 100)


@dataclass(frozen=True)
class Ddp:
    workload: Workload
    bucket_megabytes: int = 25
    frees_gradients: bool = True
    is_compiled: bool = False
    is_channels_last: bool = False

    def __str__(self) -> str:
        return f"bucket_cap_mb={self.bucket_megabytes}, set_to_none={self.frees_gradients}"

    @property
    def name(self) -> str:
        return "DDP" + ", compiled" * self.is_compiled + ", channels last" * self.is_channels_last

    def make_step(self, rank: int) -> torch_ranks.Step:
        torch_ranks.keep_freed_memory()
        network, (inputs, targets) = self.workload.model(), self.workload.samples()
        if self.is_channels_last:
            network, inputs = (
                one.to(memory_format=torch.channels_last) for one in (network, inputs)
            )
        model = torch.nn.parallel.DistributedDataParallel(
            network,
            broadcast_buffers=False,
            bucket_cap_mb=self.bucket_megabytes,
            gradient_as_bucket_view=True,
            static_graph=True,
        )
        optimizer = self.workload.optimizer(model)
        find_loss = torch.compile(loss_of) if self.is_compiled else loss_of
        # Ready tensors: unlike Troupe, it pays nothing for shuffling or batching.
        share = self.workload.batch // torch_ranks.RANKS
        columns = (column.split(share)[rank :: torch_ranks.RANKS] for column in (inputs, targets))
        batches = itertools.cycle(zip(*columns, strict=True))

        def step() -> None:
            optimizer.zero_grad(set_to_none=self.frees_gradients)
            find_loss(model, *next(batches)).backward()
            optimizer.step()

        return step

    def step_seconds(self, seconds: float) -> float:
        return torch_ranks.step_seconds(self.make_step, self.workload.warmup_steps, seconds)

    def tuned(self, seconds: float) -> "Ddp":
        """The fastest bucket size, and then the faster way of clearing gradients."""
        trial = partial(Ddp.step_seconds, seconds=seconds)
        best = fastest([replace(self, bucket_megabytes=size) for size in BUCKET_MEGABYTES], trial)
        return min([best, replace(best, frees_gradients=False)], key=trial)
