"""One command runs a job on three hosts that share nothing but their inputs."""

import json
import os
import signal

import pytest

from tests.end_to_end.cases import pipeline
from tests.end_to_end.harness import (
    BENCH,
    CTL,
    DONE,
    NODE,
    STOPPED,
    Job,
    Process,
    Troupe,
    wait_until,
)
from tests.end_to_end.hosts import AGENT_PORT, Host
from tests.end_to_end.same_bits import Ordeal

RUN = "runs/spread"


class Spread(Ordeal):
    """Its scheduler is on the first host, and no agent can see its folder."""

    def __init__(self, all_hosts: list[Host], changes: Job) -> None:
        agents = {"cluster.hosts": [host.agent for host in all_hosts], "cluster.lease": 3}
        super().__init__(all_hosts[0].troupe, agents | {"output": RUN} | changes)
        self.head = all_hosts[0]
        self.run = self.troupe.run(RUN)

    def submit(self, changes: Job) -> Process:
        job = self.troupe.write(self.job | changes)
        return self.head.start(NODE, "--job", job, "--key", self.troupe.key)

    def launch(self, changes: Job | None = None) -> "Spread":
        self.process = self.submit(changes or {})
        return self

    def addresses(self) -> list[str]:
        return sorted(member["address"] for member in self.run.members("worker"))


@pytest.mark.parametrize(
    "layout",
    [{}, {"cluster.workers": 4, "cluster.samplers": 1}, pipeline("1f1b", 3)],
    ids=["one-each", "two-level", "pipelined"],
)
def test_three_hosts_give_the_bits_of_one(hosts: list[Host], layout: Job) -> None:
    """The second job resumes the first, on the same agents, from a checkpoint that it is sent."""
    spread = Spread(hosts, layout).launch({"train.steps": 12})
    spread.process.wait_for(lambda: "waiting for the agent at" in spread.process.stderr, "that")
    agents = [host.start_agent() for host in hosts]
    spread.process.expect(DONE)
    assert set(spread.addresses()) == {host.address for host in hosts}
    for host in hosts:
        log = spread.run.folder / f"logs/worker-0-{host.address}-{AGENT_PORT}.log"
        assert log.read_text().endswith(" done\n")

    spread.check_bits()
    assert spread.run.column("start", "from_step") == [0, 12]
    for agent in agents:
        assert agent.family() == [agent.pid]
    wait_until(lambda: not list((spread.troupe.folder / "tmp").iterdir()), "them to clean up")


def test_a_partitions_worker_fetches_only_its_ranges(hosts: list[Host]) -> None:
    for host in hosts:
        host.start_agent()
    wide = {"model.init": None, "model.sizes": [12, 700, 700, 5], "cluster.parity": False}
    spread = Spread(hosts, wide | {"cluster.partition": "parameters", "train.steps": 2})
    spread.launch().process.expect(DONE)
    stored = sum(path.stat().st_size for path in spread.run.checkpoint(2).iterdir())
    before = hosts[0].bytes_sent("eth")
    # The workers talk through the other interface, so this one carries the checkpoint alone.
    spread.launch({"train.steps": 3, "cluster.interface": "fast"}).process.expect(DONE)
    assert 0.6 < (hosts[0].bytes_sent("eth") - before) / stored < 0.8
    del spread.job["train.steps"]
    spread.check_bits()


@pytest.mark.parametrize("layout", [{}, pipeline("gpipe", 3)], ids=["replicas", "pipelined"])
def test_a_host_is_cut_off_and_comes_back(hosts: list[Host], layout: Job) -> None:
    for host in hosts:
        host.start_agent()
    spread = Spread(hosts, layout | {"checkpoint.every": 100}).start()
    hosts[2].set_link("down")
    spread.process.wait_for(lambda: spread.run.events("recovered"), "its recovery")
    assert hosts[2].address not in spread.addresses()

    hosts[2].set_link("up")
    if layout:  # the others have taken its stage over, so it has a place only in a larger job
        hosts[0].start(CTL, "scale", RUN, 6).expect(DONE)
    spread.process.wait_for(lambda: hosts[2].address in spread.addresses(), "its return")
    spread.await_steps()
    spread.stop_and_check_bits()


def test_an_agent_is_killed_and_started_again(hosts: list[Host]) -> None:
    agents = [host.start_agent() for host in hosts]
    spread = Spread(hosts, {}).start()
    os.kill(agents[1].pid, signal.SIGKILL)
    wait_until(lambda: not agents[1].family(), "its worker to die with it")
    survivors = spread.await_workers(2)

    hosts[1].start_agent()
    assert set(survivors) < set(spread.await_workers(3))
    assert spread.addresses() == [host.address for host in hosts]

    os.kill(agents[2].pid, signal.SIGTERM)
    agents[2].expect(DONE)
    spread.await_workers(2)
    hosts[2].start_agent()
    spread.await_workers(3)
    assert len(spread.run.events("member_lost")) == len(spread.run.events("member_left")) == 1
    spread.stop_and_check_bits()


