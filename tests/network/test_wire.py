"""`train.wire`: gradients travel rounded, and what that leaves out is sent later."""

import os
import signal

import pytest
import torch

from tests.end_to_end import reference
from tests.end_to_end.cases import BATCH, ENDLESS, mlp_case, pipeline
from tests.end_to_end.harness import BAD_INPUT, DONE

WIDE = (12, 200, 200, 5)


@pytest.mark.parametrize(
    "layout",
    [
        {"cluster.workers": 2},
        {"cluster.workers": 3, "cluster.bucket_bytes": 256},
        pipeline("1f1b", 2, 2),
    ],
    ids=["one-leg", "two-legs", "pipelined"],
)
def test_rounding_errors_do_not_add_up(troupe, layout):
    """The weights barely move, so each step has the same gradients, and would round them alike."""
    case = mlp_case(troupe)
    case.train = {name: column[:BATCH] for name, column in case.train.items()}
    changes = layout | {"train.steps": 100, "optimizer.lr": 1e-4, "data.test": None}
    expected = case.expected(changes)
    weights = case.run(changes | {"train.wire": "int4"}).weights()
    moved = reference.largest_difference(expected.start, expected.end)
    assert 0 < reference.largest_difference(weights, expected.end) < 0.005 * moved


def test_each_format_sends_its_share_of_the_bytes(troupe):
    case, job = mlp_case(troupe, WIDE), {"cluster.workers": 2, "cluster.transport": "gloo"}
    gradient_bytes = 4 * sum(one.numel() for one in case.model.parameters())
    for wire, share in {"float32": 1, "bfloat16": 0.5, "int8": 66 / 256, "int4": 34 / 256}.items():
        sent = case.run(job | {"train.wire": wire}, wire).column("step", "wire_bytes")
        assert sum(sent[1:]) / len(sent[1:]) == pytest.approx(2 * share * gradient_bytes, rel=0.05)


def test_a_checkpoint_has_each_replicas_residual(troupe):
    case, job = mlp_case(troupe), {"cluster.workers": 3, "train.wire": "int4"}
    case.run(job | {"train.steps": 9})
    assert case.run(job).model_hash() == case.run(job, "unbroken").model_hash()
    fewer = case.run(job | {"cluster.workers": 2, "train.steps": 25})
    assert fewer.column("start", "from_step") == [0, 9, 20]


def test_a_skipped_step_leaves_no_nan_in_the_residual(troupe):
    case = mlp_case(troupe)
    case.train["input"][30] = torch.inf
    job = {"cluster.workers": 2, "train.non_finite": "skip"}
    run = case.run(job | {"train.wire": "int8"})
    assert [step["step"] for step in run.events("step") if "skipped" in step] == [2, 6, 10, 14, 18]
    expected = case.expected(job, skips=lambda batch: not batch["input"].isfinite().all())
    reference.assert_same_weights(run.weights(), expected.end, 0.01)


def test_a_lost_worker_costs_no_step(troupe):
    process, run = mlp_case(troupe).start(ENDLESS | {"cluster.workers": 3, "train.wire": "int8"})
    process.wait_for(lambda: run.last_step() > 1000, "it had learnt")
    os.kill(run.pids()[0], signal.SIGKILL)
    process.wait_for(lambda: run.column("start", "workers")[1:].count(3), "its return")
    goal = run.last_step() + 20
    process.wait_for(lambda: run.last_step() > goal, "more steps")
    troupe.command("stop").expect(DONE)
    losses = run.column("step", "loss")
    assert run.column("recovered", "from") == ["memory"]
    assert max(losses[1000:]) < losses[0] / 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"train.average": "weights"}, "weights are averaged over outer.wire"),
        ({"train.reproducible": True, "train.micro_batch": 4}, "with train.reproducible"),
        ({"cluster.partition": "optimizer"}, "with cluster.partition"),
        ({"cluster.shards": 2}, "with cluster.shards"),
        ({"train.trainer": "parameter_server"}, "is for the collective trainer"),
    ],
)
def test_what_it_does_not_go_with_is_refused(troupe, changes, cause):
    job = mlp_case(troupe).job({"cluster.workers": 2, "train.wire": "int8"} | changes)
    refusal = troupe.ctl("check", job).expect(BAD_INPUT).stderr
    assert "train.wire: " in refusal
    assert cause in refusal
