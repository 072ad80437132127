"""`--role auto` under real launchers, and under the variables of those that are not installed."""

import json
import os
import sys

import pytest

from tests.end_to_end.cases import ENDLESS, mlp_case
from tests.end_to_end.harness import BAD_INPUT, BENCH, DONE, FAILED, NODE, Job, Process, Troupe
from tests.end_to_end.reference import assert_matches

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]


def auto(troupe: Troupe, job: Job) -> list[object]:
    return [NODE, "--role", "auto", "--job", troupe.write(job), "--key", troupe.key]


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


def test_torchrun(troupe: Troupe, vacant_address: str) -> None:
    """Its own port is the even one below ours, which only outgoing connections are ever given."""
    case = mlp_case(troupe)
    master = ["--master-addr=127.0.0.1", f"--master-port={int(vacant_address.split(':')[1]) - 1}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nproc-per-node=2"]
    troupe.start(*torchrun, *master, *auto(troupe, case.job({"cluster.stages": 2}))).expect(DONE)
    assert_matches(troupe.run(), case.expected({}))
    assert troupe.run().cluster()["scheduler"] == vacant_address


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
