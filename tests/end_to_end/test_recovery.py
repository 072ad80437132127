"""Real processes die, and the job ends with the bits of one in which none did."""

import json
import os
import re
import signal

import pytest

from tests.end_to_end.cases import ENDLESS, mlp_case, pipeline
from tests.end_to_end.harness import DONE, STOPPED, Job, Troupe, wait_until
from tests.end_to_end.resnet import resnet_case
from tests.end_to_end.same_bits import REPRODUCIBLE, Ordeal


@pytest.mark.parametrize(
    ("changes", "ranks"),
    [
        ({"cluster.workers": 2}, [0]),
        ({"cluster.workers": 3, "cluster.transport": "gloo"}, [1]),
        ({"cluster.workers": 3}, [0, 2]),
        (pipeline("1f1b", 2, replicas=2), [0, 3]),
    ],
    ids=["rank-0", "gloo", "two-at-once", "pipeline"],
)
def test_killed_workers_are_replaced(troupe: Troupe, changes: Job, ranks: list[int]) -> None:
    ordeal = Ordeal(troupe, changes).start()
    before = ordeal.run.pids()
    victims = tuple(before[rank] for rank in ranks)
    for victim in victims:
        os.kill(victim, signal.SIGKILL)

    after = ordeal.await_workers(len(before), without=victims)
    assert set(before) - set(victims) < set(after)
    assert sorted(ordeal.run.column("member_lost", "pid")) == sorted(victims)
    assert set(ordeal.run.column("recovered", "from")) == {"memory"}
    ordeal.stop_and_check_bits()


def test_the_only_copy_of_a_stage_comes_back_from_a_checkpoint(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, pipeline("interleaved", 2) | {"checkpoint.every": 50}).start()
    ordeal.process.wait_for(ordeal.run.saved_steps, "a checkpoint")
    survivor, victim = ordeal.run.pids()
    os.kill(victim, signal.SIGKILL)

    recovered = ordeal.process.wait_for(lambda: ordeal.run.events("recovered"), "its recovery")
    assert survivor in ordeal.run.pids()
    assert (recovered[0]["from"], recovered[0]["step"] % 50) == ("checkpoint", 0)
    assert recovered[0]["step"] > 0
    ordeal.stop_and_check_bits()


def test_a_spare_steps_in(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, {"cluster.workers": 2, "cluster.spares": 1}).start()
    spare = ordeal.process.wait_for(lambda: ordeal.run.members("spare"), "a spare")[0]["pid"]
    victim, survivor = ordeal.run.pids()
    os.kill(victim, signal.SIGKILL)

    assert set(ordeal.await_workers(2, without=(victim,))) == {survivor, spare}
    assert ordeal.run.column("start", "workers") == [2, 2]
    ordeal.process.wait_for(lambda: ordeal.run.members("spare"), "the next spare")
    ordeal.stop_and_check_bits()


@pytest.mark.parametrize("transport", ["shm", "gloo"])
def test_a_frozen_worker_that_wakes_does_no_harm(troupe: Troupe, transport: str) -> None:
    changes = {"cluster.workers": 2, "cluster.lease": 3, "cluster.transport": transport}
    ordeal = Ordeal(troupe, changes).start()
    sleeper, survivor = ordeal.run.pids()
    os.kill(sleeper, signal.SIGSTOP)
    assert survivor in ordeal.await_workers(2, without=(sleeper,))

    os.kill(sleeper, signal.SIGCONT)
    wait_until(lambda: sleeper not in ordeal.process.family(), "it to be sent away")
    ordeal.await_steps()
    assert "silent for 3 s" in ordeal.run.events("member_lost")[0]["cause"]
    ordeal.stop_and_check_bits()


