"""A script's optimizers, stepping pieces of their parameters for a partition."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer

from troupe._encoding import decode, encode, json_from_tensor, json_to_tensor
from troupe._errors import InputError
from troupe._model import ModelTensor
from troupe._native import Tensors
from troupe._optimizers import Optimizers

State = dict[str, Any]

_SLOTS = {"ASGD": 1, "Adagrad": 1, "RMSprop": 1} | dict.fromkeys(
    ("Adadelta", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "Rprop", "SparseAdam"), 2
)


@dataclass(frozen=True)
class Form:
    """What an optimizer keeps for each parameter of one group and type."""

    slots: list[str]  # with an element for each of the parameter's
    counters: State  # single numbers, with an example of each

    def state_of(self, slots: Iterable[torch.Tensor], numbers: list[float]) -> State:
        state: State = dict(zip(self.slots, slots, strict=True))
        for (name, like), number in zip(self.counters.items(), numbers, strict=False):
            is_tensor = isinstance(like, torch.Tensor)
            state[name] = torch.full_like(like, number) if is_tensor else type(like)(number)
        return state


@dataclass(frozen=True)
class _Stepped:
    optimizer: Optimizer
    group: int
    form: Form
    key_of: Callable[[str], str]


def _step_alone(optimizer: Optimizer, group: State, states: dict[torch.Tensor, State]) -> State:
    """Steps other tensors as the optimizer would that group's. Gives its plain attributes then."""
    twin = object.__new__(type(optimizer))
    vars(twin).update({key: value for key, value in vars(optimizer).items() if key != "step"})
    twin._optimizer_step_pre_hooks = OrderedDict()
    twin.param_groups = [{**group, "params": list(states)}]
    twin.state = defaultdict(dict, states)
    if isinstance(optimizer, torch.optim.Adagrad):  # which makes its state with itself
        for tensor, state in states.items():
            if not state:
                state["step"] = torch.zeros((), device=tensor.device if group["fused"] else None)
                state["sum"] = torch.full_like(tensor, group["initial_accumulator_value"])
    twin.step()
    states.update(twin.state)
    both = {**vars(twin), **twin.param_groups[0]}
    return {key: value for key, value in both.items() if isinstance(value, int | float)}


def _find_form(optimizer: Optimizer, group: State, like: torch.Tensor) -> Form | None:
    """None unless the rows of a matrix, each stepped alone, get what the whole does."""
    group = {**group, "lr": 0.125} if "lr" in group else group
    values = torch.randn(3, 2, 128, generator=torch.Generator().manual_seed(0)).to(like.data)
    values[:, 1] *= 3
    whole, rows = values[0].clone(), [row.clone() for row in values[0]]
    states: dict[torch.Tensor, State] = {tensor: {} for tensor in (whole, *rows)}
    attributes = {**vars(optimizer), **group}
    for gradients in values[1:]:
        for tensor, gradient in zip(states, (gradients, *gradients), strict=True):
            tensor.grad = gradient.clone()
            own = {tensor: states[tensor]}
            after = _step_alone(optimizer, group, own)
            states[tensor] = own[tensor]
            if any(attributes.get(key) != value for key, value in after.items()):
                return None
    form = Form([], {})
    for name, value in states[whole].items():
        if isinstance(value, torch.Tensor) and value.numel() > 1:
            if (value.shape, value.dtype) != (whole.shape, whole.dtype):
                return None
            form.slots.append(name)
        elif isinstance(value, torch.Tensor | int | float) and value == states[rows[0]][name]:
            form.counters[name] = value
        elif value is not None:
            return None
    return form if torch.equal(whole, torch.stack(rows)) else None


def count_slots(optimizers: Optimizers) -> dict[int, int]:
    """By a parameter's id. It is an estimate: an optimizer of the script's own counts for none."""
    counts: dict[int, int] = {}
    for _, optimizer, number, parameter in optimizers.each_parameter():
        group, name = optimizer.param_groups[number], type(optimizer).__name__
        further = sum(bool(group.get(key)) for key in ("momentum", "amsgrad", "centered"))
        counts[id(parameter)] = _SLOTS.get(name, 0) + further
    return counts