def test_agents_restart_workers_outlive_a_scheduler_and_clean_up_after_one(
    hosts: list[Host],
) -> None:
    agents = [host.start_agent() for host in hosts]
    spread = Spread(hosts, {"cluster.timeout": 12}).start()
    victim = spread.run.pids()[0]
    os.kill(victim, signal.SIGKILL)
    workers = spread.await_workers(3, without=(victim,))

    os.kill(spread.run.members("scheduler")[0]["pid"], signal.SIGKILL)
    spread.process.wait_for(lambda: len(spread.run.events("recovered")) == 2, "its recovery")
    assert spread.run.pids() == workers

    spread.process.kill_family()
    for agent in agents:
        wait_until(lambda one=agent: one.family() == [one.pid], "it to end its worker")
    os.kill(agents[0].pid, signal.SIGTERM)
    agents[0].expect(DONE)


def test_jobs_wait_their_turn_at_agents_in_whatever_order_they_list_them(hosts: list[Host]) -> None:
    for host in hosts[:2]:
        host.start_agent()
    first = Spread(hosts[:2], {}).start()
    queued = []
    for number, listed in enumerate((hosts[:2], hosts[1::-1])):
        short = {"output": f"runs/{number}", "train.steps": 5}
        job = first.submit(short | {"cluster.hosts": [host.agent for host in listed]})
        job.wait_for(lambda own=job: "it is serving" in own.stderr, "it was told")
        queued.append(job)
    first.stop()
    for job in queued:
        job.expect(DONE)


def test_ipv6_and_another_network_for_tensors(hosts: list[Host]) -> None:
    agents = [f"[{host.ipv6}]:{AGENT_PORT}" for host in hosts]
    for host, agent in zip(hosts, agents, strict=True):
        host.start_agent(agent)
    spread = Spread(hosts, {"cluster.hosts": agents})
    spread.launch({"train.steps": 10}).process.expect(DONE)
    assert spread.addresses() == [host.ipv6 for host in hosts]

    gradient_bytes = 4 * sum(tensor.numel() for tensor in spread.run.weights().values())
    before = hosts[1].bytes_sent("fast")
    spread.launch({"train.steps": 110, "cluster.interface": "fast"}).process.expect(DONE)
    assert hosts[1].bytes_sent("fast") - before > 100 * gradient_bytes > 10 * before
    spread.check_bits()


def test_auto_joins_a_job_across_hosts(hosts: list[Host], troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, {"output": RUN})
    ordeal.run, job = troupe.run(RUN), troupe.write(ordeal.job)
    (troupe.folder / "runs").mkdir()
    torchrun = {"WORLD_SIZE": "3", "LOCAL_RANK": "0", "MASTER_ADDR": hosts[0].address}

    def start(rank: int):
        variables = os.environ | torchrun | {"RANK": str(rank), "MASTER_PORT": "29500"}
        arguments = ["--role", "auto", "--job", job, "--key", troupe.key]
        return hosts[rank].start(NODE, *arguments, env=variables, hiding=("runs",) * min(rank, 1))

    others = [start(2), start(1)]
    ordeal.process = start(0)
    ordeal.await_steps()
    assert {row["address"] for row in ordeal.run.members("worker")} == {h.address for h in hosts}
    ordeal.stop()
    for process in others:
        process.expect(STOPPED)
    ordeal.check_bits()


def test_cluster_bench_runs_across_agents(hosts: list[Host], troupe: Troupe) -> None:
    agents = [host.start_agent() for host in hosts]
    across = ["--agents", ",".join(host.agent for host in hosts), "--key", troupe.key, "--json"]
    verified = hosts[0].start(BENCH, "verify", "--ranks", 4, *across).expect(DONE)
    cases = [json.loads(line) for line in verified.stdout.splitlines()]
    assert len(cases) > 10
    assert {(case["ok"], case["transport"]) for case in cases} == {(True, "shm+gloo")}

    before = hosts[1].bytes_sent("fast")
    timing = ["collectives", "--bytes", "1M", "--interface", "fast"]
    assert json.loads(hosts[0].start(BENCH, *timing, *across).expect(DONE).stdout)["ranks"] == 3
    assert hosts[1].bytes_sent("fast") > before + (1 << 20)

    wrong = hosts[0].start(BENCH, "verify", "--interface", "slow", *across).expect(2)
    assert "no interface 'slow'" in wrong.output
    wait_until(lambda: all(one.family() == [one.pid] for one in agents), "the ranks to end")
