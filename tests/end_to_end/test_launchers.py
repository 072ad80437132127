"""`--role auto` under real launchers, and under the variables of those that are not installed."""

import json
import os
import signal
import subprocess
import sys
from typing import Any

import pytest

from tests.end_to_end.cases import ENDLESS, mlp_case
from tests.end_to_end.harness import (
    BAD_INPUT,
    BENCH,
    CTL,
    DONE,
    FAILED,
    NODE,
    Job,
    Process,
    Troupe,
    wait_until,
)
from tests.end_to_end.reference import assert_matches

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nproc-per-node=2"]
TORCHRUN += ["--master-addr=127.0.0.1"]
UNSHARE = ["unshare", "--map-root-user", "--net"]


def auto(troupe: Troupe, job: Job, name: str = "run") -> list[object]:
    return [NODE, "--role", "auto", "--job", troupe.write(job, name), "--key", troupe.key]


def beside(process: Process) -> list[object]:
    """Before a command, has it run in that process's network."""
    return ["nsenter", f"--target={process.pid}", "--user", "--preserve-credentials", "--net"]


def test_mpirun(troupe: Troupe, vacant_address: str) -> None:
    case = mlp_case(troupe)
    command = [*MPIRUN, "-n", 3, *auto(troupe, case.job({"cluster.samplers": 1}))]
    assert "--scheduler HOST:PORT" in troupe.start(*command).expect(BAD_INPUT).stderr

    troupe.start(*command, "--scheduler", vacant_address).expect(DONE)
    assert_matches(troupe.run(), case.expected({}))
    assert [len(troupe.run().members(role)) for role in ("worker", "sampler")] == [2, 1]
    again = troupe.start(*command, "--scheduler", vacant_address).expect(DONE)
    assert "already finished" in again.stdout


def test_cluster_bench_under_mpirun(troupe: Troupe, vacant_address: str) -> None:
    options = ["--role", "auto", "--key", troupe.key, "--scheduler", vacant_address, "--json"]
    lines = troupe.start(*MPIRUN, "-n", 2, BENCH, "verify", *options).expect(DONE).stdout
    assert {(case["ok"], case["ranks"]) for case in map(json.loads, lines.splitlines())} == {
        (True, 2)
    }


def start_in_a_network_of_its_own(troupe: Troupe, *command: object, **options: Any) -> Process:
    """There every port is free. 10.9.9.9 leads to this host, but is none of its addresses."""
    if subprocess.run([*UNSHARE, "true"]).returncode != 0:
        pytest.skip("NOT TESTED: this user may not make namespaces")
    set_up = 'ip link set lo up && ip route add local 10.9.9.9 dev lo src 127.0.0.1 && exec "$@"'
    return troupe.start(*UNSHARE, "sh", "-c", set_up, "sh", *command, **options)


