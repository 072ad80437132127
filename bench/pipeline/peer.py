"""torch.distributed.pipelining's 1F1B schedule on two stages."""

import itertools
from dataclasses import dataclass

import torch
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from bench import torch_ranks
from bench.workload import Mlp, make_optimizer, make_samples


@dataclass(frozen=True)
class TorchPipeline:
    workload: Mlp
    micro_batches: int
    first_stage_layers: int
    keeps_freed_memory: bool = False

    def make_step(self, rank: int) -> torch_ranks.Step:
        if self.keeps_freed_memory:
            torch_ranks.keep_freed_memory()
        cut = self.first_stage_layers
        model = self.workload.model(slice(cut) if rank == 0 else slice(cut, None))
        stage = PipelineStage(model, rank, torch_ranks.RANKS, torch.device("cpu"))
        # The loss is scaled here, which saves the schedule a pass over the gradients.
        schedule = Schedule1F1B(stage, self.micro_batches, self.loss, scale_grads=False)
        optimizer = make_optimizer(model)
        # Ready tensors: unlike Troupe, it pays nothing for shuffling or batching.
        batches = itertools.cycle(make_samples()[rank].split(self.workload.batch))

        def step() -> None:
            optimizer.zero_grad()
            if rank == 0:
                schedule.step(next(batches))
            else:
                schedule.step(target=next(batches), return_outputs=False)
            optimizer.step()

        return step

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(outputs, targets) / self.micro_batches

    def step_seconds(self, seconds: float) -> float:
        return torch_ranks.step_seconds(self.make_step, self.workload.warmup_steps, seconds)
