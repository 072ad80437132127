"""ResNet (He, Zhang, Ren and Sun, 2015) with torchvision's names, and the size that is timed."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from bench.workload import CLASSES, SGD, Settings, make_optimizer

BLOCKS = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


def shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    if inputs == outputs and stride == 1:
        return nn.Identity()
    return nn.Sequential(convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.outputs = width
        self.conv1, self.bn1 = convolution(inputs, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = convolution(width, width, 3), nn.BatchNorm2d(width)
        self.downsample = shortcut(inputs, width, stride)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.bn1(self.conv1(images)).relu_()
        return self.bn2(self.conv2(features)).add_(self.downsample(images)).relu_()


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.outputs = 4 * width
        self.conv1, self.bn1 = convolution(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = convolution(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = convolution(width, self.outputs, 1), nn.BatchNorm2d(self.outputs)
        self.downsample = shortcut(inputs, self.outputs, stride)
        # Sixteen branches at full strength would magnify rounding past any useful tolerance.
        nn.init.constant_(self.bn3.weight, 0.1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.bn1(self.conv1(images)).relu_()
        features = self.bn2(self.conv2(features)).relu_()
        return self.bn3(self.conv3(features)).add_(self.downsample(images)).relu_()


class ResNet(nn.Module):  # type: ignore[misc]
    def __init__(self, depth: int, width: int, channels: int, classes: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(channels, width, 7, 2), nn.BatchNorm2d(width)
        features, levels = width, []
        for level, count in enumerate(BLOCKS[depth]):
            levels.append(nn.Sequential())
            for index in range(count):
                kind = BasicBlock if depth < 50 else Bottleneck
                block = kind(features, width << level, 2 if level > 0 and index == 0 else 1)
                levels[-1].append(block)
                features = block.outputs
        self.layer1, self.layer2, self.layer3, self.layer4 = levels
        self.fc = nn.Linear(features, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = functional.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, 2, 1)
        features = self.layer4(self.layer3(self.layer2(self.layer1(features))))
        return self.fc(functional.adaptive_avg_pool2d(features, 1).flatten(1))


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
