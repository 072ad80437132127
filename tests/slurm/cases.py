"""examples/slurm.sh under a real Slurm. `./dev slurm-test` starts that, and names this file."""

import os
import re
import signal
import subprocess

from tests.end_to_end.cases import ENDLESS, mlp_case
from tests.end_to_end.harness import BUILD, CTL, DONE, NODE, ROOT, Job, Troupe, wait_until
from tests.end_to_end.reference import assert_matches
from tests.end_to_end.same_bits import Ordeal

SMALL = ["--nodes=1", "--ntasks-per-node=2", "--gpus-per-node=0", "--cpus-per-task=1"]


class Batch:
    def __init__(
        self, troupe: Troupe, job: Job, *options: str, script=ROOT / "examples/slurm.sh"
    ) -> None:
        self.log = troupe.folder / "slurm.log"
        command = ["sbatch", "--parsable", f"--output={self.log}", *SMALL, *options, script]
        environment = os.environ | {"PATH": f"{BUILD}/bin:{os.environ['PATH']}"}
        process = troupe.start(*command, troupe.write(job), troupe.key, "run", env=environment)
        self.id = process.expect(DONE).stdout.strip()

    def __getitem__(self, field: str) -> str:
        shown = subprocess.check_output(["scontrol", "show", "job", self.id], text=True)
        return re.search(rf"\b{field}=(\S+)", shown)[1]

    def end(self) -> tuple[str, str, str]:
        """Its state, its exit status and how often it was requeued."""
        wait_until(lambda: self["JobState"] in ("COMPLETED", "FAILED", "TIMEOUT"), "its end")
        print(self.log.read_text())
        return self["JobState"], self["ExitCode"], self["Restarts"]


def stop_from_a_login_node(troupe: Troupe) -> None:
    assert not troupe.run().cluster()["scheduler"].startswith("127.")
    troupe.start("unshare", "--uts", "sh", "-c", f"hostname login && {CTL} stop run").expect(DONE)


def await_second_start(ordeal: Ordeal, batch: Batch, first: list) -> None:
    wait_until(lambda: batch["Restarts"] == "1", "a requeue")
    wait_until(lambda: ordeal.run.members("scheduler") != first and ordeal.run.pids(), "its start")
    await_steps(ordeal)


def await_steps(ordeal: Ordeal) -> None:
    goal = ordeal.run.last_step() + 200
    wait_until(lambda: ordeal.run.last_step() >= goal, f"step {goal}")


def test_a_finished_job(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    assert Batch(troupe, case.job()).end() == ("COMPLETED", "0:0", "0")
    assert_matches(troupe.run(), case.expected({}))
    assert len(troupe.run().pids()) == 2


def test_a_failed_job_and_a_wrong_one(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    assert Batch(troupe, case.job({"optimizer.lr": 1e30})).end() == ("FAILED", "1:0", "0")
    assert Batch(troupe, case.job({"optimizer.rate": 1})).end() == ("FAILED", "2:0", "0")


def test_a_script_without_srun_is_told_so(troupe: Troupe) -> None:
    script = troupe.folder / "plain.sh"
    script.write_text(f'#!/bin/sh\n{NODE} --role auto --job "$1" --key "$2"\n')
    batch = Batch(troupe, mlp_case(troupe).job(ENDLESS), "--ntasks=2", script=script)
    assert batch.end() == ("FAILED", "2:0", "0")
    assert "put srun before the command" in batch.log.read_text()


def test_the_time_limit_saves_and_requeues(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, {})
    batch = Batch(troupe, ordeal.job)
    await_steps(ordeal)
    first = ordeal.run.members("scheduler")
    subprocess.run(["scontrol", "update", f"job={batch.id}", "TimeLimit=2"], check=True)
    wait_until(lambda: batch["JobState"] == "PENDING", "a requeue")
    subprocess.run(["scontrol", "update", f"job={batch.id}", "TimeLimit=60"], check=True)
    await_second_start(ordeal, batch, first)
    assert ordeal.run.events("start")[-1]["from_step"] == ordeal.run.events("stopped")[0]["step"]
    stop_from_a_login_node(troupe)
    assert batch.end() == ("COMPLETED", "0:0", "1")


def test_a_killed_rank_is_done_without_and_a_killed_rank_0_is_requeued(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, {"checkpoint.every": 100, "cluster.timeout": 10})
    batch = Batch(troupe, ordeal.job, "--ntasks-per-node=3")
    await_steps(ordeal)
    os.kill(ordeal.run.pids()[2], signal.SIGKILL)
    wait_until(lambda: ordeal.run.events("recovered"), "a recovery")
    assert (batch["JobState"], len(ordeal.run.pids())) == ("RUNNING", 2)

    first = ordeal.run.members("scheduler")
    parent = subprocess.check_output(["ps", "-o", "ppid=", str(first[0]["pid"])])
    os.kill(int(parent), signal.SIGKILL)
    await_second_start(ordeal, batch, first)
    stop_from_a_login_node(troupe)
    assert batch.end() == ("COMPLETED", "0:0", "1")
    ordeal.check_bits()
