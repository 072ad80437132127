"""What may cross from stage to stage, and what stages may share."""

import re

import pytest

from tests.end_to_end.cases import pipeline
from tests.end_to_end.harness import TEST_NODE, Job, Troupe
from tests.end_to_end.odd_models import odd_case
from tests.end_to_end.resnet import resnet_case

CLIPPED = {"train.clip_norm": 0.2, "optimizer.momentum": 0.9, "optimizer.weight_decay": 0.01}
RECOMPUTE = {"cluster.recompute": True}


def name_of(layout: Job) -> str:
    return "-".join(str(value) for value in layout.values() if value is not None)


@pytest.mark.parametrize(
    "layout",
    [pipeline("1f1b", 4), pipeline("zero_bubble", 2, 2), pipeline("interleaved", 2)],
    ids=name_of,
)
def test_tied_weights(troupe: Troupe, layout: Job) -> None:
    odd_case(troupe, "tied").check(CLIPPED | layout)


@pytest.mark.parametrize(
    "layout",
    [
        pipeline("1f1b", 4),
        pipeline("zero_bubble", 4) | {"cluster.transport": "gloo"},
        pipeline("interleaved", 2) | RECOMPUTE,
    ],
    ids=name_of,
)
def test_integer_boolean_constant_and_unused_tensors(troupe: Troupe, layout: Job) -> None:
    odd_case(troupe, "mixed_tensors").check(CLIPPED | layout)


@pytest.mark.parametrize(
    "layout",
    [pipeline("1f1b", 4), pipeline("interleaved", 2) | {"cluster.transport": "gloo"}],
    ids=name_of,
)
def test_shapes_that_change_on_every_micro_batch(troupe: Troupe, layout: Job) -> None:
    routes = [2, 0, 5, 1, 300, 2, 7, 0, 3, 11, 4]
    odd_case(troupe, "changing_shapes", routes).check(CLIPPED | layout)


def test_parameters_that_some_micro_batches_or_none_use(troupe: Troupe) -> None:
    case = odd_case(troupe, "branches", [0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0])
    case.check(CLIPPED | pipeline("zero_bubble", 2, 2) | {"cluster.bucket_bytes": 1})


@pytest.mark.parametrize(
    "layout", [pipeline("1f1b", 2, 2), pipeline("interleaved", 2) | RECOMPUTE], ids=name_of
)
def test_batch_norm_statistics_follow_the_first_micro_batch(troupe: Troupe, layout: Job) -> None:
    resnet_case(troupe).check(layout, tolerance=1e-4)


def test_a_layer_that_throws_on_a_middle_stage(troupe: Troupe) -> None:
    job = odd_case(troupe, "throws", [0] * 6 + [1]).job(pipeline("1f1b", 4))
    error = troupe.launch(job, node=TEST_NODE).only_error()
    (culprit,) = (row for row in troupe.run().members("worker") if row["stage"] == 2)
    assert re.search(rf"pid {culprit['pid']} .*this layer cannot take route 1", error)
