"""Saves the module that job.toml trains, beside this file."""

from pathlib import Path

import torch
from torch import nn


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


torch.manual_seed(0)
model = nn.Sequential(
    nn.Unflatten(1, (1, 28)),  # the images come with no channel axis
    block(1, 16),
    block(16, 32),
    nn.Flatten(),
    nn.Dropout(0.1),
    nn.Linear(32 * 7 * 7, 10),
)
torch.jit.script(model).save(Path(__file__).with_name("model.pt"))