class Pieces:
    """The runtime holds the slots. `counters` has a row for each of the model's tensors: whether it
    has been stepped, and then its form's counters."""

    def __init__(self, optimizers: Optimizers, tensors: list[ModelTensor], place: str) -> None:
        self._stepped: dict[int, _Stepped] = {}
        self._tensors = tensors
        indices = {id(tensor.value): index for index, tensor in reversed(list(enumerate(tensors)))}
        forms: dict[tuple[str, int, torch.dtype], Form] = {}
        for name, optimizer, number, parameter in optimizers.each_parameter():
            index, kind = indices[id(parameter)], (name, number, parameter.dtype)
            if not parameter.requires_grad:
                continue
            if index in self._stepped:
                raise InputError(
                    f"{place}: two optimizers step {tensors[index].name!r}, "
                    "which does not go with cluster.partition or cluster.parity"
                )
            if kind not in forms:
                forms[kind] = self._form_of(optimizer, number, parameter, place)
            key_of = optimizers.keys_of(name, parameter)
            self._stepped[index] = _Stepped(optimizer, number, forms[kind], key_of)
        width = max((len(form.counters) for form in forms.values()), default=0)
        self.counters = torch.zeros(len(tensors), 1 + width, dtype=torch.double, device="cpu")

    @staticmethod
    def _form_of(optimizer: Optimizer, group: int, like: torch.Tensor, place: str) -> Form:
        refusal = f"{place}: cluster.partition and cluster.parity step pieces of parameters, and "
        name = type(optimizer).__name__
        if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
            raise InputError(f"{refusal}would call the hooks of {name} for each; remove those")
        try:
            form = _find_form(optimizer, optimizer.param_groups[group], like)
        except (RuntimeError, ValueError, LookupError):  # as for a matrix's own, given a vector
            form = None
        if not form:
            raise InputError(f"{refusal}{name} is not elementwise; use one that is, like AdamW")
        return form

    def slot_keys(self, index: int) -> list[str]:
        own = self._stepped.get(index)
        return [own.key_of(slot) for slot in own.form.slots] if own else []

    def _step(self, arrays: dict[int, list[torch.Tensor]]) -> dict[int, State]:
        """Each has its weights, with their gradient, and then its slots. Gives the new states."""
        groups = defaultdict(list)
        for index in arrays.keys() & self._stepped.keys():
            groups[self._stepped[index].optimizer, self._stepped[index].group].append(index)
        after: dict[int, State] = {}
        for (optimizer, number), indices in groups.items():
            states = {}
            for index in indices:
                (weights, *slots), form = arrays[index], self._stepped[index].form
                has_stepped, *numbers = self.counters[index].tolist()
                states[weights] = form.state_of(slots, numbers) if has_stepped else {}
            _step_alone(optimizer, optimizer.param_groups[number], states)
            after |= {index: states[arrays[index][0]] for index in indices}
        return after

    def step(self, tensors: Tensors) -> None:
        arrays = {}
        for key, gradient in tensors.items():
            number, _, array = key.partition("/")
            if array == "gradient":
                count = 1 + len(self.slot_keys(int(number)))
                own = arrays[int(number)] = [tensors[f"{number}/{n}"] for n in range(count)]
                own[0].grad = gradient
        in_place = {index: own[0].data for index, own in arrays.items()}
        for index, state in self._step(arrays).items():
            if not arrays[index][0].is_set_to(in_place[index]):  # after `parameter.data = ...`
                in_place[index].copy_(arrays[index][0])
            for name, slot in zip(self._stepped[index].form.slots, arrays[index][1:], strict=True):
                if state[name] is not slot:
                    slot.copy_(state[name])

    def next_counters(self, used: torch.Tensor) -> torch.Tensor:
        """A worker may have no piece of a parameter, so stand-ins are stepped."""
        counters = self.counters.clone()
        stand_ins: dict[tuple[int, tuple[float, ...]], int] = {}
        rows = counters.tolist()
        for index in used.nonzero().flatten().tolist():
            if not (own := self._stepped.get(index)):
                continue
            first = stand_ins.setdefault((id(own.form), tuple(rows[index])), index)
            if first != index:
                counters[index] = counters[first]
                continue
            like = self._tensors[index].value
            weights, weights.grad, *slots = like.new_ones(2 + len(own.form.slots), 1)
            self._set_row(counters[index], own.form, self._step({index: [weights, *slots]})[index])
        return counters

    @staticmethod
    def _set_row(row: torch.Tensor, form: Form, state: State) -> None:
        numbers = [1.0, *(float(state[name]) for name in form.counters)]
        row[: len(numbers)] = row.new_tensor(numbers)

    def save(self, tensors: Tensors, is_own: Callable[[torch.Tensor], bool]) -> None:
        """As `Optimizers.save` would, less the slots."""
        for index, own in self._stepped.items():
            parameter = self._tensors[index].value
            has_stepped, *numbers = self.counters[index].tolist()
            if not has_stepped or not is_own(parameter):
                continue
            state = own.form.state_of([parameter.new_empty(0)] * len(own.form.slots), numbers)
            form = [
                [name, encode(value, own.key_of(name), {} if name in own.form.slots else tensors)]
                for name, value in state.items()
            ]
            tensors[own.key_of("state.json")] = json_to_tensor(form)

    def load(self, tensors: Tensors, is_own: Callable[[torch.Tensor], bool]) -> None:
        for index, own in self._stepped.items():
            stored = tensors.get(own.key_of("state.json"))
            if stored is None or not is_own(self._tensors[index].value):
                continue
            form = dict(json_from_tensor(stored))
            if all(form.get(name) is not None for name in (*own.form.slots, *own.form.counters)):
                cpu = torch.device("cpu")
                state = {name: decode(form[name], tensors, cpu) for name in own.form.counters}
                self._set_row(self.counters[index], own.form, state)
