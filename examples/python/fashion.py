"""A convolutional network on Fashion-MNIST.

python fashion.py                  # one worker
troupe run --workers 2 fashion.py  # kill either, and it goes on
"""

import argparse
import gzip
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

import troupe

DEBIANS_FOLDER = Path("/usr/share/datasets/fashion-mnist")  # of dataset-fashion-mnist


def read_set(folder: Path, name: str) -> TensorDataset:
    def read(kind: str, header_bytes: int) -> torch.Tensor:
        content = gzip.decompress((folder / f"{name}-{kind}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header_bytes)

    images = read("images-idx3", 16).view(-1, 1, 28, 28)
    return TensorDataset(images / 255, read("labels-idx1", 8).long())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEBIANS_FOLDER)
    parser.add_argument("--epochs", type=int, default=2)
    given = parser.parse_args()

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    def score(micro_batch: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        images, labels = micro_batch
        logits = model(images)
        right = logits.argmax(1) == labels
        return {"loss": F.cross_entropy(logits, labels), "accuracy": right.float().mean()}

    run = troupe.Run(model, optimizer, output="runs/fashion-conv")
    run.evaluate_with(score, read_set(given.data, "t10k"))
    train = read_set(given.data, "train")
    for images, labels in run.batches(train, batch=128, epochs=given.epochs):
        run.step(F.cross_entropy(model(images), labels))


if __name__ == "__main__":
    main()
