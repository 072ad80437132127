"""Servers that stand alone, and serve several jobs."""

import re

from tests.end_to_end.harness import BAD_INPUT, CTL, DONE, NODE, Job, Troupe
from tests.tables.clicks import SYNC, click_job, in_mode


def shared_servers(troupe: Troupe, count: int) -> Job:
    command = [NODE, "--role", "server", "--listen", "127.0.0.1:0", "--key", troupe.key]
    addresses = [
        server.wait_for(lambda s=server: re.search(r"server at (\S+)\n", s.stdout), "that")[1]
        for server in [troupe.start(*command) for _ in range(count)]
    ]
    return {"cluster.servers": None, "cluster.shared_servers": addresses}


def test_two_jobs_share_servers_and_nothing_else(troupe: Troupe, twins) -> None:
    shared = shared_servers(troupe, 2)
    endless = {"train.epochs": 10**9, "data.test": None, "cluster.group": "busy", "seed": 5}
    busy_job = click_job(troupe, in_mode("async") | shared | endless)
    busy = troupe.launch(busy_job, "--key", troupe.key, name="busy")
    busy.wait_for(troupe.run("busy").last_step, "a step")

    pair = twins(SYNC | shared)
    run = troupe.train(pair.job, "--key", troupe.key)
    pair.plain.train()
    pair.check(run)

    rival = troupe.launch(pair.job | {"cluster.group": "busy"}, "--key", troupe.key, name="rival")
    assert "is in use by the job" in rival.expect(BAD_INPUT).stderr
    step = troupe.run("busy").last_step()
    busy.wait_for(lambda: troupe.run("busy").last_step() > step + 20, "more steps")
    assert troupe.run("busy").events("recovered") == []


def test_a_server_refuses_another_key(troupe: Troupe) -> None:
    job = click_job(troupe, SYNC | shared_servers(troupe, 1))
    troupe.start(CTL, "keygen", "other.key").expect(DONE)
    refused = troupe.launch(job, "--key", "other.key").expect(BAD_INPUT)
    assert "key" in refused.stderr and troupe.run().events("step") == []
