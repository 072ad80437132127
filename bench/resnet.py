"""ResNet-18 on random images of 64 x 64, by SGD with momentum."""

from dataclasses import dataclass

import torch

from bench.workload import CLASSES, SGD, Settings, make_optimizer
from tests.end_to_end.resnet import ResNet


@dataclass(frozen=True)
class ResNet18:
    batch: int = 32
    warmup_steps: int = 3

    def __str__(self) -> str:
        return f"ResNet-18, {self.batch} images of 64 x 64"

    def model(self) -> torch.nn.Module:
        return ResNet(depth=18, width=64, channels=3, classes=CLASSES)

    def optimizer(self, model: torch.nn.Module) -> torch.optim.Optimizer:
        return make_optimizer(model)

    def samples(self) -> tuple[torch.Tensor, torch.Tensor]:
        generator = torch.Generator().manual_seed(0)
        images = torch.randn(1024, 3, 64, 64, generator=generator)
        return images, torch.randint(CLASSES, (len(images),), generator=generator)

    def settings(self) -> Settings:
        return {"model.kind": "resnet", "model.depth": 18, "model.classes": CLASSES, **SGD}
