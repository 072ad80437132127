"""Processes that read and batch for the workers, and what each process knows of its place."""

import os
import re
import signal

from tests.end_to_end.cases import ENDLESS, mlp_case
from tests.end_to_end.harness import DONE, Troupe
from tests.end_to_end.odd_models import odd_case
from tests.end_to_end.same_bits import REPRODUCIBLE, Ordeal


def test_samplers_make_every_batch_and_change_no_bit(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    run = case.run(REPRODUCIBLE | {"cluster.workers": 2, "cluster.samplers": 2})
    alone = case.run(REPRODUCIBLE, "alone")
    assert run.model_hash() == alone.model_hash()
    assert run.column("eval", "accuracy") == alone.column("eval", "accuracy")

    assert [row["rank"] for row in run.members("sampler")] == [0, 1]
    logs = [(run.folder / f"logs/sampler-{index}.log").read_text() for index in (0, 1)]
    served = [int(re.findall(r"served (\d+) batches", log)[0]) for log in logs]
    assert min(served) > 0
    assert sum(served) >= 5 * (17 + 8), "five epochs of training and test micro-batches"


def test_lost_samplers_are_replaced_and_hold_nothing_up(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, {"cluster.samplers": 1, "cluster.lease": 3}).start()
    for fate in (signal.SIGKILL, signal.SIGSTOP):
        victim = ordeal.run.members("sampler")[0]["pid"]
        os.kill(victim, fate)

        def is_replaced(old: int = victim) -> bool:
            return [row["pid"] != old for row in ordeal.run.members("sampler")] == [True]

        ordeal.process.wait_for(is_replaced, "its replacement")
        ordeal.await_steps(100)
    assert ordeal.run.column("member_lost", "role") == ["sampler"] * 2
    assert len(ordeal.run.events("start")) == 1
    ordeal.stop_and_check_bits()


def test_a_sampler_may_be_started_by_hand(troupe: Troupe) -> None:
    scheduler, address = troupe.scheduler(mlp_case(troupe).job({"cluster.samplers": 1}))
    worker = troupe.worker(address)
    scheduler.wait_for(lambda: "waiting for 1 more sampler" in scheduler.stderr, "it said so")
    sampler = troupe.worker(address, role="sampler")
    for process in (scheduler, worker, sampler):
        process.expect(DONE)
    assert re.search(r"served [1-9]", sampler.stderr)


def test_each_process_knows_its_place_and_waits_at_its_roles_barrier(troupe: Troupe) -> None:
    """On its first batch each leaves a file, waits at the barrier, and counts those of its role."""
    case = odd_case(troupe, "throws")
    kinds = {"model.kind": "roll_call", "data.kind": "roll_call"}
    process, run = case.start(ENDLESS | kinds | {"cluster.workers": 2, "cluster.samplers": 3})

    def roll() -> list[str]:
        logs = "".join(log.read_text() for log in (run.folder / "logs").glob("*er-?.log"))
        lines = sorted(re.findall("roll call.*", logs))
        return lines if len(lines) == 5 else []

    said = process.wait_for(roll, "all had answered")
    assert said == [
        f"roll call: {role} {rank} of {count}, {first + rank} of 5 in all, with {count} present"
        for role, first, count in (("sampler", 2, 3), ("worker", 0, 2))
        for rank in range(count)
    ]