def test_a_killed_scheduler_is_started_again(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, pipeline("1f1b", 2)).start()
    before = ordeal.run.cluster()
    (troupe.folder / "run.toml").write_text("the user has moved on")
    os.kill(before["members"][0]["pid"], signal.SIGKILL)

    recovered = ordeal.process.wait_for(lambda: ordeal.run.events("recovered"), "its recovery")
    assert recovered[0]["from"] == "memory"
    after = ordeal.run.cluster()
    assert (after["scheduler"], after["members"][1:]) == (
        before["scheduler"],
        before["members"][1:],
    )
    assert not re.search(r"step \d+/0\b", ordeal.process.stdout)

    # A stop that comes while the scheduler is starting again still saves.
    os.kill(after["members"][0]["pid"], signal.SIGKILL)
    ordeal.process.wait_for(lambda: ordeal.process.stderr.count("started again") == 2, "that")
    ordeal.stop()
    assert ordeal.run.saved_steps() == [ordeal.run.last_step()]
    ordeal.check_bits()


def test_a_user_starts_a_killed_scheduler_again_with_the_same_command(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, {"cluster.workers": 2})
    ordeal.process, address = troupe.scheduler(ordeal.job)
    workers = [troupe.worker(address) for _ in range(2)]
    ordeal.await_steps()
    ordeal.process.kill_family()

    ordeal.process, again = troupe.scheduler(ordeal.job)
    assert again == address
    ordeal.process.wait_for(lambda: ordeal.run.events("recovered"), "its recovery")
    assert set(ordeal.run.pids()) == {worker.pid for worker in workers}
    ordeal.stop()
    for worker in workers:
        worker.expect(STOPPED)
    ordeal.check_bits()


def test_batch_norm_statistics_survive(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, {})
    changes = REPRODUCIBLE | ENDLESS | {"model.dropout": None, "cluster.workers": 2}
    ordeal.job = resnet_case(troupe).job(changes)
    ordeal.start()
    victim = ordeal.run.pids()[0]
    os.kill(victim, signal.SIGKILL)
    ordeal.await_workers(2, without=(victim,))
    ordeal.stop_and_check_bits()


@pytest.mark.parametrize(
    "changes",
    [
        {"cluster.workers": 3, "train.average": "weights", "train.average_every": 3},
        {"cluster.workers": 4, "cluster.shards": 2},
    ],
    ids=["averaged-weights", "shards"],
)
def test_other_modes_go_on_from_memory_and_keep_what_they_have_learnt(
    troupe: Troupe, changes: Job
) -> None:
    whole_batches = {"data.drop_last": True, "data.shuffle": True}  # so all replicas have a part
    process, run = mlp_case(troupe).start(ENDLESS | whole_batches | changes)
    process.wait_for(lambda: run.last_step() > 1000, "it had learnt")
    victim = run.pids()[0]
    os.kill(victim, signal.SIGKILL)
    process.wait_for(
        lambda: run.column("start", "workers")[1:].count(changes["cluster.workers"]), "its return"
    )
    returned = run.events("start")[-1]["from_step"]
    process.wait_for(lambda: run.last_step() > returned + 20, "more steps")
    troupe.command("stop").expect(DONE)

    losses = run.column("step", "loss")
    assert run.column("step", "step") == list(range(1, len(losses) + 1))
    assert run.column("recovered", "from") == ["memory"]
    assert max(losses[1000:]) < losses[0] / 2


def test_status_says_who_waits_for_whom(troupe: Troupe) -> None:
    process, run = mlp_case(troupe).start(ENDLESS | {"cluster.workers": 2, "cluster.lease": 1000})

    def status() -> dict:
        return json.loads(troupe.command("status", "--json").expect(DONE).stdout)

    training = status()
    assert (training["phase"], training["generation"]) == ("training", 1)
    assert training["step"] > 0 and training["samples_per_second"] > 0
    assert [(row["rank"], row["pid"]) for row in training["members"]] == list(enumerate(run.pids()))

    os.kill(run.pids()[1], signal.SIGSTOP)
    process.wait_for(lambda: status()["members"][1]["silent_seconds"] > 3, "it was missed")
    table = troupe.command("status").expect(DONE).stdout.splitlines()
    assert "for worker 1" in table[2]
    assert "silent for" in table[3]

    process.kill_family()
    assert status()["phase"] == "interrupted"
