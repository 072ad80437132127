"""An output folder that is cleared, moved or taken while its job runs, and what `status` tells."""

import json
import os
import re
import shutil
import signal

import pytest

from tests.end_to_end.cases import ENDLESS, mlp_case
from tests.end_to_end.harness import BAD_INPUT, BUILD, CTL, DONE, FAILED, STOPPED, Troupe
from tests.end_to_end.same_bits import Ordeal

NO_LOCKS = {"env": os.environ | {"LD_PRELOAD": str(BUILD / "test-bin/libtest-no-locks.so")}}


def status_of(troupe: Troupe) -> dict:
    return json.loads(troupe.command("status", "--json").expect(DONE).stdout)


def test_a_job_whose_folder_is_moved_leaves_the_next_one_alone(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    old, run = case.start(ENDLESS | {"checkpoint.every": 5})
    os.killpg(old.pid, signal.SIGSTOP)
    run.folder.rename(troupe.folder / "moved")
    before = case.run({"seed": 1}).events(), run.saved_steps(), run.model_hash()
    os.killpg(old.pid, signal.SIGCONT)
    assert "was removed or moved" in old.only_error()
    assert (run.events(), run.saved_steps(), run.model_hash()) == before


def test_a_job_whose_folder_is_emptied_ends(troupe: Troupe) -> None:
    process, run = mlp_case(troupe).start(ENDLESS)
    (run.folder / "inputs.json").unlink()
    assert "inputs.json was removed" in process.only_error()


def test_what_is_cleared_away_is_made_again(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, {"cluster.workers": 2}).start()
    (ordeal.run.folder / ".lock").unlink()
    for name in ("logs", ".unpublished"):
        shutil.rmtree(ordeal.run.folder / name, ignore_errors=True)
    victim = ordeal.run.pids()[0]
    os.kill(victim, signal.SIGKILL)
    ordeal.await_workers(2, without=(victim,))
    assert "recovered" in (ordeal.run.folder / "logs/scheduler.log").read_text()
    assert "is in use" in troupe.launch(ordeal.job).expect(BAD_INPUT).stderr
    ordeal.stop_and_check_bits()


@pytest.mark.parametrize("cut", [os.remove, lambda path: os.truncate(path, 300)], ids=["rm", "cut"])
def test_a_history_that_is_cut_in_a_run_gets_a_notice(troupe: Troupe, cut) -> None:
    process, run = mlp_case(troupe).start(ENDLESS)
    process.wait_for(lambda: run.last_step() > 100, "step 100")
    cut(run.folder / "metrics.jsonl")
    process.wait_for(lambda: "the history has a gap" in process.stderr, "its notice")
    troupe.command("stop").expect(DONE)
    assert run.column("step", "step")[-1] == run.saved_steps()[-1]


def test_a_history_that_is_cut_between_starts_gets_a_notice(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    history = case.run().folder / "metrics.jsonl"
    history.write_text("".join(history.read_text().splitlines(keepends=True)[:3]))
    said = troupe.launch(case.job({"train.steps": 22})).expect(DONE).stderr
    assert "metrics.jsonl ends at step 2 and the run goes on from step 20" in said


def test_a_model_that_cannot_be_written_is_a_failure_that_loses_nothing(troupe: Troupe) -> None:
    case, longer = mlp_case(troupe), {"train.steps": 22}
    run = case.run()
    run.model_file.unlink()
    run.model_file.mkdir()
    assert "the last step is saved" in troupe.launch(case.job(longer)).only_error()
    assert "model.safetensors" in run.events("failed")[0]["cause"]
    assert not (run.folder / ".unpublished").exists()
    run.model_file.rmdir()
    assert case.run(longer).model_hash() == case.run(longer, name="calm").model_hash()


def test_a_file_system_without_locks(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    process, run = case.start(ENDLESS, **NO_LOCKS)
    assert "refuses locks" in process.stderr
    assert "is in use" in troupe.launch(case.job(ENDLESS), **NO_LOCKS).expect(BAD_INPUT).stderr
    troupe.start(CTL, "stop", "run", **NO_LOCKS).expect(DONE)
    process.expect(STOPPED)

    process = troupe.launch(case.job(ENDLESS), **NO_LOCKS)
    process.wait_for(lambda: len(run.events("start")) == 2, "its start")
    elsewhere = run.cluster()
    elsewhere["members"][0]["host"] = "another"
    (run.folder / "cluster.json").write_text(json.dumps(elsewhere))
    troupe.launch(case.job(ENDLESS), **NO_LOCKS)
    assert "has been taken over by another job" in process.only_error()


def test_a_longer_cosine_run_says_that_its_rate_jumps(troupe: Troupe) -> None:
    case, cosine = mlp_case(troupe), {"optimizer.schedule": "cosine"}
    last = case.run(cosine).column("step", "lr")[-1]
    said = troupe.launch(case.job(cosine | {"train.steps": 200})).expect(DONE).stderr
    rates = re.search(r"jumps from (\S+) to (\S+) at step 20", said).groups()
    assert list(map(float, rates)) == pytest.approx(
        [last, troupe.run().column("step", "lr")[20]], rel=0.01
    )
    case.run(name="constant")
    assert (
        "jumps"
        not in troupe.launch(case.job({"train.steps": 30}), name="constant").expect(DONE).stderr
    )


def test_status_has_the_loss_the_time_left_and_the_cause(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    process, run = case.start(ENDLESS)
    live = process.wait_for(lambda: (now := status_of(troupe))["seconds_left"] and now, "a pace")
    assert re.search(r", loss \S+, [\d:]+ left\n", troupe.command("status").expect(DONE).stdout)
    troupe.command("stop").expect(DONE)
    assert live["loss"] == run.column("step", "loss")[live["step"] - 1]

    troupe.launch(case.job({"optimizer.lr": 1e30}), "--overwrite").expect(FAILED)
    stored = status_of(troupe)
    assert (stored["phase"], stored["last_step"], stored["seconds_left"]) == ("failed", 20, None)
    assert stored["loss"] == run.column("step", "loss")[-1]
    assert "non-finite" in stored["cause"]
    assert f"cause: {stored['cause']}" in troupe.command("status").expect(DONE).stdout
