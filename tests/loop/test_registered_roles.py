"""Processes of a user's own roles run beside the workers."""

import os
import signal

from tests.end_to_end.harness import BAD_INPUT, DONE, Job, Run, Troupe
from tests.loop.cases import LOOPS, loop_job


def held_job(roles: dict[str, int], **options: object) -> Job:
    """Its second step waits for the file `go-on`."""
    hold = {"step": 2, "action": "wait"}
    return loop_job(1, in_update=hold, **options) | {"cluster.roles": roles}


def logged(run: Run, ending: str) -> list[str]:
    lines = [line for log in run.folder.glob("logs/*") for line in log.read_text().splitlines()]
    return sorted(line for line in lines if line.endswith(ending))


def test_roles_know_their_places_and_meet_at_barriers(troupe: Troupe) -> None:
    process, run = troupe.launch(held_job({"judge": 1, "actor": 2}), node=LOOPS), troupe.run()
    process.wait_for(lambda: len(logged(run, "present")) == 3, "the roll call")
    assert logged(run, "present") == [
        "actor 0 of 2, 1 of 4 in all, with 2 present",
        "actor 1 of 2, 2 of 4 in all, with 2 present",
        "judge 0 of 1, 3 of 4 in all, with 1 present",
    ]
    # Roles may meet before the workers have their ranks, which is when members are first listed.
    process.wait_for(lambda: len(run.members("actor")) == 2, "the list of members")
    assert [member["rank"] for member in run.members("actor")] == [0, 1]
    (troupe.folder / "go-on").touch()
    process.expect(DONE)
    assert len(logged(run, "the job has ended")) == 3
    assert process.family() == []


def test_a_lost_process_of_a_role_is_replaced(troupe: Troupe) -> None:
    job = loop_job(1, steps=10**9) | {"cluster.roles": {"judge": 1}}
    process, run = troupe.launch(job, node=LOOPS), troupe.run()
    process.wait_for(lambda: logged(run, "present") and run.last_step(), "the roll call")
    process.wait_for(lambda: run.members("judge"), "the list of members")
    workers, victim = run.pids(), run.members("judge")[0]["pid"]
    os.kill(victim, signal.SIGKILL)

    process.wait_for(lambda: len(logged(run, "present")) == 2, "another judge")
    step = run.last_step()
    process.wait_for(lambda: run.last_step() > step, "more steps")
    assert run.members("judge")[0]["pid"] != victim
    assert run.pids() == workers


def test_an_exception_in_a_role_fails_the_job(troupe: Troupe) -> None:
    job = loop_job(1, steps=10**9, asks_trainer_rank=1) | {"cluster.roles": {"judge": 1}}
    error = troupe.launch(job, node=LOOPS).only_error()
    assert "judge 0 failed" in error and "a judge does not train" in error


def test_a_role_that_is_not_registered_is_refused(troupe: Troupe) -> None:
    process = troupe.launch(loop_job(1) | {"cluster.roles": {"judeg": 1}}, node=LOOPS)
    assert "judge" in process.expect(BAD_INPUT).stderr
