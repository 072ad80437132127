"""TorchScript modules that hold tensors which are neither parameters nor buffers."""

import torch
from torch import Tensor, nn

from tests.end_to_end.cases import Case
from tests.end_to_end.harness import Troupe
from tests.library.test_torchscript import WIDTH, script_case

FORMS = ("traced", "scripted")


class Shifted(nn.Module):
    """A trace makes constants of its `shift`, and of the device on which it makes a tensor."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(WIDTH))
        self.shift = torch.linspace(-1, 1, WIDTH).to(device)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift + torch.ones([x.size(1)], device=x.device)


def constants_case(troupe: Troupe, form: str, device: str = "cpu") -> Case:
    """The module is saved on the CPU, and PyTorch's own copy of it is for `device`."""
    saved, own = (nn.Sequential(Shifted(one), nn.Linear(WIDTH, 5)) for one in ("cpu", device))
    own.load_state_dict(saved.state_dict())
    if form == "traced":
        return script_case(troupe, own, saved=torch.jit.trace(saved, torch.ones(2, WIDTH)))
    return script_case(troupe, own, saved=torch.jit.script(saved))
