"""A model that was built on the `meta` device, and so has no values yet."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from troupe._errors import InputError


def _own_tensors(module: nn.Module) -> list[torch.Tensor]:
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]


class MetaTensors:
    """Gives each a place on the device. A parameter gets no memory yet, and reads as zeros."""

    def __init__(self, root: nn.Module, device: torch.device, place: str) -> None:
        self._root = root
        self._place = place
        self._owners: dict[int, tuple[str, nn.Module]] = {}
        for name, module in root.named_modules():
            for tensor in _own_tensors(module):
                if not tensor.is_meta:
                    continue
                real = torch.zeros((), dtype=tensor.dtype, device=device).expand(tensor.shape)
                is_parameter = isinstance(tensor, nn.Parameter)
                real = nn.Parameter(real, tensor.requires_grad) if is_parameter else real.clone()
                vars(real).update(vars(tensor))
                torch.utils.swap_tensors(tensor, real)  # the optimizer has it too
                self._owners[id(tensor)] = (name, module)

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._owners

    def allocate(self) -> None:
        for parameter in self._root.parameters():
            if parameter in self:
                parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)

    def draw(self, name: str, tensor: torch.Tensor, seed: int) -> torch.Tensor:
        """The value that its module gives it, which depends only on the seed and that one's name."""
        owners_name, owner = self._owners[id(tensor)]
        devices = [tensor.device] if tensor.is_cuda else []
        with self._with_memory(owner), torch.random.fork_rng(devices), torch.no_grad():
            torch.manual_seed(zlib.crc32(f"{seed} {owners_name}".encode()))
            for method in ("_reset_parameters", "reset_parameters"):
                getattr(owner, method, lambda: None)()
            for model in self._root.modules():  # of `transformers`
                if hasattr(model, "_init_weights") and owner in set(model.modules()):
                    model._init_weights(owner)
            value = tensor.data
        can_reset = hasattr(owner, "reset_parameters") or hasattr(self._root, "_init_weights")
        if value.isnan().any() or not (value.is_floating_point() or can_reset):
            raise InputError(
                f"{self._place}: {name!r} is on the meta device, and nothing gives it a value; "
                "write its module a reset_parameters(), or name a file of weights in model.init"
            )
        return value

    @contextmanager
    def _with_memory(self, module: nn.Module) -> Iterator[None]:
        earlier = [(tensor, tensor.data) for tensor in _own_tensors(module)]
        for tensor, data in earlier:
            unset = torch.nan if data.is_floating_point() else 0
            tensor.data = data.new_full(data.shape, unset) if tensor in self else data.clone()
        try:
            yield
        finally:
            for tensor, data in earlier:
                tensor.data = data
