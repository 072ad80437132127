"""Optimizers, parameter groups and learning-rate schedules follow PyTorch's."""

import pytest

from tests.end_to_end.cases import OPTIMIZERS_WITH_OPTIONS, mlp_case, tolerance_of
from tests.end_to_end.harness import Job, Troupe


@pytest.mark.parametrize("kind", OPTIMIZERS_WITH_OPTIONS)
def test_defaults(troupe: Troupe, kind: str) -> None:
    changes = {"optimizer.kind": kind, "optimizer.lr": None}
    mlp_case(troupe).check(changes, tolerance_of(kind))


@pytest.mark.parametrize("kind", OPTIMIZERS_WITH_OPTIONS)
def test_options_and_groups(troupe: Troupe, kind: str) -> None:
    changes = OPTIMIZERS_WITH_OPTIONS[kind] | {"cluster.workers": 2}
    mlp_case(troupe).check(changes, tolerance_of(kind))


@pytest.mark.parametrize(
    "schedule",
    [
        {"schedule": "constant", "warmup_steps": 5},
        {"schedule": "linear", "warmup_steps": 3, "min_lr": 0.02},
        {"schedule": "cosine", "warmup_steps": 4, "min_lr": 0.01},
        {"schedule": "step", "step_size": 6, "gamma": 0.5},
    ],
    ids=lambda schedule: schedule["schedule"],
)
def test_schedules(troupe: Troupe, schedule: Job) -> None:
    changes = {f"optimizer.{key}": value for key, value in schedule.items()}
    if schedule["schedule"] != "linear":  # PyTorch's ends each group at a different rate
        changes["optimizer.groups"] = [{"match": "*.bias", "lr": 0.3}]
    mlp_case(troupe).check(changes)
