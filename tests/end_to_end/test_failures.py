"""A job that cannot go on ends, names the first cause once, and leaves nothing behind."""

import os
import re
import resource
import signal
from pathlib import Path

import pytest
import torch

from tests.end_to_end.cases import BATCH, ENDLESS, mlp_case
from tests.end_to_end.harness import DONE, FAILED, TEST_NODE, Job, Troupe, wait_until
from tests.end_to_end.odd_models import odd_case
from tests.end_to_end.reference import assert_matches
from tests.end_to_end.resnet import resnet_case

TWO_WORKERS = {"cluster.workers": 2}
NO_RESTARTS = {"cluster.max_restarts": 0}


def shared_mappings(pid: int) -> set[str]:
    """The files that a process maps so that others see its writes."""
    rows = (line.split(maxsplit=5) for line in Path(f"/proc/{pid}/maps").read_text().splitlines())
    return {row[5] for row in rows if row[1] == "rw-s"}


def test_a_non_finite_loss_fails_the_job_before_the_update(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    case.train["input"][3 * BATCH - 1] = torch.nan
    error = troupe.launch(case.job(TWO_WORKERS)).only_error()
    assert "step 3 has a non-finite loss" in error
    assert troupe.run().column("step", "step") == [1, 2]
    assert troupe.run().events()[-1]["event"] == "failed"
    assert not troupe.run().model_file.exists()


def test_a_non_finite_gradient_with_a_finite_loss(troupe: Troupe) -> None:
    job = odd_case(troupe, "steep", [0] * 7 + [1]).job(TWO_WORKERS)
    assert "step 2 has a non-finite gradient" in troupe.launch(job, node=TEST_NODE).only_error()


def test_a_skipped_step_leaves_no_trace_in_weights_momentum_or_buffers(troupe: Troupe) -> None:
    case = resnet_case(troupe)
    case.train["input"][0] = torch.inf
    changes = TWO_WORKERS | {
        "train.non_finite": "skip",
        "optimizer.momentum": 0.9,
        "train.steps": 4,
    }
    run = case.run(changes)
    expected = case.expected(changes, skips=lambda batch: batch["input"].isinf().any())
    assert_matches(run, expected, tolerance=1e-4)
    assert [step.get("skipped") for step in run.events("step")] == ["non_finite", None] * 2


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_losses_are_reported_as_such(troupe: Troupe, value: float) -> None:
    """CAF's own packing of doubles turns NaN into a number, and never returns from infinity."""
    case = mlp_case(troupe, (12, 1))
    for data in (case.train, case.test):
        data["target"] = data["target"].float()
        data["target"][0] = value
    run = case.run({"train.loss": "mse", "train.non_finite": "skip", "train.steps": 2})
    assert [loss is None for loss in run.column("step", "loss")] == [True, False]
    assert run.column("eval", "loss") == [None]


def test_weights_that_the_last_step_ruins_are_not_published(troupe: Troupe) -> None:
    job = mlp_case(troupe).job({"train.steps": 1, "optimizer.lr": 1e300, "data.test": None})
    assert re.search("NaN|non-finite", troupe.launch(job).only_error())
    assert not troupe.run().model_file.exists()


@pytest.mark.parametrize("transport", ["shm", "gloo"])
def test_a_layer_that_throws_on_one_rank(troupe: Troupe, transport: str) -> None:
    case = odd_case(troupe, "throws", [0] * 7 + [1])
    job = case.job({"cluster.workers": 3, "cluster.transport": transport})
    error = troupe.launch(job, node=TEST_NODE).only_error()
    assert re.search(r"worker 2 \(pid \d+.*this layer cannot take route 1", error)


@pytest.mark.parametrize(
    ("fate", "changes", "cause"),
    [
        (signal.SIGKILL, {"cluster.transport": "shm"}, "connection closed"),
        (signal.SIGKILL, {"cluster.transport": "gloo"}, "connection closed"),
        (signal.SIGSTOP, {"cluster.lease": 3}, "silent for 3 s"),
    ],
    ids=["killed-shm", "killed-gloo", "frozen"],
)
def test_with_no_restarts_a_lost_worker_is_named(
    troupe: Troupe, fate: signal.Signals, changes: Job, cause: str
) -> None:
    process, run = mlp_case(troupe).start(ENDLESS | TWO_WORKERS | NO_RESTARTS | changes)
    victim = run.members("worker")[1]["pid"]
    os.kill(victim, fate)

    assert re.search(rf"worker 1 \(pid {victim} .* was lost: .*{cause}", process.only_error())
    assert [(lost["rank"], lost["pid"]) for lost in run.events("member_lost")] == [(1, victim)]


def test_with_no_restarts_a_killed_scheduler_is_named(troupe: Troupe) -> None:
    process, run = mlp_case(troupe).start(ENDLESS | TWO_WORKERS | NO_RESTARTS)
    victim = run.members("scheduler")[0]["pid"]
    os.kill(victim, signal.SIGKILL)
    assert f"the scheduler (pid {victim}) was killed by SIGKILL" in process.only_error()


def test_a_job_survives_being_paused_for_longer_than_the_lease(troupe: Troupe) -> None:
    """As with Ctrl-Z. The pause lasts until a second job, frozen later, has lost its worker."""
    case, changes = mlp_case(troupe), ENDLESS | NO_RESTARTS | {"cluster.lease": 3}
    process, run = case.start(changes | TWO_WORKERS)
    os.killpg(process.pid, signal.SIGSTOP)
    timer, timer_run = case.start(changes, "timer")
    os.kill(timer_run.members("worker")[0]["pid"], signal.SIGSTOP)
    timer.expect(FAILED)

    steps = len(run.events("step"))
    os.killpg(process.pid, signal.SIGCONT)
    process.wait_for(lambda: len(run.events("step")) > steps + 2000, "it had gone on for a while")


def test_sigkill_leaves_no_process_and_no_segment(troupe: Troupe) -> None:
    process, run = mlp_case(troupe).start(ENDLESS | TWO_WORKERS | {"cluster.transport": "shm"})
    assert {row["pid"] for row in run.cluster()["members"]} < set(process.family())
    segments = set.union(*(shared_mappings(row["pid"]) for row in run.members("worker")))
    assert segments

    os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not process.family(), "its children to die with it")
    assert [path for path in segments if Path(path).exists()] == []


def test_without_room_for_shared_memory_tcp_takes_over(troupe: Troupe) -> None:
    def limit_file_size() -> None:  # which counts against a segment as a full /dev/shm would
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 10, 64 << 10))

    case = mlp_case(troupe)
    process = troupe.launch(case.job(TWO_WORKERS), preexec_fn=limit_file_size).expect(DONE)
    assert process.stderr.count("using TCP instead") == 1, process.stderr
    assert_matches(troupe.run(), case.expected(TWO_WORKERS))

    insistent = case.job(TWO_WORKERS | {"cluster.transport": "shm"})
    process = troupe.launch(insistent, name="insistent", preexec_fn=limit_file_size)
    assert "no shared memory" in process.only_error()
