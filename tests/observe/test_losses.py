"""Several named, weighted losses."""

import pytest
import torch
from torch.nn import functional

from tests.end_to_end.cases import BATCH, mlp_case, pipeline
from tests.end_to_end.harness import BAD_INPUT
from tests.end_to_end.reference import assert_same_weights, split

LOSSES = [
    {"name": "class", "kind": "cross_entropy"},
    {"name": "teacher", "kind": "mse", "weight": 0.25, "target": "logits"},
]


def taught_case(troupe):
    case = mlp_case(troupe)
    for data in (case.train, case.test):
        data["logits"] = torch.randn(len(data["input"]), 5)
    return case


def losses_of(model, batch):
    outputs = model(batch["input"])
    return {
        "class": functional.cross_entropy(outputs, batch["target"]),
        "teacher": functional.mse_loss(outputs, batch["logits"]),
    }


@pytest.mark.parametrize("layout", [{"cluster.workers": 2}, pipeline("1f1b", 2)])
def test_their_weighted_sum_is_trained_and_each_is_reported(troupe, layout):
    case = taught_case(troupe)
    run = case.run(layout | {"train.losses": LOSSES, "train.steps": 4})

    optimizer = torch.optim.SGD(case.model.parameters(), 0.1)
    for batch, record in zip(split(case.train, BATCH), run.events("step"), strict=True):
        losses = losses_of(case.model, batch)
        whole = losses["class"] + 0.25 * losses["teacher"]
        assert record["loss"] == pytest.approx(whole.item(), rel=1e-4)
        parts = {name: loss.item() for name, loss in losses.items()}
        assert record["losses"] == pytest.approx(parts, rel=1e-4)
        optimizer.zero_grad()
        whole.backward()
        optimizer.step()
    assert_same_weights(run.weights(), case.model.state_dict())

    (evaluation,) = run.events("eval")
    for name, loss in losses_of(case.model, case.test).items():
        assert evaluation[f"{name}.loss"] == pytest.approx(loss.item(), rel=1e-4)
    right = case.model(case.test["input"]).argmax(1) == case.test["target"]
    assert evaluation["class.accuracy"] == pytest.approx(right.double().mean().item())


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ({"name": "class"}, "'class' names two losses"),
        ({"kind": "mes"}, "train.losses[1].kind"),
        ({"output": "outptu"}, "train.losses[1].output"),
        ({"target": "logit"}, "'logit'"),
    ],
)
def test_a_mistake_is_named(troupe, slip, message):
    job = taught_case(troupe).job({"train.losses": [LOSSES[0], LOSSES[1] | slip]})
    assert message in troupe.ctl("check", job).expect(BAD_INPUT).stderr
