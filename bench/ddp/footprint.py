"""What a cluster costs when it has nothing to do, and whether it grows while it runs."""

import os
import re
import signal
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from bench.rounds import verdict
from bench.troupe_jobs import Troupe
from bench.workload import Mlp

TINY = Mlp(hidden=(8,), batch=8, warmup_steps=100)
IDLE_TARGET = 0.01
GROWTH_TARGET_BYTES = 1 << 20


def cpu_seconds(pid: int) -> float:
    user_ticks, system_ticks = (
        Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    )
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def core_share(pids: Iterable[int], seconds: float) -> float:
    before = {pid: cpu_seconds(pid) for pid in pids}
    time.sleep(seconds)
    return sum(cpu_seconds(pid) - used for pid, used in before.items()) / seconds


def share_while_registering(troupe: Troupe, seconds: float) -> float:
    """A scheduler and two workers wait for a third."""
    job = troupe.endless_job(TINY, {"cluster.workers": 3})
    with ExitStack() as stack:
        role = ("--role", "scheduler", "--listen", "127.0.0.1:0")
        scheduler = stack.enter_context(troupe.node(*role, job=job))
        scheduler.wait_for(lambda: "waiting for" in scheduler.output())
        (address,) = re.findall(r"scheduler at (\S+),", scheduler.output())
        key = str(scheduler.folder / "run/cluster.key")
        member = ("--role", "worker", "--scheduler", address, "--key", key)
        nodes = [scheduler, *(stack.enter_context(troupe.node(*member)) for _ in range(2))]
        pids = [node.process.pid for node in nodes]
        # A worker logs nothing until all are in, so its start-up is over when it falls quiet.
        scheduler.wait_for(lambda: core_share(pids, 0.5) < 0.05)
        share = core_share(pids, seconds)
        if any(node.process.poll() is not None for node in nodes):
            raise RuntimeError("a process ended while it should have waited")
        return share


def share_while_a_peer_is_paused(troupe: Troupe, seconds: float) -> float:
    """A scheduler and one worker wait, in the middle of a step, for the other worker."""
    job = troupe.endless_job(TINY, {"cluster.workers": 2, "cluster.lease": seconds + 60})
    with troupe.node(job=job) as node:
        node.wait_for_step(TINY.warmup_steps)
        pids = node.pids()
        paused = pids.pop("worker 1")
        os.kill(paused, signal.SIGSTOP)
        try:
            time.sleep(0.3)  # for the reports that are under way
            return core_share([node.process.pid, *pids.values()], seconds)
        finally:
            os.kill(paused, signal.SIGCONT)


def print_idle_shares(troupe: Troupe, seconds: float) -> None:
    print(f"\nCPU use of an idle cluster, as a share of one core (target under {IDLE_TARGET:.0%})")
    for name, share in (
        ("waiting for a worker to register", share_while_registering(troupe, seconds)),
        ("waiting for a paused peer", share_while_a_peer_is_paused(troupe, seconds)),
    ):
        print(f"{name:34}{share:7.2%}  {verdict(share < IDLE_TARGET)}")


def print_memory(troupe: Troupe, steps: int) -> None:
    marks = (steps // 10, steps // 2, steps)
    with troupe.node(job=troupe.endless_job(TINY, {"cluster.workers": 2})) as node:
        readings = []
        for mark in marks:
            node.wait_for_step(mark)
            readings.append({name: resident_bytes(pid) for name, pid in node.pids().items()})

    print(f"\nResident MiB; {TINY} (target: growth under {GROWTH_TARGET_BYTES >> 20} MiB)")
    print(f"{'at step':14}" + "".join(f"{mark:10}" for mark in marks))
    for name in readings[0]:
        cells = "".join(f"{reading[name] / 2**20:10.1f}" for reading in readings)
        growth = readings[-1][name] - readings[0][name]
        print(f"{name:14}{cells}  {verdict(growth < GROWTH_TARGET_BYTES)}")
