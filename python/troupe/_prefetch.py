"""Reads a worker's coming micro-batches in other processes."""

import signal
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import _remove_worker_pids
from torch.utils.data import DataLoader

from troupe._data import Reader, Request
from troupe._native import ops

Slice = tuple[int, int, int]  # the epoch, the offset and the count


def request_for(part: Slice) -> Request:
    return Request(part[0], part[1], ops.samples_in(*part))


def _ignore_stop_signals(_number: int) -> None:
    # The job stops by itself, and may need a few more micro-batches until then.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)


class _Forecast:
    """A sampler of the slices that follow `first`, if the workers stay as they are."""

    def __init__(self) -> None:
        self.first: Slice | None = None
        self.ordered: deque[Slice] = deque()

    def __iter__(self) -> Iterator[Request]:
        part = self.first
        while part:
            self.ordered.append(part)
            yield request_for(part)
            part = tuple(ops.slice_after(*part))


class Prefetcher:
    """Make it before the worker joins. A later fork would keep a dead worker's connections open."""

    def __init__(self, reader: Reader, processes: int) -> None:
        self._reader = reader
        self._forecast = _Forecast()
        self._loader = DataLoader(
            reader,
            batch_size=None,
            sampler=self._forecast,
            collate_fn=lambda micro_batch: micro_batch,
            num_workers=processes,
            persistent_workers=True,
            multiprocessing_context="fork",
            worker_init_fn=_ignore_stop_signals,
            generator=torch.Generator(),
        )
        self._micro_batches = iter(self._loader)
        # Or PyTorch's signal handler would raise a reader's death at any line of the script.
        _remove_worker_pids(id(self._micro_batches))
        self._micro_batches._worker_pids_set = False
        self._is_open = True

    def read(self, part: Slice) -> Any:
        if self._is_open:
            try:
                return self._take(part)
            except (RuntimeError, OSError, EOFError):
                # If the data set is at fault, it raises again below.
                print("notice: a reader failed, so this worker reads for itself", file=sys.stderr)
                self.close()
        return self._reader[request_for(part)]

    def _take(self, part: Slice) -> Any:
        forecast = self._forecast
        if not forecast.ordered or forecast.ordered[0] != part:
            forecast.first = part
            forecast.ordered.clear()
            self._micro_batches = iter(self._loader)
        forecast.ordered.popleft()
        return next(self._micro_batches)

    def close(self) -> None:
        self._is_open = False
        self._micro_batches._shutdown_workers()
        for process in self._micro_batches._workers:
            process.kill()  # if it is still deep in a micro-batch that nobody needs
