"""A partition changes where state lies, and not what it comes to."""

import pytest

from tests.end_to_end.cases import (
    DEEP_SIZES,
    OPTIMIZERS_WITH_OPTIONS,
    SCHEDULES,
    mlp_case,
    pipeline,
    tolerance_of,
)
from tests.end_to_end.harness import BAD_INPUT, DONE
from tests.end_to_end.odd_models import odd_case
from tests.end_to_end.resnet import resnet_case
from tests.end_to_end.same_bits import REPRODUCIBLE
from tests.end_to_end.test_reproducible import assert_one_hash
from tests.partition.layouts import GLOO, partition

WIDE_SIZES = (12, 61, 53, 70, 5)
LAYOUTS = [
    partition("optimizer", 3),
    partition("parameters", 4) | GLOO,
    partition("parameters", parity=False) | pipeline("interleaved", 2, replicas=2),
    partition("none", parity=True) | pipeline("zero_bubble", 2, replicas=2),
]


@pytest.mark.parametrize(
    ("optimizer", "layout"),
    list(zip(OPTIMIZERS_WITH_OPTIONS, LAYOUTS, strict=True)),
    ids=list(OPTIMIZERS_WITH_OPTIONS),
)
def test_each_optimizer_does_what_pytorchs_does(troupe, optimizer, layout):
    changes = OPTIMIZERS_WITH_OPTIONS[optimizer] | {"train.micro_batch": 5, "train.clip_norm": 0.8}
    mlp_case(troupe, WIDE_SIZES).check(changes | layout, tolerance_of(optimizer))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_replicas_of_a_pipeline_with_unequal_shares(troupe, schedule):
    changes = {"train.micro_batch": 5, "cluster.recompute": schedule == "gpipe"}
    layout = partition("parameters") | pipeline(schedule, 2, replicas=2)
    mlp_case(troupe, DEEP_SIZES).check(changes | layout)


@pytest.mark.parametrize("kind", ["branches", "either_order", "thrice_tied"])
def test_replicas_that_use_other_parameters(troupe, kind, monkeypatch):
    monkeypatch.setenv("TROUPE_GPU_PATHS", "1")  # for gathers ahead of need
    changes = {"optimizer.momentum": 0.9, "optimizer.weight_decay": 0.1, "train.clip_norm": 0.1}
    stages = 2 if kind == "thrice_tied" else 1
    layout = partition("parameters") | pipeline("1f1b", stages, replicas=4 - stages)
    odd_case(troupe, kind, [0, 0, 0, 0, 1, 0, 1]).check(changes | layout)


def test_frozen_parameters_and_shards(troupe):
    changes = {"model.freeze": ["2.*"], "cluster.shards": 2, "optimizer.momentum": 0.9}
    mlp_case(troupe, DEEP_SIZES).check(changes | partition("parameters", 4))


def test_an_mlp_has_one_hash(troupe):
    large_buckets = {"cluster.partition": "optimizer"} | pipeline("interleaved", 2, replicas=2)
    job = mlp_case(troupe, WIDE_SIZES).job(REPRODUCIBLE)
    assert_one_hash(troupe, job, [*LAYOUTS, large_buckets])


def test_a_resnet_has_one_hash(troupe):
    changes = {"model.dropout": None, "train.micro_batch": 3, "train.steps": 4}
    assert_one_hash(troupe, resnet_case(troupe).job(REPRODUCIBLE | changes), LAYOUTS[1:3])


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_gpt2_has_one_hash(troupe, precision):
    text = troupe.folder / "text.txt"
    text.write_text("".join(f"{number} squared is {number * number}.\n" for number in range(60)))
    model = {"model.kind": "gpt2", "model.layers": 4, "model.heads": 2, "model.width": 24}
    data = {"data.kind": "text", "data.train": text, "model.context": 9, "sample.length": 0}
    train = {"train.steps": 6, "train.batch": 23, "train.precision": precision}
    job = REPRODUCIBLE | model | data | train | {"cluster.device": "cpu"}
    assert_one_hash(troupe, job, LAYOUTS if precision == "float32" else LAYOUTS[1:2])


def test_inference_gives_the_same_predictions(troupe):
    case = mlp_case(troupe, WIDE_SIZES)
    infer = {"train.infer": True, "train.steps": None, "train.micro_batch": 5}
    runs = case.run(infer, "whole"), case.run(infer | partition("parameters", 3), "divided")
    whole, divided = (next(run.folder.glob("predictions*")).read_text() for run in runs)
    assert whole == divided and whole.count("\n") >= 79


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cluster.partition": "weights"}, "parameters"),
        ({"train.average": "weights"}, 'cluster.partition: needs train.average = "gradients"'),
        ({"train.trainer": "hogwild"}, "cluster.partition: is for the collective trainer"),
        ({"report.fetch": ["0.weight"]}, "no parameter or gradient can be watched"),
    ],
)
def test_what_does_not_go_with_it_is_named(troupe, changes, words):
    job = mlp_case(troupe).job(partition("optimizer", 2) | changes)
    assert words in troupe.ctl("check", job).expect(BAD_INPUT).stderr


def test_parity_of_state_that_all_have_gets_a_notice(troupe):
    job = mlp_case(troupe).job({"cluster.parity": True, "cluster.workers": 2})
    assert "cluster.parity is ignored" in troupe.ctl("check", job).expect(DONE).stderr
