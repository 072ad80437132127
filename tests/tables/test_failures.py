"""Workers and servers die under jobs that have no end, so that no blow can come too late."""

import os
import signal

import pytest
import torch

from tests.end_to_end.harness import STOPPED, Job, Process, Record, Run, Troupe
from tests.tables.clicks import (
    DEVICE_CACHE,
    OFFLOAD,
    SYNC,
    click_job,
    hetero,
    in_mode,
    read_table,
)

ENDLESS: Job = {"train.epochs": None, "train.steps": 10**9, "data.test": None, "data.shuffle": True}
EXACT: Job = SYNC | {
    "train.reproducible": True,
    "train.micro_batch": 7,
    "model.dropout": 0.1,
    "model.normalize": "data_norm",
    "optimizer.kind": "adam",
    "optimizer.lr": 0.003,
    "tables.embedding.shrink": "epoch",
}


def await_steps(process: Process, run: Run, count: int = 30) -> None:
    goal = run.last_step() + count
    process.wait_for(lambda: run.last_step() >= goal, f"step {goal}")


def survive(troupe: Troupe, job: Job, role: str, rank: int) -> Record:
    """Kills that member, waits for its replacement, and then ends the run. Gives the recovery."""
    process, run = troupe.launch(job), troupe.run()
    await_steps(process, run)
    process.wait_for(lambda: "checkpoint.every" not in job or run.saved_steps(), "a checkpoint")
    before = run.members(role)
    victim = before[rank]["pid"]
    os.kill(victim, signal.SIGKILL)

    def is_replaced() -> bool:
        pids = [member["pid"] for member in run.members(role)]
        return len(pids) == len(before) and victim not in pids and bool(run.events("recovered"))

    process.wait_for(is_replaced, "its recovery")
    await_steps(process, run)
    os.kill(process.pid, signal.SIGTERM)
    assert process.expect(STOPPED).family() == []
    assert run.column("member_lost", "pid") == [victim]

    last = run.last_step() + 3
    troupe.train(job | {"train.steps": last})
    assert run.column("step", "step") == list(range(1, last + 1))
    return run.events("recovered")[0]


@pytest.mark.parametrize(
    ("role", "rank", "source"),
    [("worker", 0, "memory"), ("worker", 1, "memory"), ("server", 1, "checkpoint")],
)
def test_sync_ends_with_the_same_bits(troupe: Troupe, role: str, rank: int, source: str) -> None:
    job = click_job(troupe, ENDLESS | EXACT | {"checkpoint.every": 20})
    assert survive(troupe, job, role, rank)["from"] == source

    run = troupe.run()
    alone = {"train.steps": run.last_step(), "cluster.workers": 1, "cluster.servers": 1}
    calm = troupe.train(job | alone | {"checkpoint.every": None}, name="calm")
    assert run.model_hash() == calm.model_hash()
    torch.testing.assert_close(read_table(run.folder), read_table(calm.folder), atol=0, rtol=0)


def shown_ads(run: Run) -> float:
    """Each sample has one ad, and their keys are the negative ones."""
    table = read_table(run.folder)
    return table["shows"][table["keys"] < 0].sum().item()


@pytest.mark.parametrize(
    ("trainer", "rank"),
    [(in_mode("async", workers=2), 0), (hetero(2, 1), 2), (OFFLOAD, 1)],
    ids=["async", "a-later-stage", "the-service"],
)
def test_a_lost_workers_steps_go_to_others(troupe: Troupe, trainer: Job, rank: int) -> None:
    assert survive(troupe, click_job(troupe, ENDLESS | trainer), "worker", rank)["from"] == "memory"
    # Only the steps that it had pushed and not yet reported may count twice.
    assert shown_ads(troupe.run()) >= sum(troupe.run().column("step", "samples")) - 2 * 32


@pytest.mark.parametrize(
    ("trainer", "role"),
    [(in_mode("async", workers=2), "server"), (DEVICE_CACHE, "worker")],
    ids=["async", "device_cache"],
)
def test_lost_tables_come_back_from_a_checkpoint(troupe: Troupe, trainer: Job, role: str) -> None:
    job = click_job(troupe, ENDLESS | trainer | {"checkpoint.every": 20})
    recovery = survive(troupe, job, role, 0)
    assert recovery["from"] == "checkpoint" and recovery["step"] > 0
    assert shown_ads(troupe.run()) == sum(troupe.run().column("step", "samples"))
