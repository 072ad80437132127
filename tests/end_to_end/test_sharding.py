"""Sharded layers and rings change where the work is done, and not its result."""

import re

import pytest

from tests.end_to_end.cases import mlp_case
from tests.end_to_end.harness import BAD_INPUT, Job, Troupe
from tests.end_to_end.reference import assert_same_weights

ALL_SHARDED = (12, 16, 10, 14, 5)
LAST_LAYER_WHOLE = (12, 16, 10, 5)


@pytest.mark.parametrize(
    ("sizes", "changes"),
    [
        (ALL_SHARDED, {"cluster.workers": 2}),
        (LAST_LAYER_WHOLE, {"cluster.workers": 2, "cluster.transport": "gloo"}),
        (LAST_LAYER_WHOLE, {"cluster.workers": 4, "train.clip_norm": 0.8, "train.micro_batch": 5}),
    ],
    ids=["shm", "gloo", "two-replicas-clipped"],
)
def test_a_sharded_mlp_equals_the_unsharded_one(
    troupe: Troupe, sizes: tuple[int, ...], changes: Job
) -> None:
    run = mlp_case(troupe, sizes).check(changes | {"cluster.shards": 2, "optimizer.momentum": 0.9})
    assert [row["shard"] for row in run.members("worker")][:2] == [0, 1]


def test_shards_draw_the_same_weights_and_dropout_masks(troupe: Troupe) -> None:
    case = mlp_case(troupe, ALL_SHARDED)
    random = {"model.init": None, "model.dropout": 0.3, "data.shuffle": True}
    whole = case.run(random, "whole")
    sharded = case.run(random | {"cluster.workers": 2, "cluster.shards": 2}, "sharded")
    assert_same_weights(sharded.weights(), whole.weights())


def test_a_layer_that_does_not_divide_among_the_shards(troupe: Troupe) -> None:
    job = mlp_case(troupe).job({"cluster.workers": 3, "cluster.shards": 3})
    refusal = troupe.ctl("check", job).expect(BAD_INPUT).stderr
    assert re.search(r"cluster\.shards: .0\.weight. has 16 .* 3 shards", refusal)


@pytest.mark.parametrize(("transport", "workers"), [("shm", 3), ("gloo", 2)])
def test_buckets_go_round_several_rings(troupe: Troupe, transport: str, workers: int) -> None:
    rings = {"cluster.rings": 4, "cluster.bucket_bytes": 1, "cluster.check_collectives": True}
    mlp_case(troupe).check(rings | {"cluster.transport": transport, "cluster.workers": workers})
