"""A generated click log in the shape of Criteo's, and the model that is trained on it."""

from dataclasses import dataclass
from pathlib import Path

import torch

SLOTS, DENSE, KEYS = 26, 13, 2_000_000
WIDTH, HIDDEN, BATCH = 8, (64, 32), 512
SAMPLES = 400 * BATCH
DENSE_RATE, ROW_RATE = 0.001, 0.05
WARMUP_STEPS = 200


@dataclass(frozen=True)
class Clicks:
    labels: torch.Tensor
    dense: torch.Tensor
    keys: torch.Tensor  # from 1 to KEYS

    def write_multislot(self, path: Path) -> None:
        columns = zip(self.labels.tolist(), self.dense.tolist(), self.keys.tolist(), strict=True)
        with path.open("w") as file:
            for label, dense, keys in columns:
                print(
                    f"1 {label:g} {DENSE}", *(f"{value:.4f}" for value in dense), end="", file=file
                )
                print("", *keys, sep=" 1 ", file=file)


def make_clicks() -> Clicks:
    """Each slot has its share of the keys, of which the nth is drawn in proportion to 1 / n."""
    torch.manual_seed(0)
    share = KEYS // SLOTS
    zipf = 1 / torch.arange(1, share + 1, dtype=torch.float64)
    ranks = torch.multinomial(zipf, SAMPLES * SLOTS, replacement=True).view(SAMPLES, SLOTS)
    keys = 1 + torch.randperm(KEYS)[ranks + share * torch.arange(SLOTS)]
    dense = torch.randn(SAMPLES, DENSE)
    logits = 0.3 * torch.randn(KEYS + 1)[keys].sum(1) + dense[:, 0] - 1
    return Clicks(torch.bernoulli(logits.sigmoid()), dense, keys)
