"""A script's modules, as the tensors that the runtime keeps."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import nn

from troupe._errors import InputError
from troupe._layers import Layers


class TensorKind(IntEnum):
    """As `training::KeptState::Kind`."""

    PARAMETER, BUFFER, UNSAVED_BUFFER = range(3)


class ModelTensor(NamedTuple):
    name: str
    value: torch.Tensor
    kind: TensorKind
    layer: int


class Model:
    def __init__(self, given: nn.Module | Mapping[str, nn.Module], place: str) -> None:
        self._place = place
        modules = dict(given) if isinstance(given, Mapping) else {"": given}
        for module in modules.values():
            if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
                raise InputError(f"{place}: give the module itself, with no wrapper for replicas")
            if not isinstance(module, nn.Module):
                raise InputError(f"{place}: the model is a {type(module).__name__}, not a Module")
        self.root: nn.Module = modules[""] if "" in modules else nn.ModuleDict(modules)
        self.layers = list(self.root._modules) if isinstance(self.root, Layers) else [""]
        self._buffers: list[tuple[dict[str, Any], str, torch.Tensor, str]] = []

    def list_tensors(self) -> list[ModelTensor]:
        """Under `state_dict`'s names, less what `torch.compile` adds. A tied one has several."""
        if any(map(nn.parameter.is_lazy, [*self.root.parameters(), *self.root.buffers()])):
            raise InputError(f"{self._place}: the model has lazy modules; run one batch through it")
        self._watch_buffers()
        kinds = {id(one): TensorKind.BUFFER for one in self.root.buffers()}
        kinds |= {id(one): TensorKind.PARAMETER for one in self.root.parameters()}
        saved = {n: v for n, v in self.root.state_dict(keep_vars=True).items() if id(v) in kinds}
        found = [(name, value, kinds[id(value)]) for name, value in saved.items()]
        listed = set(map(id, saved.values()))
        for name, value in self.root.named_parameters():
            if id(value) not in listed:
                found.append((name, value, TensorKind.PARAMETER))
        for name, value in self.root.named_buffers():
            if id(value) not in listed:
                found.append((name, value, TensorKind.UNSAVED_BUFFER))
        tensors = []
        for name, value, kind in found:
            if value.is_complex() and kind == TensorKind.UNSAVED_BUFFER:
                value = torch.view_as_real(value)
            if value.is_complex() or value.is_quantized or value.layout != torch.strided:
                raise InputError(
                    f"{self._place}: {name!r} is complex, sparse or quantized, and cannot be "
                    "saved; store real numbers, or register a complex buffer with persistent=False"
                )
            plain_name = name.replace("_orig_mod.", "")
            tensors.append(ModelTensor(plain_name, value, kind, self._layer_of(name)))
        return sorted(tensors, key=lambda tensor: tensor.layer)

    def _layer_of(self, name: str) -> int:
        first = name.partition(".")[0]
        return self.layers.index(first) if first in self.layers else 0

    def with_extra_state(self) -> dict[str, nn.Module]:
        return {
            name.replace("_orig_mod.", ""): module
            for name, module in self.root.named_modules()
            if type(module).get_extra_state is not nn.Module.get_extra_state
        }

    def _watch_buffers(self) -> None:
        for prefix, module in self.root.named_modules():
            for name, buffer in module._buffers.items():
                if buffer is None:
                    continue
                if 0 in buffer.stride():  # expanded, and so it cannot be written
                    buffer.data = buffer.contiguous()
                is_saved = name not in module._non_persistent_buffers_set
                shown = f"{prefix}.{name}".lstrip(".") if is_saved else ""
                self._buffers.append((module._buffers, name, buffer.data, shown))

    def follow_buffers(self) -> None:
        """Takes `self.mean = 0.9 * self.mean + ...` for a write in place."""
        for buffers, name, kept, shown in self._buffers:
            now = buffers[name]
            if now is not None and now.data_ptr() == kept.data_ptr():
                continue
            if now is not None and (now.shape, now.dtype) == (kept.shape, kept.dtype):
                buffers[name] = kept.copy_(now.detach()).data
            elif shown:
                raise InputError(
                    f"{self._place}: the buffer {shown!r} has changed its shape or its type; "
                    "give it the final ones at first, or register it with persistent=False"
                )
