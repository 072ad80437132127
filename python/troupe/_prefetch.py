"""Reads a worker's coming micro-batches in other processes.

Each reader has a pipe of its own, which ends when it dies. A DataLoader's processes share queues
and locks instead, and one that is killed while it writes leaves its parent waiting for ever.
"""

import itertools
import multiprocessing
import os
import signal
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.utils.data._utils import worker as loader

from troupe._data import Reader, Request
from troupe._native import ops

Slice = tuple[int, int, int]  # the epoch, the offset and the count
_AHEAD = 2  # micro-batches for each reader


def request_for(part: Slice) -> Request:
    return Request(part[0], part[1], ops.samples_in(*part))


def _serve(reader: Reader, pipe: Connection, own: int, count: int) -> None:
    """A reader's life. It answers with a micro-batch and a cause of failure, one of them None."""
    # The job stops by itself, and may need a few more micro-batches until then.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    os.register_at_fork(after_in_child=pipe.close)  # or a child would keep it open
    torch.set_num_threads(1)
    # With this, default_collate stacks straight into shared memory.
    loader._worker_info = loader.WorkerInfo(id=own, num_workers=count, seed=own, dataset=reader)
    with suppress(EOFError, OSError), ThreadPoolExecutor(1) as sender:
        while True:
            epoch, offset, indices = pipe.recv()
            try:
                micro_batch = reader[Request(epoch, offset, torch.tensor(indices))]
                answer = ForkingPickler.dumps((micro_batch, None))
            except BaseException as error:
                answer = ForkingPickler.dumps((None, f"{type(error).__name__}: {error}"))
            sender.submit(pipe.send_bytes, answer)


class Prefetcher:
    """Make it before the worker joins. A later fork would keep a dead worker's connections open."""

    def __init__(self, reader: Reader, processes: int) -> None:
        self._reader = reader
        self._pipes: list[Connection] = []
        self._processes: list[BaseProcess] = []
        self._ordered: deque[tuple[Slice, Connection]] = deque()
        try:
            for own in range(processes):
                self._start(own, processes)
        except BaseException:
            self.close()
            raise
        self._next_pipes = itertools.cycle(self._pipes)

    def _start(self, own: int, count: int) -> None:
        context = multiprocessing.get_context("fork")
        pipe, readers_end = context.Pipe()
        os.register_at_fork(after_in_child=pipe.close)  # so it ends with this process
        self._pipes.append(pipe)
        with readers_end:
            arguments = (self._reader, readers_end, own, count)
            process = context.Process(target=_serve, args=arguments, daemon=True)
            process.start()
        self._processes.append(process)

    def read(self, part: Slice) -> Any:
        if self._processes:
            try:
                micro_batch, cause = self._take(part)
            except Exception as error:
                cause = f"no answer came: {error!r}"
            if not cause:
                return micro_batch
            # If the data set is at fault, it raises again below.
            notice = f"notice: a reader failed, so this worker reads for itself ({cause})"
            print(notice, file=sys.stderr)
            self.close()
        return self._reader[request_for(part)]

    def _take(self, part: Slice) -> Any:
        ordered = self._ordered
        while ordered and ordered[0][0] != part:  # a step is taken again, or the workers changed
            _, cause = ordered.popleft()[1].recv()
            if cause:  # which may have left a stream at the wrong place
                return None, cause
        if not ordered:
            self._order(part)
        while len(ordered) <= _AHEAD * len(self._pipes):
            self._order(tuple(ops.slice_after(*ordered[-1][0])))
        return ordered.popleft()[1].recv()

    def _order(self, part: Slice) -> None:
        pipe = next(self._next_pipes)
        epoch, offset, indices = request_for(part)
        pipe.send((epoch, offset, indices.tolist()))
        self._ordered.append((part, pipe))

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        while self._processes:
            process = self._processes.pop()
            process.join(1)
            process.kill()  # if it is still deep in a micro-batch that nobody needs
