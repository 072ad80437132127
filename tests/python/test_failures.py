"""A script keeps its bits through stops and kills. TROUPE_SOAK sets how many kills."""

import os
import random
import signal

import pytest

from tests.end_to_end.harness import DONE, STOPPED, Troupe
from tests.python.scripts import CASES, kill, launch, train

SAME = {"train.reproducible": True}
KILLS = int(os.environ.get("TROUPE_SOAK", "3"))
STEPS = 600 + 60 * KILLS  # they are slow until the last kill, and so outlast it


@pytest.fixture(scope="module")
def calm_hash(tmp_path_factory):
    troupe = Troupe(tmp_path_factory.mktemp("calm"))
    yield train(troupe, None, CASES, "language_model", settings=SAME).model_hash()
    troupe.close()


def test_a_stop_and_a_resume_on_other_workers_keep_the_bits(troupe, calm_hash):
    run, hold = troupe.run(), troupe.folder / "hold"
    for workers, step, send in ((None, 3, os.kill), (3, 12, os.killpg)):
        hold.write_text(str(step))
        process = launch(troupe, workers, CASES, "language_model", settings=SAME, READERS="1")
        process.wait_for(lambda step=step: run.last_step() > step, "steps")
        send(process.pid, signal.SIGINT)
        assert "Traceback" not in process.expect(STOPPED).output
        assert run.saved_steps()[-1] == run.last_step() < 30
    hold.unlink()
    assert train(troupe, 2, CASES, "language_model", settings=SAME).model_hash() == calm_hash


def test_random_kills_of_workers_and_the_scheduler_keep_the_bits(troupe):
    draws, hold = random.Random(KILLS), troupe.folder / "hold"
    settings = SAME | {"train.steps": STEPS, "checkpoint.every": 50}
    hold.touch()
    process, run = launch(troupe, 3, CASES, "language_model", settings=settings), troupe.run()
    dead = set()

    def has_healed():
        return run.last_step() > step and len(set(run.pids()) - dead) >= needed

    for number in range(KILLS):
        step, needed = run.last_step(), draws.choice([1, 2, 3])
        process.wait_for(has_healed, "a recovery")
        role = "scheduler" if number % 4 == 1 else "worker"
        victim = draws.choice([one["pid"] for one in run.members(role) if one["pid"] not in dead])
        dead.add(victim)
        kill(victim)
    hold.unlink()
    calm = train(troupe, None, CASES, "language_model", name="calm", settings=settings)
    process.expect(DONE)
    assert run.column("step", "step") == list(range(1, STEPS + 1))
    assert run.model_hash() == calm.model_hash()
