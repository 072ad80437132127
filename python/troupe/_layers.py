"""A model that can be cut into the stages of a pipeline."""

import time
from collections.abc import Callable
from typing import Any

import torch

from troupe import _native
from troupe._data import seed_generators
from troupe._errors import InputError

Loss = Callable[[Any, Any], "torch.Tensor | tuple[torch.Tensor, int]"]


class Layers(torch.nn.Sequential):  # type: ignore[misc]
    """Modules that run in turn, between any two of which `cluster.stages` may cut.

    Each gives a tensor, or a tuple of tensors that become the next one's arguments. Train it with
    `Run.steps`.
    """

    def forward(self, *inputs: Any) -> Any:
        outputs: Any = inputs
        for layer in self:
            outputs = layer(*_as_arguments(outputs))
        return outputs


def _as_arguments(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


class Stage:
    """Runs the layers that the runtime asks for."""

    def __init__(self, layers: Layers, loss: Loss, place: str, device: torch.device) -> None:
        self._layers = list(layers)
        self._loss = loss
        self._place = place
        self._device = device

    def needs_data(self, turn: _native.Turn) -> bool:
        return turn.first_layer == 0 or turn.end_layer == len(self._layers)

    def forward(self, turn: _native.Turn, micro_batch: Any, is_reproducible: bool) -> None:
        inputs, targets = self._split(micro_batch) if self.needs_data(turn) else (None, None)
        values = inputs if turn.first_layer == 0 else tuple(_native.tensors_of_turn().values())
        for index in range(turn.first_layer, turn.end_layer):
            seed_generators(turn.seed + index, self._device)
            values = self._layers[index](*_as_arguments(values))
            if is_reproducible and index + 1 < len(self._layers):
                values = _native.ops.hide_boundary(self._tensors_in(values, index))
        if turn.end_layer < len(self._layers):
            outputs = self._tensors_in(values, turn.end_layer - 1)
            return _native.answer({f"{n:04}": tensor for n, tensor in enumerate(outputs)})
        loss, count, *_ = (*_as_arguments(self._loss(values, targets)), turn.samples)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or count < 0:
            raise InputError(f"{self._place}: the loss must give one mean, or a mean and a count")
        _native.answer({"loss": loss, "count": torch.tensor(int(count))})

    def time_layers(self, micro_batch: Any) -> list[float]:
        """The seconds of each one's forward pass, at the second try."""
        for _ in range(2):
            values, seconds = self._split(micro_batch)[0], []
            for layer in self._layers:
                start = time.perf_counter()
                values = layer(*_as_arguments(values))
                if self._device.type == "cuda":
                    torch.cuda.synchronize()
                seconds.append(time.perf_counter() - start)
        return seconds

    def _split(self, micro_batch: Any) -> tuple[Any, Any]:
        if not isinstance(micro_batch, tuple | list) or len(micro_batch) != 2:
            raise InputError(
                f"{self._place}: a micro-batch must be a pair of inputs and targets; "
                "give a collate_fn that makes one"
            )
        return micro_batch[0], micro_batch[1]

    def _tensors_in(self, values: Any, index: int) -> tuple[torch.Tensor, ...]:
        tensors = _as_arguments(values)
        if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
            raise InputError(f"{self._place}: layer {index} must give a tensor, or a tuple of them")
        return tensors
