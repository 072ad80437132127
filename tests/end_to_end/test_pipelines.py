"""A model that is cut into stages trains as it does in one process."""

import os
import re
import signal

import pytest

from tests.end_to_end.cases import BATCH, DEEP_SIZES, ENDLESS, SCHEDULES, Case, mlp_case, pipeline
from tests.end_to_end.harness import BAD_INPUT, Job, Troupe
from tests.end_to_end.reference import assert_same_weights


@pytest.fixture
def case(troupe: Troupe) -> Case:
    case = mlp_case(troupe, DEEP_SIZES)
    case.settings |= {"train.steps": 10, "optimizer.momentum": 0.9}
    return case


@pytest.mark.parametrize(("stages", "replicas"), [(2, 1), (4, 1), (2, 2)])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_every_schedule_matches_one_process(
    case: Case, schedule: str, stages: int, replicas: int
) -> None:
    """A whole batch is five micro-batches, the last of them short; an epoch's last batch is two."""
    changes = {"train.micro_batch": 5, "train.clip_norm": 0.8}
    run = case.check(pipeline(schedule, stages, replicas) | changes)
    assert sorted(row["stage"] for row in run.members("worker")) == sorted(
        [*range(stages)] * replicas
    )
    assert all(0 <= idle <= 1 for idle in run.column("step", "idle"))


@pytest.mark.parametrize(
    "changes",
    [
        pipeline("1f1b", 2) | {"cluster.transport": "gloo", "cluster.balance": "parameters"},
        pipeline("interleaved", 2) | {"cluster.transport": "gloo", "cluster.chunks": 3},
        pipeline("zero_bubble", 3) | {"train.micro_batch": BATCH, "cluster.net_map": [1, 6, 1]},
        pipeline("interleaved", 3) | {"train.micro_batch": 1},
        pipeline("1f1b", 2, 2) | {"train.micro_batch": 8},
        pipeline("1f1b", 2) | {"model.freeze": ["0.*", "2.*"], "cluster.net_map": [2, 6]},
        pipeline("zero_bubble", 2) | {"cluster.shards": 2, "cluster.workers": 4},
    ],
    ids=[
        "gloo",
        "three-chunks-gloo",
        "one-micro-batch",
        "many-micro-batches",
        "a-replica-with-no-work",
        "a-frozen-stage",
        "sharded-stages",
    ],
)
def test_other_layouts(case: Case, changes: Job) -> None:
    case.check(changes | {"train.clip_norm": 0.8})


def test_random_draws_survive_splitting_and_recomputation(case: Case) -> None:
    case.settings |= {"model.dropout": 0.2, "data.shuffle": True, "train.micro_batch": 5}
    case.settings |= {"model.init": None}
    whole = case.run({}, "whole").weights()
    for schedule, recompute in (("1f1b", False), ("interleaved", True), ("zero_bubble", True)):
        run = case.run(pipeline(schedule, 2) | {"cluster.recompute": recompute}, schedule)
        assert_same_weights(run.weights(), whole)


def test_a_killed_stage_is_named(case: Case) -> None:
    process, run = case.start(ENDLESS | {"cluster.max_restarts": 0} | pipeline("1f1b", 3))
    (victim,) = (row for row in run.members("worker") if row["stage"] == 1)
    os.kill(victim["pid"], signal.SIGKILL)
    assert re.search(rf"pid {victim['pid']} .* was lost", process.only_error())


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"cluster.workers": 3}, "cluster.workers"),
        ({"cluster.stages": 9, "cluster.workers": 9}, "cluster.stages"),
        ({"cluster.net_map": [4, 3]}, "cluster.net_map"),
        ({"cluster.net_map": [4, 2, 2]}, "cluster.net_map"),
    ],
    ids=["workers", "more-stages-than-layers", "too-few-layers", "too-many-chunks"],
)
def test_impossible_pipelines_are_refused(case: Case, changes: Job, key: str) -> None:
    process = case.troupe.ctl("check", case.job(pipeline("1f1b", 2) | changes))
    assert re.search(rf"run\.toml:\d+:\d+: {key}: ", process.expect(BAD_INPUT).stderr)
