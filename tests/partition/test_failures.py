"""A lost worker costs no step. TROUPE_SOAK sets how many random kills there are."""

import os
import random
import signal
import time

import pytest

from tests.end_to_end.cases import ENDLESS, pipeline
from tests.end_to_end.harness import DONE
from tests.end_to_end.resnet import resnet_case
from tests.end_to_end.same_bits import REPRODUCIBLE, Ordeal
from tests.partition.layouts import GLOO, partition

KILLS = int(os.environ.get("TROUPE_SOAK", "4"))


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)


def assert_no_step_ran_twice(run):
    assert set(run.column("recovered", "from")) <= {"memory"}
    assert not (run.folder / "logs/undone.jsonl").exists()


@pytest.mark.parametrize("kind", ["optimizer", "parameters"])
def test_three_go_on_when_any_one_of_four_is_killed(troupe, kind):
    ordeal = Ordeal(troupe, partition(kind, 4)).start()
    for rank in range(4):
        victim = ordeal.run.pids()[rank]
        kill(victim)
        ordeal.await_workers(4, without=(victim,))
    assert ordeal.run.column("recovered", "workers") == [3] * 4
    assert ordeal.run.saved_steps() == []
    assert_no_step_ran_twice(ordeal.run)
    ordeal.stop_and_check_bits()


@pytest.mark.parametrize(
    "layout",
    [
        partition("parameters", 2) | GLOO,
        partition("parameters", 3) | {"cluster.spares": 1, "model.freeze": ["4.*"]},
        partition("parameters") | pipeline("1f1b", 2, replicas=2),
        partition("none", parity=True) | pipeline("gpipe", 2, replicas=2),
    ],
    ids=["to-one", "spare", "pipelined", "copies"],
)
def test_other_layouts_lose_a_worker(troupe, layout):
    ordeal = Ordeal(troupe, layout).start()
    for rank in (0, -1):
        victim = ordeal.run.pids()[rank]
        kill(victim)
        ordeal.await_workers(layout["cluster.workers"], without=(victim,))
    assert len(ordeal.run.events("recovered")) == 2
    assert_no_step_ran_twice(ordeal.run)
    ordeal.stop_and_check_bits()


def test_a_stages_only_copy_is_rebuilt_with_its_buffers(troupe):
    ordeal = Ordeal(troupe, {})
    changes = {"model.dropout": None, "model.freeze": ["fc.bias"], "cluster.parity": True}
    ordeal.job = resnet_case(troupe).job(REPRODUCIBLE | ENDLESS | changes | pipeline("1f1b", 3))
    ordeal.launch().await_steps(3)
    for stage in range(3):
        kill(ordeal.run.pids()[stage])
        ordeal.process.wait_for(lambda n=stage: len(ordeal.run.events("recovered")) > n, "that")
    assert_no_step_ran_twice(ordeal.run)
    ordeal.stop_and_check_bits()


@pytest.mark.parametrize(
    ("parity", "victims", "words"),
    [(True, 2, "of one parity group are both lost"), (False, 1, "had no parity")],
)
def test_the_log_says_why_it_goes_back_to_a_checkpoint(troupe, parity, victims, words):
    ordeal = Ordeal(troupe, partition("parameters", 4, parity)).start()
    pids = ordeal.run.pids()[:victims]
    for pid in pids:  # so that no recovery comes between
        os.kill(pid, signal.SIGSTOP)
    kill(*pids)
    ordeal.process.wait_for(lambda: ordeal.run.events("recovered"), "its recovery")
    assert ordeal.run.column("recovered", "from") == ["checkpoint"]
    assert words in ordeal.process.output
    ordeal.stop_and_check_bits()


def test_it_shrinks_and_grows_on_request(troupe):
    ordeal = Ordeal(troupe, partition("parameters", 4)).start()
    for workers in (3, 1, 4):
        troupe.command("scale", workers).expect(DONE)
        ordeal.await_workers(workers)
    assert len(ordeal.run.saved_steps()) == 2
    assert_no_step_ran_twice(ordeal.run)
    ordeal.stop_and_check_bits()


def test_random_kills(troupe):
    """Each comes at any moment once the last is healed, also while its replacement joins."""
    lots = random.Random(KILLS)
    ordeal = Ordeal(troupe, partition("parameters", 4)).start()
    dead = set()
    for number in range(KILLS):
        ordeal.process.wait_for(lambda: len(set(ordeal.run.pids()) - dead) >= 2, "a second worker")
        ordeal.await_steps(1)
        time.sleep(lots.choice([0.02, 1]) * lots.random())  # picks the moment
        role = "scheduler" if number % 8 == 2 else "worker"
        victim = lots.choice(ordeal.run.members(role))["pid"]
        dead.add(victim)
        kill(victim)
        ordeal.process.wait_for(lambda n=number: len(ordeal.run.events("recovered")) > n, "that")
    assert_no_step_ran_twice(ordeal.run)
    ordeal.stop_and_check_bits()
