"""Workers join and leave a running job."""

import os
import signal
from pathlib import Path

from tests.end_to_end.cases import pipeline
from tests.end_to_end.harness import BAD_INPUT, DONE, STOPPED, Troupe, wait_until
from tests.end_to_end.same_bits import Ordeal


def has_ended(pid: int) -> bool:
    return not Path(f"/proc/{pid}").exists()


def test_scaling_up_and_down(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, {"cluster.workers": 1}).start()
    first = ordeal.run.pids()[0]
    troupe.command("scale", 3).expect(DONE)
    grown = ordeal.await_workers(3)
    assert first in grown

    troupe.command("scale", 2).expect(DONE)
    shrunk = ordeal.await_workers(2)
    (gone,) = set(grown) - set(shrunk)
    wait_until(lambda: has_ended(gone), "the third to exit")
    assert ordeal.run.column("member_left", "pid") == [gone]
    assert ordeal.run.events("member_lost") == []

    for wrong in ("0", "two", "1000000"):
        troupe.command("scale", wrong).expect(BAD_INPUT)
    ordeal.stop_and_check_bits()


def test_a_worker_that_joins_takes_its_share(troupe: Troupe) -> None:
    """Without `train.micro_batch` each replica has one, so its size tells the share."""
    ordeal = Ordeal(troupe, {"train.reproducible": None, "train.micro_batch": None}).start()
    newcomer = troupe.worker(
        ordeal.run.cluster()["scheduler"], key=ordeal.run.folder / "cluster.key"
    )
    assert newcomer.pid in ordeal.await_workers(2)
    assert ordeal.run.column("start", "micro_batch") == [24, 12]
    ordeal.stop()
    newcomer.expect(STOPPED)


def test_sigterm_makes_one_worker_leave(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, {"cluster.workers": 2}).start()
    leaver, stayer = ordeal.run.pids()
    os.kill(leaver, signal.SIGTERM)
    assert ordeal.await_workers(1) == [stayer]
    wait_until(lambda: has_ended(leaver), "it to exit")
    assert len(ordeal.process.family()) == 3, "it is not replaced"
    assert ordeal.run.saved_steps() == ordeal.run.events("member_lost") == []
    ordeal.stop_and_check_bits()


def test_the_last_copy_of_a_stage_saves_before_it_leaves(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, pipeline("gpipe", 2)).start()
    leaver = ordeal.run.pids()[1]
    os.kill(leaver, signal.SIGTERM)
    ordeal.await_workers(2, without=(leaver,))
    assert ordeal.run.column("start", "from_step")[1:] == ordeal.run.saved_steps()
    assert not (ordeal.run.folder / "logs/undone.jsonl").exists(), "no step is run again"
    ordeal.stop_and_check_bits()
