"""What docs/tables.md says that a job does, in one plain PyTorch process, a key at a time."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tests.end_to_end.harness import Job, Tensors
from tests.tables.clicks import DENSE, HIDDEN, SLOTS, TRAIN, WIDTH, Click, signed

OPTIMIZERS = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad, "adam": torch.optim.Adam}


class WideDeep(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.wide = nn.Linear(features, 1)
        self.deep = nn.ModuleList(map(nn.Linear, [features, *HIDDEN], HIDDEN))
        self.head = nn.Linear(HIDDEN[-1], 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        deep = features
        for layer in self.deep:
            deep = layer(deep).relu()
        return (self.wide(features) + self.head(deep)).flatten()


@dataclass
class Row:
    vector: nn.Parameter | None = None
    optimizer: torch.optim.Optimizer | None = None
    shows: float = 0
    clicks: float = 0
    slot: int = -1
    unseen: int = 0

    @property
    def score(self) -> float:
        return 0.1 * (self.shows - self.clicks) + self.clicks


class Plain:
    def __init__(self, job: Job, first_vectors: dict[int, torch.Tensor]) -> None:
        self.job, self.first_vectors = job, first_vectors
        self.cvm = self.option("cvm", "count")
        self.model = WideDeep(len(DENSE) + len(SLOTS) * (WIDTH + 2 * (self.cvm == "features")))
        kind = OPTIMIZERS[job.get("optimizer.kind", "sgd")]
        self.optimizer = kind(self.model.parameters(), lr=job["optimizer.lr"])
        self.rows: dict[int, Row] = {}
        self.sums = torch.tensor([[1e4], [0], [1e4]]).repeat(1, len(DENSE))
        self.losses: list[float] = []
        dense = torch.tensor([click.dense for click in TRAIN])
        self.mean, self.deviation = dense.mean(0), dense.std(0, correction=0)

    def option(self, name: str, default: Any) -> Any:
        return self.job.get(f"tables.embedding.{name}", default)

    def normalized(self, dense: torch.Tensor) -> torch.Tensor:
        if self.job.get("model.normalize") != "data_norm":
            return (dense - self.mean) / self.deviation
        n, s, q = self.sums
        return (dense - s / n) * (n / q).sqrt()

    def add_to_sums(self, dense: torch.Tensor) -> None:
        (n, s, _), size = self.sums, len(dense)
        dn, ds = torch.full_like(n, size), dense.sum(0)
        dq = (dense - s / n).square().sum(0) + size * self.job.get("model.norm_eps", 1e-4)
        if (c := self.job.get("model.norm_scale")) is not None:
            dn, ds, dq = dn / size, ds / size, (dq - size * c) / size + size * c
        decay = self.job.get("model.norm_decay", 0.9999999)
        self.sums = (decay * self.sums.double() + torch.stack([dn, ds, dq])).float()

    def pull(self, key: int) -> torch.Tensor:
        if (vector := self.rows.get(key, Row()).vector) is None:
            vector = self.first_vectors[signed(key)] * (self.option("vector_threshold", 0) == 0)
        return vector.detach().clone().requires_grad_()

    def logits(self, batch: list[Click]) -> tuple[torch.Tensor, dict[int, torch.Tensor]]:
        keys = {key for click in batch for slot in click.keys for key in slot} - {0}
        pulled = {key: self.pull(key) for key in keys}

        def features_of(slot: list[int]) -> torch.Tensor:
            vector = sum((pulled[key] for key in slot if key), torch.zeros(WIDTH))
            if self.cvm != "features":
                return vector
            rows = [self.rows.get(key, Row()) for key in slot]
            shows = math.log(sum(row.shows for row in rows) + 1)
            clicks = math.log(sum(row.clicks for row in rows) + 1)
            return torch.cat([vector, torch.tensor([shows, clicks - shows])])

        sparse = torch.stack([torch.cat(list(map(features_of, click.keys))) for click in batch])
        dense = self.normalized(torch.tensor([click.dense for click in batch]))
        return self.model(torch.cat([dense, sparse], 1)), pulled

    def weight_of(self, click: Click) -> float:
        weight = click.weight if "data.weight" in self.job else 1.0
        if slot := self.job.get("instance_weights.slot"):
            threshold, ratio = (self.job[f"instance_weights.{n}"] for n in ("threshold", "ratio"))
            shown = self.rows.get(click.keys[SLOTS.index(slot)][0], Row()).shows
            if shown < threshold:
                weight = max(weight, math.log(math.e + ratio * (threshold - shown) / threshold))
        return weight

    def count(self, batch: list[Click]) -> None:
        for click in batch:
            for slot, keys in enumerate(click.keys):
                for key in filter(None, keys):
                    row = self.rows.setdefault(key, Row())
                    row.unseen = 0
                    row.slot = slot if self.option("record_slot", False) else -1
                    row.shows += self.cvm != "off"
                    row.clicks += click.label * (self.cvm != "off")

    def push(self, key: int, gradient: torch.Tensor) -> None:
        row = self.rows[key]
        if row.vector is None:
            if row.score < self.option("vector_threshold", 0):
                return
            row.vector = nn.Parameter(self.first_vectors[signed(key)].clone())
            kind = OPTIMIZERS[self.option("optimizer", self.job.get("optimizer.kind", "sgd"))]
            row.optimizer = kind([row.vector], lr=self.option("lr", self.job["optimizer.lr"]))
        row.vector.grad = gradient
        row.optimizer.step()

    def step(self, batch: list[Click]) -> None:
        logits, pulled = self.logits(batch)
        labels = torch.tensor([float(click.label) for click in batch])
        weights = torch.tensor([self.weight_of(click) for click in batch])
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels, weights)
        self.losses.append(loss.item())
        self.optimizer.zero_grad()
        loss.backward()
        if limit := self.job.get("train.clip_norm"):
            nn.utils.clip_grad_norm_([*self.model.parameters(), *pulled.values()], limit)
        self.optimizer.step()
        self.add_to_sums(torch.tensor([click.dense for click in batch]))
        self.count(batch)
        for key, vector in pulled.items():
            self.push(
                key, vector.grad * (len(batch) if self.option("scale_by_batch", False) else 1)
            )

    def shrink(self) -> None:
        for key, row in list(self.rows.items()):
            row.shows *= self.option("shrink_decay", 0.98)
            row.clicks *= self.option("shrink_decay", 0.98)
            row.unseen += 1
            if row.score < self.option("shrink_score", 0.8) or row.unseen > 30:
                del self.rows[key]

    def train(self, clicks: list[Click] = TRAIN) -> None:
        size = self.job["train.batch"]
        for _ in range(self.job["train.epochs"]):
            for first in range(0, len(clicks), size):
                self.step(clicks[first : first + size])
            if self.option("shrink", "never") == "epoch":
                self.shrink()
        if self.option("shrink", "never") == "end":
            self.shrink()

    def weights(self) -> Tensors:
        norm = {"norm.mean": self.mean, "norm.deviation": self.deviation}
        is_summed = self.job.get("model.normalize") == "data_norm"
        return dict(self.model.state_dict()) | ({"norm.sums": self.sums} if is_summed else norm)

    def table(self) -> Tensors:
        """A row with no vector is saved with the one that it would start from."""
        keys = sorted(self.rows, key=signed)
        rows = [self.rows[key] for key in keys]
        vectors = [
            self.first_vectors[signed(key)] if row.vector is None else row.vector.detach()
            for key, row in zip(keys, rows, strict=True)
        ]
        return {
            "keys": torch.tensor(list(map(signed, keys))),
            "rows": torch.stack(vectors),
            "has_vector": torch.tensor([row.vector is not None for row in rows]),
            "shows": torch.tensor([float(row.shows) for row in rows]),
            "clicks": torch.tensor([float(row.clicks) for row in rows]),
            "slots": torch.tensor([row.slot for row in rows], dtype=torch.int16),
        }
