"""Many kills at random moments. CI runs a few; TROUPE_SOAK=N asks for N of each kind."""

import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.end_to_end.cases import SCHEDULES, pipeline
from tests.end_to_end.harness import Job, Troupe, wait_until
from tests.end_to_end.same_bits import Ordeal

KILLS = int(os.environ.get("TROUPE_SOAK", "4"))


def random_layout(lots: random.Random) -> Job:
    stages = lots.choice([1, 1, 2, 3])
    layout = pipeline(lots.choice(SCHEDULES), stages, lots.randint(1, 4 // stages))
    return layout | {"cluster.transport": lots.choice(["shm", "gloo"])}


def holdings_of(pid: int) -> tuple[int, int, int]:
    """Its descriptors, shared segments and threads."""
    process = Path(f"/proc/{pid}")
    return (
        len(list((process / "fd").iterdir())),
        (process / "maps").read_text().count("troupe-group"),
        len(list((process / "task").iterdir())),
    )


def test_everything_is_killed_and_resumed_on_another_layout(troupe: Troupe) -> None:
    """With a checkpoint every other step, one is nearly always being written."""
    lots = random.Random(0)
    ordeal = Ordeal(troupe, {"checkpoint.every": 2})
    for _ in range(KILLS):
        starts = len(ordeal.run.events("start"))
        ordeal.launch(random_layout(lots))
        ordeal.process.wait_for(lambda n=starts: len(ordeal.run.events("start")) > n, "its start")
        time.sleep(lots.uniform(0, 0.3))  # picks the moment, and waits for nothing
        os.killpg(ordeal.process.pid, signal.SIGKILL)
        wait_until(lambda: not ordeal.process.family(), "all to die")
    assert "damaged" not in (ordeal.run.folder / "logs/scheduler.log").read_text()
    ordeal.check_bits()


@pytest.mark.parametrize("stages", [1, 2])
def test_single_processes_are_killed(troupe: Troupe, stages: int) -> None:
    """Each of the two layouts gets half of the kills."""
    lots = random.Random(stages)
    layout = pipeline("1f1b", stages, replicas=4 - stages)
    workers = layout["cluster.workers"]
    transport = {"cluster.transport": "shm" if stages == 1 else "gloo"}
    limits = {"checkpoint.every": 200, "cluster.max_restarts": 1000}
    ordeal = Ordeal(troupe, layout | transport | limits).start()
    supervisor, segments = ordeal.process.pid, set(os.listdir("/dev/shm"))

    def resources() -> list[tuple[int, int, int]]:
        members = [member["pid"] for member in ordeal.run.cluster()["members"]]
        return [holdings_of(pid) for pid in (supervisor, *members)]

    def is_no_larger_than(before: list[tuple[int, int, int]]) -> bool:
        with suppress(OSError):
            now = resources()
            pairs = zip(sum(now, ()), sum(before, ()), strict=False)
            return len(now) == len(before) and all(late <= early for late, early in pairs)
        return False

    at_first = resources()
    victims: list[int] = []
    while len(victims) < KILLS // 2:
        time.sleep(lots.uniform(0, 0.2))
        if children := sorted(set(ordeal.process.family()) - {supervisor, *victims}):
            victims.append(lots.choice(children))
            os.kill(victims[-1], signal.SIGKILL)
        if lots.random() < 0.5:  # or else the next comes during the recovery
            ordeal.await_workers(workers, without=tuple(victims))

    ordeal.await_workers(workers, without=tuple(victims))
    ordeal.process.wait_for(lambda: is_no_larger_than(at_first), "it held no more than at first")
    assert len(ordeal.process.family()) == 2 + workers
    ordeal.stop_and_check_bits()
    assert set(os.listdir("/dev/shm")) <= segments
