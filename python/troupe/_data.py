"""Reads any part of a data set, with the same result in every process and at every try."""

import itertools
import math
import random
import sys
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset, default_collate

from troupe._errors import InputError

Collate = Callable[[list[Any]], Any]
_CPU = torch.device("cpu")


def seed_generators(seed: int, device: torch.device = _CPU) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def to_device(micro_batch: Any, device: torch.device) -> Any:
    if device.type == "cpu":
        return micro_batch
    return tree_map(lambda leaf: leaf.to(device) if hasattr(leaf, "to") else leaf, micro_batch)


class Request(NamedTuple):
    epoch: int
    offset: int  # in the epoch's order
    indices: torch.Tensor

    @staticmethod
    def in_order(begin: int, end: int) -> "Request":
        return Request(0, begin, torch.arange(begin, end))


class Reader(ABC):
    """A data set whose items are micro-batches."""

    size: int  # 0 if it has no end

    def __init__(self, dataset: Any, collate: Collate | None, seed: int, place: str) -> None:
        self._dataset = dataset
        self._collate = collate or default_collate
        self._seed = seed
        self.place = place

    def __getitem__(self, request: Request) -> Any:
        return self._collate(self._samples(request))

    def first_samples(self, count: int) -> Any:
        return self[Request.in_order(0, min(count, self.size or count))]

    def summary(self) -> str:
        """Tells it from other data sets, by its size and a few samples."""
        size = f"{self.size} samples" if self.size else "a stream"
        try:
            first, second = (f"{_weigh(self._probe()):.3e}" for _ in range(2))
        except Exception:  # it is reported in the step that meets it
            return size
        # Samples that draw from a generator of their own say nothing.
        return f"{size} with fingerprint {first}" if first == second else size

    def _seed_for(self, *place: object) -> None:
        seed_generators(zlib.crc32(repr((self._seed, *place)).encode()))

    @abstractmethod
    def _samples(self, request: Request) -> list[Any]: ...

    @abstractmethod
    def _probe(self) -> list[Any]: ...


def _weigh(value: Any) -> float:
    """A number that depends on all of a value, and hardly on the last bits of its floats."""
    if isinstance(value, str | bytes):
        return zlib.crc32(repr(value).encode()) / 2**32
    if isinstance(value, Real):
        return math.atan(value)
    if isinstance(value, Mapping):
        return _weigh([value[key] for key in sorted(value, key=str)])
    if isinstance(value, list | tuple):
        return sum(_weigh(item) * math.cos(n) for n, item in enumerate(value))
    if type(value).__name__ == "ndarray" and value.dtype.kind in "biuf":
        value = torch.tensor(value.astype(float))
    if isinstance(value, torch.Tensor):
        flat = value.detach().cpu().double().flatten().nan_to_num().atan()
        return float(flat @ torch.arange(len(flat), dtype=torch.double).cos())
    return 0


class Indexed(Reader):
    def __init__(self, dataset: Any, collate: Collate | None, seed: int, place: str) -> None:
        super().__init__(dataset, collate, seed, place)
        self.size = len(dataset)
        self._subsets = []
        while type(self._dataset) is Subset:
            self._subsets.append(torch.as_tensor(self._dataset.indices, dtype=torch.long))
            self._dataset = self._dataset.dataset
        inner = self._dataset
        self._is_batched = bool(getattr(inner, "__getitems__", None))
        is_plain = type(inner).__getitem__ is TensorDataset.__getitem__ and not self._is_batched
        self._columns = inner.tensors if is_plain else None

    def __getitem__(self, request: Request) -> Any:
        if self._columns and self._collate is default_collate:
            return self._select(request)
        return super().__getitem__(request)

    def _indices(self, request: Request) -> torch.Tensor:
        indices = request.indices
        for subset in self._subsets:
            indices = subset[indices]
        return indices

    def _select(self, request: Request) -> list[torch.Tensor]:
        indices = self._indices(request)
        return [column.index_select(0, indices.to(column.device)) for column in self._columns or ()]

    def _samples(self, request: Request) -> list[Any]:
        self._seed_for(request.epoch, request.offset)
        if self._columns:
            return list(zip(*self._select(request), strict=True))
        indices = self._indices(request).tolist()
        if self._is_batched:
            return self._dataset.__getitems__(indices)  # type: ignore[no-any-return]
        return [self._dataset[index] for index in indices]

    def _probe(self) -> list[Any]:
        return self._samples(Request(0, 0, torch.arange(0, self.size, -(-self.size // 8))))


class Streamed(Reader):
    """Every worker reads the whole stream, and keeps its own part."""

    def __init__(self, dataset: Any, collate: Collate | None, seed: int, place: str) -> None:
        super().__init__(dataset, collate, seed, place)
        self.size = len(dataset) if hasattr(dataset, "__len__") else 0
        self._head: list[Any] = []
        self._recent: deque[Any] = deque()
        self._epoch, self._position = -1, 0
        self._stream: Iterator[Any] = iter(())

    def count(self) -> None:
        self.size = sum(1 for _ in self._pass(0))

    def first_samples(self, count: int) -> Any:
        if len(self._head) < min(count, self.size or count):
            self._head = list(itertools.islice(self._pass(0), count))
        return self._collate(self._head[:count])

    def remember(self, samples: int) -> None:
        """So many can be read again without starting over."""
        self._recent = deque(maxlen=samples)

    def _pass(self, number: int) -> Iterator[Any]:
        self._seed_for("pass", number)
        if hasattr(self._dataset, "set_epoch"):
            self._dataset.set_epoch(number)
        position = 0
        for position, sample in enumerate(self._dataset, 1):
            yield sample
            self._seed_for("pass", number, position)
        if position < max(1, self.size):
            raise InputError(
                f"{self.place}: the data set ended after {position} samples; each iter() must "
                f"start it anew, and give {self.size or 'at least one'}"
            )

    def _samples(self, request: Request) -> list[Any]:
        if request.epoch != self._epoch or request.offset < self._position - len(self._recent):
            passes = [request.epoch] if self.size else itertools.count()
            self._stream = itertools.chain.from_iterable(map(self._pass, passes))
            self._epoch, self._position = request.epoch, 0
            self._recent.clear()
        end = request.offset + len(request.indices)
        self._recent.extend(itertools.islice(self._stream, max(0, end - self._position)))
        self._position = max(end, self._position)
        self._seed_for(request.epoch, request.offset)
        return [self._recent[place - self._position] for place in range(request.offset, end)]

    def _probe(self) -> list[Any]:
        self._head = list(itertools.islice(self._pass(0), 8))
        return self._head


def open_reader(
    dataset: Any, collate: Collate | None, seed: int, place: str, batch: int, needs_size: bool
) -> Reader:
    if isinstance(dataset, DataLoader):
        raise InputError(f"{place}: give the DataLoader's data set, as Troupe makes the batches")
    is_indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if hasattr(dataset, "__len__") and len(dataset) == 0:
        raise InputError(f"{place}: the data set is empty")
    if is_indexed and not isinstance(dataset, IterableDataset):
        return Indexed(dataset, collate, seed, place)
    if not hasattr(dataset, "__iter__") or hasattr(dataset, "__next__"):
        raise InputError(
            f"{place}: a {type(dataset).__name__} is no data set; give a Dataset, a list, "
            "or an IterableDataset that can be read again"
        )
    reader = Streamed(dataset, collate, seed, place)
    reader.remember(4 * batch)  # a step that is taken again, and what was read ahead of it
    if needs_size and not reader.size:
        reader.count()
    return reader
