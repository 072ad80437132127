"""A `state_dict` as tensors and JSON. Nothing is pickled, so a checkpoint runs no code."""

import inspect
import json
from collections import Counter, deque
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from troupe._errors import InputError
from troupe._native import Tensors

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


def encode(value: Any, key: str, tensors: Tensors) -> Any:
    """Gives what JSON can hold, and puts the tensors into `tensors`, with names after `key`."""
    if type(value).__module__ == "numpy":
        return {"numpy": value.tolist(), "type": value.dtype.str, "shape": value.shape}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor):
        while key in tensors:
            key += "'"
        is_sparse, is_complex = value.is_sparse, value.is_complex()
        dense = value.detach().to_dense()
        tensors[key] = torch.view_as_real(dense) if is_complex else dense
        sparse = value.sparse_dim() if is_sparse else 0
        return {"tensor": key, "on_cpu": value.is_cpu, "complex": is_complex, "sparse": sparse}
    if isinstance(value, Mapping):
        # Functions are the script's own, and it has made them again.
        pairs = [
            [encode(name, key, tensors), encode(item, f"{key}/{name}", tensors)]
            for name, item in value.items()
            if not (inspect.isroutine(item) or isinstance(item, partial))
        ]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    for name, kind in (*_COLLECTIONS.items(), ("deque", deque)):
        if isinstance(value, kind):
            items = [encode(item, f"{key}/{n}", tensors) for n, item in enumerate(value)]
            return {name: items, "limit": getattr(value, "maxlen", None)}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, torch.dtype):
        return {"dtype": str(value).removeprefix("torch.")}
    raise InputError(
        f"{key} is a {type(value).__name__}, which cannot be saved; have state_dict give tensors, "
        "numbers, text, and lists and dictionaries of those"
    )


def decode(form: Any, tensors: Tensors, device: torch.device) -> Any:
    """The inverse of `encode`. Its tensors are copies."""
    if not isinstance(form, dict):
        return form
    kind, content = next(iter(form.items()))
    if kind == "tensor":
        value = tensors[content].to("cpu" if form["on_cpu"] else device, copy=True)
        value = torch.view_as_complex(value) if form["complex"] else value
        return value.to_sparse(form["sparse"]) if form["sparse"] else value
    if kind == "numpy":
        import numpy

        return numpy.array(content, form["type"]).reshape(form["shape"])[()]
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind == "dtype":
        return getattr(torch, content)
    if kind in ("dict", "counter"):
        pairs = {decode(k, tensors, device): decode(v, tensors, device) for k, v in content}
        return Counter(pairs) if kind == "counter" else pairs
    items = [decode(item, tensors, device) for item in content]
    return deque(items, form["limit"]) if kind == "deque" else _COLLECTIONS[kind](items)


def json_to_tensor(form: Any) -> torch.Tensor:
    return torch.frombuffer(bytearray(json.dumps(form).encode()), dtype=torch.uint8)


def json_from_tensor(tensor: torch.Tensor) -> Any:
    return json.loads(bytes(tensor.tolist()))
