"""Modules that PyTorch trains as they are, and those whose state Troupe cannot keep."""

import copy

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional

from tests.end_to_end.cases import classified
from tests.end_to_end.harness import BAD_INPUT, DONE, Job, Process, Tensors, Troupe
from tests.end_to_end.reference import assert_same_weights

BATCH, RATE = 6, 0.1


def launch(troupe: Troupe, model: nn.Module, data: Tensors, changes: Job | None = None) -> Process:
    torch.jit.script(model).save(troupe.folder / "model.pt")
    job = {"model.kind": "torchscript", "model.path": "model.pt", "data.kind": "tensors"}
    job |= {"data.train": troupe.save("train", data), "data.shuffle": False, "train.epochs": 1}
    job |= {"train.batch": BATCH, "optimizer.lr": RATE, "cluster.threads": 1}
    return troupe.launch(job | {"cluster.device": "cpu"} | (changes or {}), "--overwrite")


def check(troupe: Troupe, model: nn.Module, data: Tensors, changes=None, loss_of=None) -> str:
    """Compares one epoch with PyTorch's, and gives the notices."""
    process, model = launch(troupe, model, data, changes), copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for x, y in zip(*(values.split(BATCH) for values in data.values()), strict=True):
        optimizer.zero_grad()
        (loss_of(model, x, y) if loss_of else functional.cross_entropy(model(x), y)).backward()
        optimizer.step()
    process.expect(DONE)
    assert_same_weights(troupe.run().weights(), model.state_dict())
    return process.stderr


@pytest.mark.parametrize("sides", [(4, 5), (4, 3)], ids=["other-width", "as-wide-as-classes"])
def test_segmentation_has_its_classes_on_axis_1(troupe: Troupe, sides) -> None:
    data = {"input": torch.randn(12, 2, *sides), "target": torch.randint(3, (12, *sides))}
    assert check(troupe, nn.Conv2d(2, 3, 1), data) == ""


def test_scores_that_fit_both_axes_get_a_notice(troupe: Troupe) -> None:
    model, data = (
        nn.Conv1d(2, 4, 1),
        {"input": torch.randn(12, 2, 4), "target": torch.randint(4, (12, 4))},
    )
    assert check(troupe, model, data, {"train.class_axis": 1}) == ""
    said = check(troupe, model, data, loss_of=lambda m, x, y: functional.cross_entropy(m(x).mT, y))
    assert "set train.class_axis" in said


class Squeezing(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias).squeeze().log_softmax(1)


class FixedBatch(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x.view(6, 3), self.weight, self.bias)


class Inverting(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return x @ torch.linalg.inv(self.weight) + self.bias


@pytest.mark.parametrize("kind", [Squeezing, FixedBatch, Inverting])
def test_the_trial_refuses_nothing_that_trains(troupe: Troupe, kind: type[nn.Linear]) -> None:
    model = kind(3, 3)
    nn.init.orthogonal_(model.weight)
    assert check(troupe, model, classified(12, [3], 3), {"report.fetch": ["output"]}) == ""


def test_a_short_batch_is_cut_evenly(troupe: Troupe) -> None:
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    launch(troupe, model, classified(10, [3], 3), {"cluster.workers": 2}).expect(DONE)
    assert troupe.run().column("step", "samples") == [6, 4]


class WithLoss(nn.Linear):
    def forward(self, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        logits = functional.linear(input, self.weight, self.bias)
        return functional.cross_entropy(logits, target), logits


class OnlyLoss(nn.Linear):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(functional.linear(input, self.weight, self.bias), target)


def test_a_module_that_gives_its_loss(troupe: Troupe) -> None:
    data = classified(12, [3], 4)
    said = check(troupe, WithLoss(3, 4), data, loss_of=lambda model, x, y: model(x, y)[0])
    assert "the model's own loss is not used" in said
    assert "and not a loss" in launch(troupe, OnlyLoss(3, 4), data).expect(BAD_INPUT).stderr


def test_a_module_of_keys_alone(troupe: Troupe) -> None:
    data = {"keys": torch.randint(9, (12,)), "target": torch.randint(4, (12,))}
    assert check(troupe, nn.Embedding(9, 4), data) == ""


class Restless(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inner, self.calls, self.last = nn.Linear(3, 3), 0, torch.zeros(1)
        self.register_buffer("seen", torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        self.seen += 1
        self.last = x
        if self.training:
            self.inner.weight.data[0].clamp_(-1, 1)
        return self.inner(x) * self.calls


def test_state_outside_buffers_is_named(troupe: Troupe) -> None:
    said = launch(troupe, Restless(), classified(6, [3], 3)).expect(DONE).stderr
    assert "forward writes 'calls', 'inner.weight'. Only buffers" in said


def test_a_float8_buffer_is_saved(troupe: Troupe) -> None:
    model, data = nn.Linear(3, 3), classified(12, [3], 3)
    model.register_buffer("scales", torch.tensor([0.5, 3]).to(torch.float8_e4m3fn))
    launch(troupe, model, data, {"cluster.workers": 2}).expect(DONE)
    assert troupe.run().weights()["scales"].float().tolist() == [0.5, 3]


@pytest.mark.parametrize("layout", [{"cluster.workers": 2}, {"train.trainer": "hogwild"}], ids=str)
def test_a_huge_gradient_is_clipped(troupe: Troupe, layout: Job) -> None:
    model, data = nn.Linear(3, 3), classified(BATCH, [3], 3)
    data["input"] *= 1e21
    launch(troupe, model, data, layout | {"train.clip_norm": 1}).expect(DONE)
    functional.cross_entropy(model.double()(data["input"].double()), data["target"]).backward()
    norm = model.weight.grad.norm().item()
    assert troupe.run().column("step", "gradient_norm") == pytest.approx([norm], rel=1e-4)
    moved = model.weight - RATE * model.weight.grad / norm
    torch.testing.assert_close(troupe.run().weights()["weight"], moved.float())
