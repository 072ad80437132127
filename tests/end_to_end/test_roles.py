"""Schedulers and workers that are started one by one, and jobs side by side."""

import os
import signal

from tests.end_to_end.cases import ENDLESS, mlp_case
from tests.end_to_end.harness import BAD_INPUT, DONE, FAILED, STOPPED, Troupe
from tests.end_to_end.reference import assert_matches


def test_workers_may_start_before_or_after_the_scheduler(
    troupe: Troupe, vacant_address: str
) -> None:
    case, changes = mlp_case(troupe), {"cluster.workers": 2}
    early = troupe.worker(vacant_address)
    early.wait_for(lambda: "waiting for the scheduler" in early.stderr, "a second attempt")
    scheduler, _ = troupe.scheduler(case.job(changes), vacant_address)
    late = troupe.worker(vacant_address, "--job", "run.toml")

    for process in (scheduler, early, late):
        process.expect(DONE)
    assert_matches(troupe.run(), case.expected(changes))
    assert {row["pid"] for row in troupe.run().members("worker")} == {early.pid, late.pid}


def test_a_member_of_another_job_is_refused(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    scheduler, address = troupe.scheduler(case.job())
    stranger = troupe.worker(address, "--job", troupe.write(case.job({"seed": 1}), "other"))
    assert "belongs to another job" in stranger.expect(BAD_INPUT).stderr

    troupe.worker(address).expect(DONE)
    assert f"refused pid {stranger.pid}" in scheduler.expect(DONE).stderr
    assert_matches(troupe.run(), case.expected({}))


def test_a_running_job_is_not_disturbed_by_others(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    first, run = case.start(ENDLESS, "first")
    address = run.cluster()["scheduler"]

    rival = troupe.launch(case.job(), "--role", "scheduler", "--listen", address, name="rival")
    assert f"cannot listen on {address}" in rival.expect(BAD_INPUT).stderr
    assert case.check({"cluster.workers": 2}, name="second").cluster()["scheduler"] != address

    os.kill(first.pid, signal.SIGTERM)
    first.expect(STOPPED)


def test_a_worker_gives_up_on_an_absent_scheduler(troupe: Troupe, vacant_address: str) -> None:
    worker = troupe.worker(vacant_address, "--connect-timeout", 0.3)
    assert f"no scheduler answered at {vacant_address}" in worker.expect(FAILED).stderr


def test_a_scheduler_gives_up_on_absent_workers(troupe: Troupe) -> None:
    job = mlp_case(troupe).job({"cluster.workers": 2, "cluster.timeout": 0.5})
    scheduler, _ = troupe.scheduler(job)
    assert "0 of 2 workers registered" in scheduler.expect(FAILED).stderr


def test_workers_end_when_no_scheduler_comes_back(troupe: Troupe) -> None:
    job = mlp_case(troupe).job(ENDLESS | {"cluster.timeout": 8})
    scheduler, address = troupe.scheduler(job)
    worker = troupe.worker(address)
    scheduler.wait_for(troupe.run().last_step, "its first step")

    os.kill(scheduler.pid, signal.SIGKILL)
    assert "the scheduler is gone, and was not started again" in worker.expect(FAILED).stderr
