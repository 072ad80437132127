"""`cluster-ctl plan` shows what each stage holds, and when it does what."""

import re

import pytest

from tests.end_to_end.cases import DEEP_SIZES, mlp_case, pipeline
from tests.end_to_end.harness import DONE, Job, Troupe

FOUR_MICRO_BATCHES = {"train.micro_batch": 6}


def stage_rows(plan: str) -> list[tuple[int, int, float]]:
    """Each stage's parameters, micro-batches in flight and idle percentage."""
    rows = re.findall(r"^ +\d+ .* ([\d,]+) +(\d+) +([\d.]+)%", plan, re.MULTILINE)
    return [(int(size.replace(",", "")), int(held), float(idle)) for size, held, idle in rows]


def timeline_of(plan: str, stage: int) -> list[str]:
    drawn = " ".join(re.findall(rf"^stage {stage} +(.*)$", plan, re.MULTILINE))
    return re.findall(r"[FBW]\d+\w?", drawn)


@pytest.mark.parametrize(
    ("schedule", "in_flight", "idle", "passes"),
    [
        ("gpipe", (4, 4), 100 / 5, "F0 F1 F2 F3 B0 B1 B2 B3"),
        ("1f1b", (2, 1), 100 / 5, "F0 F1 B0 F2 B1 F3 B2 B3"),
        ("zero_bubble", (2, 2), 100 / 13, "F0 F1 B0 W0 F2 B1 W1 F3 B2 W2 B3 W3"),
    ],
)
def test_the_stages_and_their_timeline(
    troupe: Troupe, schedule: str, in_flight: tuple[int, int], idle: float, passes: str
) -> None:
    case = mlp_case(troupe, DEEP_SIZES)
    job = case.job(pipeline(schedule, 2) | FOUR_MICRO_BATCHES | {"cluster.net_map": [3, 5]})
    plan = troupe.ctl("plan", job).expect(DONE).stdout

    halves = (case.model[:6], case.model[6:])
    sizes = [sum(weight.numel() for weight in half.parameters()) for half in halves]
    assert stage_rows(plan) == [
        (*row, round(idle, 1)) for row in zip(sizes, in_flight, strict=True)
    ]
    assert timeline_of(plan, 0) == passes.split()
    assert sorted(timeline_of(plan, 1)) == sorted(passes.split())
    assert not troupe.run().folder.exists()


def test_two_chunks_a_stage_halve_the_bubble(troupe: Troupe) -> None:
    job = mlp_case(troupe, DEEP_SIZES).job(pipeline("interleaved", 2) | FOUR_MICRO_BATCHES)
    plan = troupe.ctl("plan", job).expect(DONE).stdout
    assert [idle for _, _, idle in stage_rows(plan)] == [round(100 / 9, 1)] * 2
    passes = [f"{kind}{number}{chunk}" for kind in "BF" for number in range(4) for chunk in "ab"]
    assert sorted(timeline_of(plan, 0)) == sorted(timeline_of(plan, 1)) == passes


def test_balancing_by_parameters_gives_a_large_layer_a_stage_of_its_own(troupe: Troupe) -> None:
    balance: Job = {"cluster.balance": "parameters"}
    job = mlp_case(troupe, (99, 10, 10, 10, 10, 5)).job(pipeline("1f1b", 2) | balance)
    plan = troupe.ctl("plan", job).expect(DONE).stdout
    assert [size for size, _, _ in stage_rows(plan)] == [1000, 3 * 110 + 55]
