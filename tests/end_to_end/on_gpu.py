"""The same comparisons on a GPU. They fail where there is none. With one, workers share it.

The file's name keeps it out of a plain `pytest`; `./dev gpu-test` names it.
"""

import os
import signal

import pytest
import torch

from tests.end_to_end.cases import (
    DEEP_SIZES,
    OPTIMIZERS_WITH_OPTIONS,
    SCHEDULES,
    mlp_case,
    pipeline,
    tolerance_of,
)
from tests.end_to_end.harness import DONE, Job, Troupe
from tests.end_to_end.odd_models import odd_case
from tests.end_to_end.reference import assert_matches, assert_same_weights, largest_difference
from tests.end_to_end.resnet import resnet_case
from tests.end_to_end.same_bits import Ordeal

ONE_GPU: Job = {"cluster.device": "cuda"}


@pytest.fixture(autouse=True)
def gpu(monkeypatch: pytest.MonkeyPatch) -> None:
    assert torch.cuda.is_available(), "these tests need a GPU"
    # Both sides would otherwise round the inputs of convolutions to ten bits.
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")


def two_workers() -> Job:
    devices = ["cuda:0", f"cuda:{min(1, torch.cuda.device_count() - 1)}"]
    return {"cluster.workers": 2, "cluster.device": devices}


def test_a_gpu_is_used_without_being_asked_for(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    assert " on cuda" in troupe.launch(case.job({"cluster.device": None})).expect(DONE).stdout
    assert_matches(troupe.run(), case.expected(ONE_GPU))


@pytest.mark.parametrize("kind", OPTIMIZERS_WITH_OPTIONS)
def test_optimizers(troupe: Troupe, kind: str) -> None:
    mlp_case(troupe).check(ONE_GPU | OPTIMIZERS_WITH_OPTIONS[kind], tolerance_of(kind))


def test_two_workers_with_clipping_and_rings(troupe: Troupe) -> None:
    changes = {"train.clip_norm": 0.8, "train.micro_batch": 8, "optimizer.momentum": 0.9}
    rings = {"cluster.rings": 2, "cluster.bucket_bytes": 1}
    mlp_case(troupe).check(two_workers() | changes | rings)


def test_two_shards(troupe: Troupe) -> None:
    mlp_case(troupe).check(two_workers() | {"cluster.shards": 2})


def test_unused_parameters(troupe: Troupe) -> None:
    case = odd_case(troupe, "branches", [0] * 6 + [1])
    case.check(two_workers() | {"optimizer.momentum": 0.9, "optimizer.weight_decay": 0.1})


def test_resnet(troupe: Troupe) -> None:
    resnet_case(troupe).check(two_workers(), tolerance=1e-4)


def test_bfloat16(troupe: Troupe) -> None:
    case, changes = mlp_case(troupe), ONE_GPU | {"train.steps": 4}
    in_float32 = case.expected(changes).end
    changes["train.precision"] = "bfloat16"
    weights = case.run(changes).weights()
    assert_same_weights(weights, case.expected(changes).end, tolerance=2e-3)
    assert largest_difference(weights, in_float32) > 1e-4


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_two_stages(troupe: Troupe, schedule: str) -> None:
    changes = {"train.steps": 10, "train.micro_batch": 5, "train.clip_norm": 0.8}
    mlp_case(troupe, DEEP_SIZES).check(pipeline(schedule, 2) | two_workers() | changes)


@pytest.mark.parametrize("kind", ["tied", "mixed_tensors", "changing_shapes"])
def test_what_crosses_two_stages(troupe: Troupe, kind: str) -> None:
    odd_case(troupe, kind, [2, 0, 5, 1]).check(pipeline("1f1b", 2) | two_workers())


def test_dropout_survives_splitting_and_recomputation(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    case.settings |= {"model.dropout": 0.3, "train.micro_batch": 5}
    split = case.run(pipeline("1f1b", 2) | two_workers() | {"cluster.recompute": True}, "split")
    assert_same_weights(split.weights(), case.run(ONE_GPU, "whole").weights())


def test_a_run_resumes_on_another_layout(troupe: Troupe) -> None:
    case, changes = mlp_case(troupe), OPTIMIZERS_WITH_OPTIONS["sgd"] | {"checkpoint.every": 3}
    case.run(changes | pipeline("1f1b", 2) | two_workers() | {"train.steps": 8})
    assert_matches(case.run(changes | ONE_GPU), case.expected(changes | ONE_GPU))


def test_a_killed_worker_is_replaced_and_no_bit_changes(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, two_workers()).start()
    victim, survivor = ordeal.run.pids()
    os.kill(victim, signal.SIGKILL)
    assert survivor in ordeal.await_workers(2, without=(victim,))
    assert ordeal.run.column("recovered", "from") == ["memory"]
    ordeal.stop_and_check_bits()
