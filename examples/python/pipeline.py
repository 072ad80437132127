"""The same data through a pipeline.

troupe run --workers 2 --set cluster.stages=2 pipeline.py
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from fashion import DEBIANS_FOLDER, read_set
from torch import nn

import troupe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEBIANS_FOLDER)
    given = parser.parse_args()

    torch.manual_seed(0)
    model = troupe.Layers(
        nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU()),
        *(nn.Sequential(nn.Linear(256, 256), nn.LayerNorm(256), nn.ReLU()) for _ in range(4)),
        nn.Linear(256, 10),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    def score(micro_batch: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        images, labels = micro_batch
        return {"accuracy": (model(images).argmax(1) == labels).float().mean()}

    run = troupe.Run(model, optimizer, output="runs/pipeline")
    run.evaluate_with(score, read_set(given.data, "t10k"), batch=1000)
    train = read_set(given.data, "train")
    for loss in run.steps(train, F.cross_entropy, batch=256, micro_batch=64, epochs=2):
        if run.rank == 0 and run.steps_done % 100 == 0:
            print(f"step {run.steps_done}: loss {loss:.3f}")


if __name__ == "__main__":
    main()
