"""Scores a worker's part of the test set."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from troupe._data import Reader, Request, seed_generators, to_device
from troupe._errors import InputError
from troupe._native import Tensors, ops
from troupe._state import State

Score = Callable[[Any], Mapping[str, "float | torch.Tensor"]]


def check_name(name: object, place: str) -> None:
    if not isinstance(name, str) or not ops.is_plain_name(name):
        raise InputError(f"{place}: {name!r} must be 1 to 64 letters, digits, '_' and '-'")


@dataclass(frozen=True)
class Evaluation:
    score: Score
    reader: Reader
    batch: int | None
    state: State

    def metric_names(self) -> list[str]:
        with self.state.evaluating():
            return list(self._means(self.reader.first_samples(2)))

    def totals(self, offset: int, samples: int, seed: int) -> Tensors:
        """A sum and a count for each metric, over the batches that begin in that slice."""
        size = self.batch or samples
        first = offset + -offset % size if self.batch else offset
        totals: Tensors = defaultdict(lambda: torch.zeros(2, dtype=torch.double))
        for begin in range(first, offset + samples, size):
            end = min(begin + size, self.reader.size)
            micro_batch = self.reader[Request.in_order(begin, end)]
            seed_generators(seed + begin, self.state.device)
            with self.state.evaluating():
                for name, mean in self._means(micro_batch).items():
                    totals[name] += torch.tensor([mean, 1], dtype=torch.double) * (end - begin)
        return totals

    def _means(self, micro_batch: Any) -> dict[str, float]:
        means = self.score(to_device(micro_batch, self.state.device))
        place = self.reader.place
        if not isinstance(means, Mapping) or not means:
            raise InputError(f"{place}: the score must give means by name, as in {{'loss': loss}}")
        for name, mean in means.items():
            check_name(name, place)
            if isinstance(mean, torch.Tensor) and mean.numel() != 1:
                raise InputError(f"{place}: {name!r} has {mean.numel()} values; give their mean")
        return {name: float(mean) for name, mean in means.items()}
