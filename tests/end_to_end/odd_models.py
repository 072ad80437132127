"""The PyTorch twins of the models in test_node.cpp."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tests.end_to_end.cases import TEST_SAMPLES, TRAIN_SAMPLES, Case, classified
from tests.end_to_end.harness import TEST_NODE, Troupe

WIDTH = 8
MICRO_BATCH = 6


class Linears(nn.Module):
    """Square linear layers with the names in `names`."""

    names: Sequence[str] = ("first", "second", "head")

    def __init__(self) -> None:
        super().__init__()
        for name in self.names:
            self.add_module(name, nn.Linear(WIDTH, WIDTH))

    def hidden(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).tanh()).tanh()


class Plain(Linears):
    """What `throws` and `steep` are on route 0."""

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        return self.head(self.hidden(features))


class Branches(Linears):
    names = (*Linears.names, "never", "rare", "seldom")

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        features = self.hidden(features)
        return self.head(self.seldom(self.rare(features).tanh()) if route[0] == 1 else features)


class EitherOrder(Linears):
    names = (*Linears.names, "left", "right")

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        inner, outer = (self.left, self.right) if route[0] == 1 else (self.right, self.left)
        return self.head(outer(inner(self.hidden(features)).tanh()))


class Tied(Linears):
    names: Sequence[str] = ("first", "second")

    def __init__(self) -> None:
        super().__init__()
        self.tied = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        return self.tied(self.hidden((features @ self.tied.weight).tanh()))


class ThriceTied(Tied):
    names = ("first",)

    def hidden(self, features: Tensor) -> Tensor:
        return self.first((features @ self.tied.weight).tanh()).tanh()


class MixedTensors(Linears):
    names = ("fan_out", "first", "head")

    def forward(self, samples: Tensor, route: Tensor) -> Tensor:
        features = self.fan_out(samples)
        kept = self.first(features.tanh()).tanh().gather(1, samples.argsort()) * (samples > 0)
        return self.head(kept + features.detach().cos() + features * features.mean())


class ChangingShapes(Linears):
    names = (*Linears.names, "widen")

    def forward(self, samples: Tensor, route: Tensor) -> Tensor:
        features = self.widen(samples)
        copies = [self.hidden(features / (copy + 1)) for copy in range(max(int(route[0]), 1))]
        return self.head(torch.stack(copies).mean(0))


MODELS = {
    "branches": Branches,
    "either_order": EitherOrder,
    "throws": Plain,
    "steep": Plain,
    "tied": Tied,
    "thrice_tied": ThriceTied,
    "mixed_tensors": MixedTensors,
    "changing_shapes": ChangingShapes,
}


def odd_case(troupe: Troupe, kind: str, routes: Sequence[int] = (0,)) -> Case:
    """Micro-batches take `routes` in turn. A batch has four, and an epoch 14."""
    train, test = (classified(count, [WIDTH], WIDTH) for count in (TRAIN_SAMPLES, TEST_SAMPLES))
    for data in (train, test):
        micro_batches = torch.arange(len(data["input"])) // MICRO_BATCH
        data["route"] = torch.tensor(routes)[micro_batches % len(routes)]
    settings = {"model.kind": kind, "train.steps": 10, "train.micro_batch": MICRO_BATCH}
    return Case(troupe, settings, MODELS[kind](), train, test, TEST_NODE)
