"""All that a script trains and keeps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from troupe._encoding import decode, encode, json_from_tensor, json_to_tensor
from troupe._errors import InputError
from troupe._gathering import OUTER, Gathering
from troupe._meta import MetaTensors
from troupe._model import Model, ModelTensor, TensorKind
from troupe._native import Tensors, ops
from troupe._optimizers import Optimizers, by_name
from troupe._pieces import Pieces

_JSON_KEY = "state/script.json"


class State:
    """The runtime saves and copies the model's tensors itself. This gives it the rest."""

    def __init__(self, model: Model, optimizers: Optimizers, keep: Any, place: str) -> None:
        self.model = model
        self.optimizers = optimizers
        self.kept = by_name(keep)
        self.place = place
        self.tensors: list[ModelTensor] = []
        self.is_staged = False  # whether this worker holds only some layers' state
        self.pieces: Pieces | None = None
        self.gathering: Gathering | None = None
        self.ends_mapped = False  # whether the model is never whole in a worker
        for one in (*self.kept.values(), *optimizers.schedulers.values()):
            if not hasattr(one, "state_dict") or not hasattr(one, "load_state_dict"):
                raise InputError(
                    f"{place}: a {type(one).__name__} has no state_dict and load_state_dict, "
                    "so it cannot be kept"
                )

    def move_to(self, device: torch.device) -> None:
        self.device = device
        self.meta = MetaTensors(self.model.root, device, self.place)
        self.optimizers.leave_meta(device)
        for module in self._modules():
            if any(tensor.is_meta for tensor in (*module.parameters(), *module.buffers())):
                raise InputError(
                    f"{self.place}: the kept {type(module).__name__} is on the meta device, where "
                    "only the model may be; make both on the CPU"
                )
            module.to(device)

    def _modules(self) -> list[torch.nn.Module]:
        return [m for m in (self.model.root, *self.kept.values()) if isinstance(m, torch.nn.Module)]

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        roots = self._modules()
        modes = {module: module.training for root in roots for module in root.modules()}
        for root in roots:
            root.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for root in roots:
                root.train(modes[root])
            for module, mode in modes.items():
                module.training = mode

    def settle(self) -> None:
        """Once the script has finished its set-up."""
        self.tensors = self.model.list_tensors()
        if not any(tensor.value.requires_grad for tensor in self.tensors):
            raise InputError(f"{self.place}: no parameter of the model requires a gradient")
        self.optimizers.name_parameters(self.first_names())

    def partition(self, *, gathers: bool, is_staged: bool) -> None:
        own = {tensor.value.data_ptr() for tensor in self.tensors if not tensor.kind}
        for one in self.kept.values():
            tensors: Tensors = {}
            encode(one.state_dict(), "state", tensors)
            if any(tensor.numel() and tensor.data_ptr() in own for tensor in tensors.values()):
                raise InputError(
                    f"{self.place}: the state_dict of the kept {type(one).__name__} has the "
                    "model's own parameters, which cluster.partition divides; leave them out of it"
                )
        self.pieces = Pieces(self.optimizers, self.tensors, self.place)
        self.gathering = Gathering(self.model.root) if gathers else None
        self.ends_mapped = gathers or is_staged

    def modules_using(self, parameter: torch.Tensor) -> set[int]:
        return self.gathering.users.get(id(parameter), {OUTER}) if self.gathering else set()

    def first_names(self) -> dict[int, str]:
        return {id(tensor.value): tensor.name for tensor in reversed(self.tensors)}

    def traits(self) -> Iterator[tuple[str, str]]:
        first_names = self.first_names()
        for name, value, kind, _ in self.tensors:
            form = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
            if kind == TensorKind.PARAMETER and not value.requires_grad:
                form += ", frozen"
            if first_names[id(value)] != name:
                form += f", tied to {first_names[id(value)]!r}"
            yield f"the {'buffer' if kind else 'parameter'} {name!r}", form
        yield from self.optimizers.traits()
        for name, one in self.kept.items():
            yield f"the kept object {name}".rstrip(), type(one).__name__

    def _own_tensors(self) -> set[int]:
        return {
            id(tensor.value)
            for tensor in self.tensors
            if not self.is_staged or ops.is_own_layer(tensor.layer)
        }

    def save(self) -> Tensors:
        own = self._own_tensors()
        tensors: Tensors = {}
        try:
            rest = self.optimizers.save(tensors, lambda parameter: id(parameter) in own)
            if self.pieces:
                self.pieces.save(tensors, lambda parameter: id(parameter) in own)
            rest["kept"] = {name: one.state_dict() for name, one in self.kept.items()}
            modules = self.model.with_extra_state().items()
            rest["extra"] = {name: module.get_extra_state() for name, module in modules}
            tensors[_JSON_KEY] = json_to_tensor(encode(rest, "state", tensors))
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from None
        return tensors

    def load(self, tensors: Tensors, *, as_new_run: bool = False) -> None:
        """A new run takes another's state, but keeps its own options and schedules."""
        if _JSON_KEY not in tensors:
            return
        own = self._own_tensors()
        rest = decode(json_from_tensor(tensors[_JSON_KEY]), tensors, self.device)
        self.optimizers.load(tensors, None if as_new_run else rest, lambda one: id(one) in own)
        if self.pieces and not as_new_run:
            self.pieces.load(tensors, lambda one: id(one) in own)
        for name, one in self.kept.items():
            if name in rest["kept"]:
                one.load_state_dict(rest["kept"][name])
        for name, module in self.model.with_extra_state().items():
            if name in rest["extra"]:
                module.set_extra_state(rest["extra"][name])
