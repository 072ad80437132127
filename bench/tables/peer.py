"""A parameter server on PyTorch's RPC, and its one worker.

Like Troupe's, the worker sends each key once, pulls for the next batch while it computes, and does
not wait for its pushes. Unlike Troupe's, it has its batches ready as tensors, and its server keeps
no counts and needs no hashing: a key is the number of a row in one matrix.
"""

import gc
import itertools
import multiprocessing
import os
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.distributed import rpc
from torch.nn import functional

from bench.tables import criteo
from bench.torch_ranks import PATIENCE_SECONDS, keep_freed_memory

FEATURES = criteo.DENSE + criteo.SLOTS * criteo.WIDTH
LAYERS = [(FEATURES, 1), *itertools.pairwise([FEATURES, *criteo.HIDDEN, 1])]
PUSHES_IN_FLIGHT = 8
ROWS_IN_A_REQUEST = 4096

Step = Callable[[], None]


def make_layers() -> list[torch.nn.Linear]:
    return [torch.nn.Linear(*sizes) for sizes in LAYERS]


class Server:
    """The dense parameters are one vector, so that they travel and are stepped as one."""

    def __init__(self) -> None:
        self.rows = torch.empty(criteo.KEYS + 1, criteo.WIDTH).uniform_(-0.01, 0.01)
        self.squares = torch.zeros_like(self.rows)
        parameters = torch.nn.ModuleList(make_layers()).parameters()
        self.dense = torch.nn.utils.parameters_to_vector(parameters).detach()
        self.optimizer = torch.optim.Adam([self.dense], criteo.DENSE_RATE, fused=True)


@cache
def own_server() -> Server:
    return Server()


def pull_rows(keys: torch.Tensor) -> torch.Tensor:
    return own_server().rows.index_select(0, keys)


def push_rows(keys: torch.Tensor, gradients: torch.Tensor) -> None:
    server = own_server()
    squares = server.squares.index_select(0, keys).addcmul_(gradients, gradients)
    server.squares.index_copy_(0, keys, squares)
    rows = pull_rows(keys).addcdiv_(gradients, squares.sqrt_().add_(1e-10), value=-criteo.ROW_RATE)
    server.rows.index_copy_(0, keys, rows)


def pull(keys: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return pull_rows(keys), own_server().dense


def push(keys: torch.Tensor, row_gradients: torch.Tensor, dense_gradients: torch.Tensor) -> None:
    push_rows(keys, row_gradients)
    server = own_server()
    server.dense.grad = dense_gradients
    server.optimizer.step()


class Pusher:
    def __init__(self) -> None:
        self.in_flight: deque[Any] = deque()

    def __call__(self, function: Callable[..., None], *arguments: torch.Tensor) -> None:
        self.in_flight.append(rpc.rpc_async("server", function, arguments))
        if len(self.in_flight) > PUSHES_IN_FLIGHT:
            self.in_flight.popleft().wait()


def training_step(clicks: criteo.Clicks) -> Step:
    parts = (part.split(criteo.BATCH) for part in (clicks.labels, clicks.dense, clicks.keys))
    batches = itertools.cycle(zip(*parts, strict=True))
    shapes = [one.shape for one in torch.nn.ModuleList(make_layers()).parameters()]
    sizes = [shape.numel() for shape in shapes]
    pusher = Pusher()

    seen_at = torch.empty(criteo.KEYS + 1, dtype=torch.int32)
    numbers = torch.arange(criteo.BATCH * criteo.SLOTS, dtype=torch.int32)

    def unique(keys: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Twice as fast as torch.unique, which sorts, and possible only as the keys are small."""
        standing_for = seen_at.scatter_(0, keys, numbers).index_select(0, keys)
        is_kept = standing_for == numbers
        return keys.masked_select(is_kept), is_kept.cumsum(0).sub_(1).index_select(0, standing_for)

    def request() -> tuple[Any, ...]:
        labels, dense, keys = next(batches)
        keys, places = unique(keys.flatten())
        return labels, dense, keys, places, rpc.rpc_async("server", pull, (keys,))

    requests = deque([request()])

    def step() -> None:
        requests.append(request())
        labels, dense, keys, places, answer = requests.popleft()
        rows, flat = (tensor.requires_grad_() for tensor in answer.wait())
        weights = [part.view(shape) for part, shape in zip(flat.split(sizes), shapes, strict=True)]
        deep = features = torch.cat([dense, rows.index_select(0, places).view(len(dense), -1)], 1)
        for at in range(2, len(weights) - 2, 2):
            deep = functional.linear(deep, *weights[at : at + 2]).relu_()
        logits = functional.linear(deep, *weights[-2:]) + functional.linear(features, *weights[:2])
        functional.binary_cross_entropy_with_logits(logits.flatten(), labels).backward()
        pusher(push, keys, rows.grad, flat.grad)

    return step


def random_keys() -> torch.Tensor:
    return torch.randint(criteo.KEYS, (ROWS_IN_A_REQUEST,))


def pulling_step() -> Step:
    def step() -> None:
        rpc.rpc_sync("server", pull_rows, (random_keys(),))

    return step


def pushing_step() -> Step:
    pusher, gradients = Pusher(), torch.full((ROWS_IN_A_REQUEST, criteo.WIDTH), 0.5)
    return lambda: pusher(push_rows, random_keys(), gradients)


def step_seconds(make_step: Callable[[], Step], seconds: float) -> float:
    fork = multiprocessing.get_context("fork")
    results = fork.Queue()

    def join(rank: int, store: str) -> None:
        os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        keep_freed_memory()
        warnings.filterwarnings("ignore", "You are using a Backend")  # which is its own doing
        options = rpc.TensorPipeRpcBackendOptions(num_worker_threads=1, init_method=store)
        rpc.init_rpc(("server", "worker")[rank], None, rank, 2, options)
        gc.freeze()
        if rank == 1:
            results.put(time_steps(make_step(), seconds))
        time.sleep(seconds + PATIENCE_SECONDS)

    with tempfile.TemporaryDirectory() as folder:
        ranks = [fork.Process(target=join, args=(n, f"file://{folder}/store")) for n in range(2)]
        for process in ranks:
            process.start()
        try:
            return float(results.get(timeout=seconds + PATIENCE_SECONDS))
        finally:
            for process in ranks:
                process.kill()
            for process in ranks:
                process.join()


def time_steps(step: Step, seconds: float) -> float:
    for _ in range(criteo.WARMUP_STEPS):
        step()
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        step()
        count += 1
    return elapsed / count
