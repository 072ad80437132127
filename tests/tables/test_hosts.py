"""Workers, servers and services are on three hosts, so that rows cross a network."""

import pytest
import torch

from tests.end_to_end.harness import DONE, NODE, Job, Run, Troupe
from tests.end_to_end.hosts import Host
from tests.tables.clicks import (
    DEVICE_CACHE,
    OFFLOAD,
    SYNC,
    TRAIN,
    click_job,
    hetero,
    in_mode,
    read_table,
)


def train_across(hosts: list[Host], job: Job) -> Run:
    """No agent can see the output folder."""
    troupe = hosts[0].troupe
    spread = {"cluster.hosts": [host.agent for host in hosts], "output": "runs/spread"}
    hosts[0].start(NODE, "--job", troupe.write(job | spread), "--key", troupe.key).expect(DONE)
    return troupe.run("runs/spread")


@pytest.fixture
def agents(hosts: list[Host]) -> list[Host]:
    for host in hosts:
        host.start_agent()
    return hosts


@pytest.mark.parametrize("trainer", [SYNC, DEVICE_CACHE], ids=["sync", "device_cache"])
def test_the_result_is_that_of_one_host(agents: list[Host], troupe: Troupe, trainer: Job) -> None:
    """The second job loads the tables of the first, from a checkpoint that it is sent."""
    job = click_job(troupe, trainer)
    train_across(agents, job | {"train.epochs": 1})
    run = train_across(agents, job | {"cluster.servers": 3})
    assert run.column("start", "from_step") == [0, 7]
    assert {row["address"] for row in run.members("server")} == {host.address for host in agents}

    alone = troupe.train(job)
    torch.testing.assert_close(run.weights(), alone.weights())
    torch.testing.assert_close(read_table(run.folder), read_table(alone.folder))


@pytest.mark.parametrize(
    "trainer",
    [in_mode("async", workers=2), in_mode("geo", workers=2), OFFLOAD, hetero(2, 1)],
    ids=["async", "geo", "offload", "hetero_pipeline"],
)
def test_every_sample_is_pushed(agents: list[Host], troupe: Troupe, trainer: Job) -> None:
    run = train_across(agents, click_job(troupe, trainer | {"cluster.servers": 3}))
    assert len({row["address"] for row in run.members("worker")}) > 1
    table = read_table(run.folder)
    assert table["shows"][table["keys"] < 0].sum() == 2 * len(TRAIN)  # each has one ad
