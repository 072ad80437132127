"""A model that was built on the `meta` device, and so has no values yet."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from troupe._errors import InputError

Entry = tuple[dict[str, Any], str, torch.Tensor]  # a module's table, a key in it, and its tensor


def _entries_of(module: nn.Module) -> list[Entry]:
    tables = (module._parameters, module._buffers)
    return [(table, key, one) for table in tables for key, one in table.items() if one is not None]


def _in_place_of(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    is_parameter = isinstance(tensor, nn.Parameter)
    return nn.Parameter(values, tensor.requires_grad) if is_parameter else values


def _initialise(chain: list[nn.Module]) -> None:
    """As making the modules would have, from the innermost to the model."""
    for module in chain:
        for method in ("reset_parameters", "_reset_parameters"):
            getattr(module, method, lambda: None)()
    for place, module in enumerate(chain):  # as `transformers` does
        if model := next((m for m in chain[place:] if hasattr(m, "_init_weights")), None):
            model._init_weights(module)
    for module in chain:  # as PEFT does
        for adapter in module.lora_A if hasattr(module, "reset_lora_parameters") else ():
            module.reset_lora_parameters(adapter, True)


class MetaTensors:
    """Gives each a place on the device. A parameter gets no memory yet, and reads as zeros."""

    def __init__(self, root: nn.Module, device: torch.device, place: str) -> None:
        self._root = root
        self._place = place
        self._owners: dict[int, tuple[str, dict[str, Any], str]] = {}  # a module's name; its entry
        for name, module in root.named_modules():
            entries = [entry for entry in _entries_of(module) if entry[2].is_meta]
            if is_recurrent := bool(entries) and isinstance(module, nn.RNNBase):
                module._flat_weight_refs.clear()
            for table, key, tensor in entries:
                zeros = torch.zeros((), dtype=tensor.dtype, device=device).expand(tensor.shape)
                real = _in_place_of(tensor, zeros if table is module._parameters else zeros.clone())
                vars(real).update(vars(tensor))
                torch.utils.swap_tensors(tensor, real)  # the optimizer has it too
                self._owners[id(tensor)] = (name, table, key)
            if is_recurrent:
                module._init_flat_weights()

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._owners

    def allocate(self) -> None:
        for parameter in self._root.parameters():
            if parameter in self:
                parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """For `draw`. Modules have only meta tensors meanwhile, which initialisers may write."""
        entries = [entry for module in self._root.modules() for entry in _entries_of(module)]
        for table, key, tensor in entries if self._owners else ():
            table[key] = _in_place_of(tensor, torch.empty_like(tensor.data, device="meta"))
        try:
            yield
        finally:
            for table, key, tensor in entries:
                table[key] = tensor

    def draw(self, name: str, tensor: torch.Tensor, seed: int) -> torch.Tensor:
        """The value that its modules give it. It depends only on the seed and the tensor's name."""
        if tensor.is_floating_point():
            value = self._draw_over(torch.nan, tensor, seed)
            is_set = not (value.is_meta or value.isnan().any())
        else:
            value = self._draw_over(0, tensor, seed)
            is_set = not value.is_meta and value.equal(self._draw_over(1, tensor, seed))
        if not is_set:
            raise InputError(
                f"{self._place}: {name!r} is on the meta device, and nothing gives it a value; "
                "have its module's reset_parameters() fill it, or make it on the CPU"
            )
        return value

    def _draw_over(self, filling: float, tensor: torch.Tensor, seed: int) -> torch.Tensor:
        owner, table, key = self._owners[id(tensor)]
        path = owner.split(".") if owner else []
        chain = [self._root.get_submodule(".".join(path[:end])) for end in range(len(path), -1, -1)]
        on_meta, table[key] = (
            table[key],
            _in_place_of(tensor, tensor.new_full(tensor.shape, filling)),
        )
        with torch.random.fork_rng([tensor.device] if tensor.is_cuda else []), torch.no_grad():
            torch.manual_seed(zlib.crc32(f"{seed} {owner}.{key}".encode()))
            _initialise(chain)
        value, table[key] = table[key].data, on_meta
        return value.to(tensor.dtype)
