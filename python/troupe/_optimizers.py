"""A script's optimizers and schedulers: their steps, and their state."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from troupe._encoding import decode, encode, json_from_tensor, json_to_tensor
from troupe._errors import InputError, callers_line
from troupe._native import Tensors

# These choose kernels, and so may differ from one start or host to the next.
_KERNEL_OPTIONS = ("fused", "foreach", "capturable")
_NOT_OPTIONS = ("params", "param_names", *_KERNEL_OPTIONS)


def by_name(given: Any) -> dict[str, Any]:
    """One thing, a list of them or a dictionary of them."""
    if isinstance(given, Mapping):
        return {str(name): one for name, one in given.items()}
    if isinstance(given, list | tuple):
        return {str(number): one for number, one in enumerate(given)}
    return {} if given is None else {"": given}


def _parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class Optimizers:
    def __init__(self, optimizers: Any, schedulers: Any, place: str) -> None:
        self._all: dict[str, Optimizer] = by_name(optimizers)
        self.schedulers = by_name(schedulers)
        self._place = place
        if not self._all or not all(isinstance(one, Optimizer) for one in self._all.values()):
            raise InputError(f"{place}: the optimizer must be a torch.optim.Optimizer")
        if any(isinstance(one, torch.optim.LBFGS) for one in self._all.values()):
            raise InputError(f"{place}: LBFGS needs a closure, and a step has only one loss")
        self._names: dict[int, str] = {}
        self._is_stepping = False
        self._steps_pieces = False
        self._guards: list[Any] = []
        self._scheduler_steps: list[Any] = []

    def name_parameters(self, names_by_id: dict[int, str]) -> None:
        self._names = names_by_id
        for optimizer in self._all.values():
            for parameter in _parameters_of(optimizer):
                if id(parameter) not in self._names:
                    raise InputError(
                        f"{self._place}: the optimizer has a parameter of shape "
                        f"{list(parameter.shape)} that the model has not; give all modules, as in "
                        "Run({'net': net, 'loss': loss}, ...)"
                    )

    def each_parameter(self) -> Iterator[tuple[str, Optimizer, int, torch.Tensor]]:
        """With its optimizer's name, that itself, and the number of its group."""
        for name, optimizer in self._all.items():
            for number, group in enumerate(optimizer.param_groups):
                for parameter in group["params"]:
                    yield name, optimizer, number, parameter

    def leave_meta(self, device: torch.device) -> None:
        """Adagrad makes its sums with itself, and so where the parameters were."""
        for _, optimizer, number, parameter in self.each_parameter():
            state = optimizer.state.get(parameter, {})
            if "sum" in state and state["sum"].is_meta:
                first = optimizer.param_groups[number]["initial_accumulator_value"]
                total = torch.full((), first, dtype=parameter.dtype, device=device)
                state.update(step=torch.zeros(()), sum=total.expand(parameter.shape))

    def hand_over_state(self) -> None:
        """From here on the runtime has it, and has its pieces stepped."""
        self._steps_pieces = True
        for optimizer in self._all.values():
            optimizer.state.clear()
            optimizer._opt_called = True  # or a scheduler would warn

    def are_stock(self) -> bool:
        return all(
            type(one).__module__.startswith("torch.optim.")
            and not (one._optimizer_step_pre_hooks or one._optimizer_step_post_hooks)
            for one in self._all.values()
        )

    def traits(self) -> Iterator[tuple[str, str]]:
        """What a checkpoint would bring back, whatever the script now says."""

        def options_in(values: Mapping[str, Any], whose: str) -> Iterator[tuple[str, str]]:
            for key, value in values.items():
                is_plain = isinstance(value, int | float | str | tuple | list | dict)
                if is_plain and key not in _NOT_OPTIONS and not key.startswith("_"):
                    yield f"{key} of {whose}", json.dumps(value, default=lambda _: "...")

        for name, optimizer in self._all.items():
            whose = f"the optimizer {name}".rstrip()
            yield whose, type(optimizer).__name__
            for number, group in enumerate(optimizer.param_groups):
                yield f"the size of group {number} of {whose}", str(len(group["params"]))
                yield from options_in(group, f"group {number} of {whose}")
        for name, scheduler in self.schedulers.items():
            whose = f"the scheduler {name}".rstrip()
            yield whose, type(scheduler).__name__
            yield from options_in(scheduler.state_dict(), whose)

    def guard(self) -> None:
        """From here on, a step that the script takes itself is a mistake."""

        def refuse(*_: object) -> None:
            if not self._is_stepping:
                place = callers_line(outside="torch")
                raise InputError(f"{place}: remove optimizer.step(), as run.step calls it")

        self._guards = [one.register_step_pre_hook(refuse) for one in self._all.values()]
        self._note_scheduler_steps()

    def release(self) -> None:
        for handle in self._guards:
            handle.remove()

    def _note_scheduler_steps(self) -> list[Any]:
        steps = [getattr(one, "last_epoch", None) for one in self.schedulers.values()]
        earlier, self._scheduler_steps = self._scheduler_steps, steps
        return earlier

    def trained_by(self, name: str | None) -> list[torch.Tensor]:
        """Empty, if all optimizers are to step."""
        if name is None:
            return []
        if name not in self._all:
            known = ", ".join(map(repr, filter(None, self._all))) or "one, with no name"
            raise InputError(f"{callers_line()}: there is no optimizer {name!r}; Run has {known}")
        return [one for one in _parameters_of(self._all[name]) if one.requires_grad]

    def step(self, name: str | None, loss: float) -> float:
        """Steps that one or all, and their schedulers. Gives the learning rate that it used."""
        if self.schedulers and self._note_scheduler_steps() != self._scheduler_steps:
            raise InputError(
                f"{self._place}: the script steps the scheduler, and so does run.step; remove "
                "scheduler.step(), or give the scheduler to keep= instead"
            )
        chosen = list(self._all.values()) if name is None else [self._all[name]]
        rate = chosen[0].param_groups[0].get("lr") or 0
        self._is_stepping = True
        for optimizer in [] if self._steps_pieces else chosen:
            if isinstance(optimizer, torch.optim.SparseAdam):
                for one in _parameters_of(optimizer):
                    one.grad = None if one.grad is None else one.grad.to_sparse(1)
            optimizer.step()
        self._is_stepping = False
        rate = float(rate)
        for scheduler in self.schedulers.values():
            own = getattr(scheduler, "optimizer", None)
            if own in chosen or own not in self._all.values():
                scheduler.step(*[loss] * isinstance(scheduler, ReduceLROnPlateau))
        self._note_scheduler_steps()
        return rate

    # Each parameter's state is stored apart, so that any stage of any pipeline finds its own.

    def _key(self, optimizer: str, slot: object, parameter: torch.Tensor) -> str:
        return f"optimizer/{optimizer}{'.' * bool(optimizer)}{slot}/{self._names[id(parameter)]}"

    def keys_of(self, optimizer: str, parameter: torch.Tensor) -> Callable[[str], str]:
        """By slot."""
        return lambda slot: self._key(optimizer, slot, parameter)

    def save(self, tensors: Tensors, is_own: Callable[[torch.Tensor], bool]) -> dict[str, Any]:
        """Adds the parameters' states to `tensors`, and gives the rest."""
        rest = {}
        for name, optimizer in self._all.items():
            rest[name] = dict(optimizer.state_dict())
            states = rest[name]["state"] = dict(rest[name]["state"])
            for index, parameter in enumerate(_parameters_of(optimizer)):
                state = states.pop(index, None)
                if state is None or not is_own(parameter):
                    continue
                form = [
                    [slot, encode(value, self._key(name, slot, parameter), tensors)]
                    for slot, value in state.items()
                ]
                tensors[self._key(name, "state.json", parameter)] = json_to_tensor(form)
        schedulers = {name: one.state_dict() for name, one in self.schedulers.items()}
        return {"optimizers": rest, "schedulers": schedulers}

    def load(
        self,
        tensors: Tensors,
        rest: dict[str, Any] | None,
        is_own: Callable[[torch.Tensor], bool],
    ) -> None:
        """With no `rest`, options and schedulers stay as they are."""
        for name, optimizer in self._all.items():
            whole = rest["optimizers"][name] if rest else optimizer.state_dict()
            groups = optimizer.param_groups
            for stored, own in zip(whole["param_groups"], groups, strict=True):
                stored.update({key: own[key] for key in _KERNEL_OPTIONS if key in own})
            states = {}
            for index, parameter in enumerate(_parameters_of(optimizer)):
                form = tensors.get(self._key(name, "state.json", parameter))
                if form is not None and is_own(parameter) and not self._steps_pieces:
                    states[index] = {
                        slot: _laid_out_like(parameter, decode(value, tensors, parameter.device))
                        for slot, value in json_from_tensor(form)
                    }
            optimizer.load_state_dict({**whole, "state": {**whole["state"], **states}})
            # That makes new groups, and the script or a scheduler may hold the old ones.
            for own, loaded in zip(groups, optimizer.param_groups, strict=True):
                for key, value in loaded.items():
                    is_tensor = isinstance(own.get(key), torch.Tensor)
                    own[key] = own[key].copy_(value) if is_tensor else value
            optimizer.param_groups = groups
            # It also casts all tensors to the parameter's type, and turns text into lists.
            for index, parameter in enumerate(_parameters_of(optimizer)):
                for slot, value in states.get(index, {}).items():
                    if slot != "step" or not isinstance(value, torch.Tensor):
                        optimizer.state[parameter][slot] = value
        for name, scheduler in self.schedulers.items() if rest else ():
            scheduler.load_state_dict(rest["schedulers"][name])  # type: ignore[index]
        self._note_scheduler_steps()


def _laid_out_like(parameter: torch.Tensor, value: Any) -> Any:
    """Fused kernels take it that a parameter and its state have the same strides."""
    if not isinstance(value, torch.Tensor) or value.is_sparse or value.shape != parameter.shape:
        return value
    if parameter.is_contiguous():
        return value.to(parameter.device) if value.dim() else value
    return torch.empty_like(parameter, dtype=value.dtype).copy_(value)