def test_torchrun_beside_a_job_on_the_next_port(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    endless = auto(troupe, case.job(ENDLESS), "first")
    first = start_in_a_network_of_its_own(troupe, *TORCHRUN, "--master-port=29500", *endless)
    first.wait_for(lambda: troupe.run("first").events("step"), "its first step")
    command = [*TORCHRUN, "--master-port=29501", *auto(troupe, case.job({"cluster.stages": 2}))]
    troupe.start(*beside(first), *command).expect(DONE)
    assert_matches(troupe.run(), case.expected({}))
    troupe.start(*beside(first), CTL, "stop", "first").expect(DONE)
    first.expect(FAILED)  # as torchrun does for any status but 0


def test_torchruns_restart_resumes_and_a_stop_is_final(troupe: Troupe) -> None:
    command = [*auto(troupe, mlp_case(troupe).job(ENDLESS)), "--overwrite"]
    launcher = start_in_a_network_of_its_own(troupe, *TORCHRUN, "--max-restarts=3", *command)
    run = troupe.run()
    launcher.wait_for(lambda: run.events("step"), "its first step")
    began, first_scheduler = run.events("start")[0], run.members("scheduler")
    os.kill(run.pids()[1], signal.SIGKILL)
    launcher.wait_for(lambda: run.members("scheduler") != first_scheduler and run.pids(), "that")
    troupe.start(*beside(launcher), CTL, "stop", "run").expect(DONE)
    assert launcher.expect(DONE).stderr.count("--overwrite is ignored") == 1
    assert run.events("start")[0] == began
    assert run.events("start")[-1]["from_step"] > 0


def test_a_restart_that_torchrun_does_not_count_resumes_too(troupe: Troupe) -> None:
    """As after a failure on another host."""
    command = [*auto(troupe, mlp_case(troupe).job()), "--overwrite"]
    for launch, resumes in [("a", False), ("a", True), ("b", False)]:
        variables = {"RANK": "0", "WORLD_SIZE": "1", "TORCHELASTIC_RESTART_COUNT": "0"}
        variables["TORCHELASTIC_ERROR_FILE"] = f"/logs/{launch}/attempt_0/0/error.json"
        said = troupe.start(*command, env=os.environ | variables).expect(DONE).stdout
        assert ("already finished" in said) == resumes


def test_a_master_address_that_rank_0_cannot_bind(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    variables = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "10.9.9.9", "MASTER_PORT": "29500"}
    both = 'RANK=1 "$@" & RANK=0 "$@" && wait $!'
    command = ["sh", "-c", both, "sh", *auto(troupe, case.job())]
    start_in_a_network_of_its_own(troupe, *command, env=variables).expect(DONE)
    assert_matches(troupe.run(), case.expected({}))


def test_containers_whose_processes_have_one_pid(troupe: Troupe) -> None:
    case, address = mlp_case(troupe), "127.0.0.1:29400"
    container = [
        "unshare",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        NODE,
        "--key",
        troupe.key,
    ]
    job = ["--job", troupe.write(case.job({"cluster.workers": 2})), "--listen", address]
    scheduler = start_in_a_network_of_its_own(troupe, *container, "--role=scheduler", *job)
    scheduler.wait_for(lambda: "scheduler at" in scheduler.stdout, "it listened")
    for _ in range(2):
        troupe.start(*beside(scheduler), *container, "--role=worker", "--scheduler", address)
    scheduler.expect(DONE)
    assert [member["pid"] for member in troupe.run().cluster()["members"]] == [1, 1, 1]
    assert_matches(troupe.run(), case.expected({}))


def test_mpirun_can_be_given_time_for_a_save(troupe: Troupe, vacant_address: str) -> None:
    command = [*auto(troupe, mlp_case(troupe).job(ENDLESS)), "--scheduler", vacant_address]
    launcher = troupe.start(*MPIRUN, "--mca", "odls_base_sigkill_timeout", 5, "-n", 2, *command)
    run = troupe.run()
    launcher.wait_for(lambda: run.events("step"), "its first step")
    os.kill(launcher.pid, signal.SIGTERM)
    wait_until(launcher.has_ended, "mpirun to end")
    assert run.saved_steps() == run.column("stopped", "step") != []


@pytest.mark.parametrize("launcher", ["slurm", "paddle"])
def test_other_launchers_variables(troupe: Troupe, vacant_address: str, launcher: str) -> None:
    case = mlp_case(troupe)
    command, endpoints = auto(troupe, case.job()), [vacant_address, "127.0.0.1:1"]

    def start(rank: int) -> Process:
        if launcher == "slurm":
            variables = {"SLURM_PROCID": str(rank), "SLURM_NTASKS": "2", "SLURM_LOCALID": str(rank)}
            return troupe.start(*command, "--scheduler", vacant_address, env=os.environ | variables)
        variables = {
            "PADDLE_TRAINER_ID": str(rank),
            "PADDLE_TRAINERS_NUM": "2",
            "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
            "PADDLE_CURRENT_ENDPOINT": endpoints[rank],
        }
        return troupe.start(*command, env=os.environ | variables)

    second, first = start(1), start(0)
    first.expect(DONE)
    second.expect(DONE)
    assert_matches(troupe.run(), case.expected({}))
    assert troupe.run().pids()[1] == second.pid

    troupe.write(case.job({"seed": 1}))
    for rank in (start(1), start(0)):
        assert "holds a run of another job" in rank.expect(BAD_INPUT).stderr


def test_a_duplicate_rank_is_refused_and_missing_ones_are_named(
    troupe: Troupe, vacant_address: str
) -> None:
    job = mlp_case(troupe).job(ENDLESS | {"cluster.timeout": 15})
    command = [*auto(troupe, job), "--scheduler", vacant_address]
    head, *twins = (
        troupe.start(*command, env=os.environ | {"RANK": rank, "WORLD_SIZE": "4"}) for rank in "022"
    )
    message = head.expect(FAILED).stderr
    assert "notice: waiting for 2 more workers (ranks 1, 3 of the launcher)" in message
    assert "registered, waiting for 2 more workers (ranks 1, 3 of the launcher)" in message
    assert sum("its launcher's rank 2 is taken" in twin.stderr for twin in twins) == 1


def test_only_auto_reads_a_launchers_variables(troupe: Troupe) -> None:
    job, variables = mlp_case(troupe).job(), os.environ | {"RANK": "1", "WORLD_SIZE": "2"}
    troupe.launch(job, env=variables).expect(DONE)
    alone = troupe.start(*auto(troupe, job), "--overwrite").expect(DONE)
    assert "rank 0 of 1" in alone.stderr
