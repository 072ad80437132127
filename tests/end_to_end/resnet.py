"""ResNet (He, Zhang, Ren and Sun, 2015) in PyTorch, with the names that torchvision uses."""

import torch
from torch import nn
from torch.nn import functional

from tests.end_to_end.cases import Case, classified
from tests.end_to_end.harness import Troupe

BLOCKS = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


def shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    if inputs == outputs and stride == 1:
        return nn.Identity()
    return nn.Sequential(convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.outputs = width
        self.conv1, self.bn1 = convolution(inputs, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = convolution(width, width, 3), nn.BatchNorm2d(width)
        self.downsample = shortcut(inputs, width, stride)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.bn1(self.conv1(images)).relu_()
        return self.bn2(self.conv2(features)).add_(self.downsample(images)).relu_()


class Bottleneck(nn.Module):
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


class ResNet(nn.Module):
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


def resnet_case(troupe: Troupe, depth: int = 10, width: int = 4) -> Case:
    """Batches of 16 and 8 in micro-batches of 8. Channels and classes are left to the data."""
    image, classes = (3, 36, 36), 5
    settings = {
        "model.kind": "resnet",
        "model.depth": depth,
        "model.width": width,
        "train.steps": 3,
        "train.batch": 16,
        "train.micro_batch": 8,
        "optimizer.lr": 0.01,
    }
    model = ResNet(depth, width, image[0], classes)
    train, test = classified(24, image, classes), classified(11, image, classes)
    return Case(troupe, settings, model, train, test)
