"""Which of a script's modules gather their weights as they run, for `partition = "parameters"`."""

from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from troupe._native import ops

OUTER = -1  # as `training::outer_layer`
_NEVER_CALLED = nn.ModuleList | nn.ModuleDict | nn.ParameterList | nn.ParameterDict


def _bytes_of(module: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in module.parameters())


class Gathering:
    """The elements of each `ModuleList` and `Sequential` do, and within a large one its own.

    All other parameters are whole from the start of a pass to its end.
    """

    def __init__(self, root: nn.Module) -> None:
        self.users: dict[int, set[int]] = defaultdict(set)  # modules' numbers, by a parameter's id
        self._numbers: dict[nn.Module, int] = {}
        self._large_bytes = _bytes_of(root) / 4
        self._hooks: list[Any] = []
        self._visit(root, OUTER, is_divided=True)

    def _visit(self, module: nn.Module, number: int, is_divided: bool) -> None:
        for parameter in module.parameters(recurse=False):
            self.users[id(parameter)].add(number)
        is_list = is_divided and isinstance(module, nn.ModuleList | nn.Sequential)
        for child in module.children():
            takes_hooks = not isinstance(child, _NEVER_CALLED | torch.jit.ScriptModule)
            if is_list and takes_hooks and (size := _bytes_of(child)):
                own = self._numbers.setdefault(child, len(self._numbers))
                self._visit(child, own, is_divided=size > self._large_bytes)
            else:
                self._visit(child, number, is_divided)

    def hook(self) -> None:
        torch.compiler.reset()  # a graph that was compiled before would call no hook
        for module, number in self._numbers.items():
            enter, leave = (torch.compiler.disable(partial(f, number)) for f in (_enter, _leave))
            self._hooks.append(module.register_forward_pre_hook(enter, prepend=True))
            self._hooks.append(module.register_forward_hook(leave, always_call=True))

    def release(self) -> None:
        for hook in self._hooks:
            hook.remove()


def _enter(number: int, *_: object) -> None:
    ops.enter_module(number)


def _leave(number: int, _module: nn.Module, _inputs: object, outputs: Any) -> Any:
    leaves, structure = tree_flatten(outputs)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    tensors = dict(zip(places, ops.leave_module(number, [leaves[p] for p in places]), strict=True))
    if all(leaves[place] is tensor for place, tensor in tensors.items()):
        return None
    return tree_unflatten([tensors.get(p, leaf) for p, leaf in enumerate(leaves)], structure)
