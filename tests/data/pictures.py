"""Images for tests, and what Pillow and PyTorch make of them."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn import functional

IMAGENET = {"data.mean": [0.485, 0.456, 0.406], "data.std": [0.229, 0.224, 0.225]}


def noise(height: int, width: int) -> Image.Image:
    return Image.fromarray(torch.randint(256, (height, width, 3), dtype=torch.uint8).numpy())


def save(image: Image.Image, path: Path, **options: Any) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def pixels_in(path: Path, mode: str = "RGB") -> torch.Tensor:
    """Upright, as [channels, height, width]."""
    with Image.open(path) as image:
        pixels = np.atleast_3d(np.array(ImageOps.exif_transpose(image).convert(mode)))
    return torch.from_numpy(pixels).permute(2, 0, 1)


def resized(pixels: torch.Tensor, shorter_side: int) -> torch.Tensor:
    """As torchvision's Resize does it."""
    size = [side * shorter_side // min(pixels.shape[1:]) for side in pixels.shape[1:]]
    return functional.interpolate(pixels[None], size, mode="bilinear", antialias=True)[0]


def center(pixels: torch.Tensor, height: int, width: int) -> torch.Tensor:
    top, left = round((pixels.shape[1] - height) / 2), round((pixels.shape[2] - width) / 2)
    return pixels[:, top : top + height, left : left + width]


def normalised(pixels: torch.Tensor) -> torch.Tensor:
    mean, deviation = (torch.tensor(values).view(3, 1, 1) for values in IMAGENET.values())
    return (pixels / 255 - mean) / deviation
