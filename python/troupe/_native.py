"""The C++ runtime, whose operators are in apps/python/."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import torch

import troupe_backend
from troupe._errors import InputError
from troupe._install import RUNTIME

Tensors = dict[str, torch.Tensor]

torch.ops.load_library(RUNTIME / "lib/libtroupe.so")
troupe_backend.register()
ops = torch.ops.troupe


class Kind(IntEnum):
    """As `script::Turn::Kind`."""

    PASS, FORWARD, UPDATE, EVALUATE, SAVE, LOAD, END, COUNT, STEP = range(9)


class Turn(NamedTuple):
    """What the runtime wants of the script next."""

    kind: int
    step: int
    epoch: int
    offset: int  # in the epoch's order
    samples: int
    is_filler: int  # the worker has no micro-batch in this step, and computes on a stand-in
    seed: int
    first_layer: int
    end_layer: int
    rank: int
    workers: int
    loss: float


def serve() -> Turn:
    """Ends the last turn, and waits for the next."""
    numbers, loss = ops.serve()
    return Turn._make([*numbers, loss])


def tensors_of_turn() -> Tensors:
    return dict(zip(*ops.tensors(), strict=True))


def answer(tensors: Mapping[str, torch.Tensor]) -> None:
    ops.answer(list(tensors), list(tensors.values()))


def checked(operator: Callable[..., Any], *arguments: object) -> Any:
    """Calls an operator whose errors are the user's to mend."""
    try:
        return operator(*arguments)
    except (RuntimeError, ValueError) as error:
        raise InputError(str(error)) from None
