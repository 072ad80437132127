"""A user's own loop gives what one plain process would, whatever happens to its workers."""

import os
import signal

import pytest
import torch

from tests.end_to_end.harness import BAD_INPUT, DONE, STOPPED, Job, Troupe
from tests.loop.cases import LOOPS, loop_job, train_alone


def check_result(troupe: Troupe, job: Job) -> None:
    run = troupe.run()
    model, figures = train_alone(job)
    torch.testing.assert_close(run.weights(), model, rtol=0, atol=1e-5)
    assert run.column("step", "step") == list(range(1, job["train.steps"] + 1))
    assert run.column("step", "loss") == pytest.approx(figures["loss"], abs=1e-5)
    # Each worker writes its state there once its loop is over.
    ends = [(troupe.folder / f"last-{rank}").read_text() for rank in range(len(run.pids()))]
    assert len(set(ends)) == 1


@pytest.mark.parametrize(
    "job",
    [
        loop_job(1),
        loop_job(3) | {"train.clip_norm": 0.5, "optimizer.warmup_steps": 4},
        loop_job(3, batch=2) | {"cluster.transport": "gloo"},
    ],
    ids=["alone", "uneven-shares", "an-empty-share"],
)
def test_it_matches_plain_pytorch(troupe: Troupe, job: Job) -> None:
    run = troupe.train(job, node=LOOPS)
    check_result(troupe, job)
    reported = [figures["target"] for figures in run.column("step", "losses")]
    assert reported == pytest.approx(train_alone(job)[1]["target"], abs=1e-5)


@pytest.mark.parametrize(
    ("point", "rank"), [("before_talking", 0), ("before_reducing", 1), ("in_update", 0)]
)
def test_the_others_go_on_when_a_worker_dies(troupe: Troupe, point: str, rank: int) -> None:
    job = loop_job(3, **{point: {"step": 6, "rank": rank, "action": "die"}})
    run = troupe.train(job, node=LOOPS)
    assert len(run.events("member_lost")) == 1
    assert run.column("recovered", "from") == ["memory"]
    check_result(troupe, job)


def test_a_spare_is_given_the_kept_state(troupe: Troupe) -> None:
    job = loop_job(2, before_reducing={"step": 5, "rank": 0, "action": "wait"})
    process, run = troupe.launch(job | {"cluster.spares": 1}, node=LOOPS), troupe.run()
    process.wait_for((troupe.folder / "before_reducing").exists, "step 5")
    spare = process.wait_for(lambda: run.members("spare"), "a spare")[0]["pid"]
    victim, survivor = run.pids()
    os.kill(victim, signal.SIGKILL)

    process.expect(DONE)
    assert set(run.pids()) == {survivor, spare}
    assert run.column("recovered", "from") == ["memory"]
    check_result(troupe, job)


def test_the_only_worker_comes_back_from_a_checkpoint(troupe: Troupe) -> None:
    job = loop_job(1, in_update={"step": 6, "action": "wait"}) | {"checkpoint.every": 4}
    process, run = troupe.launch(job, node=LOOPS), troupe.run()
    process.wait_for((troupe.folder / "in_update").exists, "step 6")
    process.wait_for(run.saved_steps, "a checkpoint")
    os.kill(run.pids()[0], signal.SIGKILL)

    process.expect(DONE)
    assert [(event["from"], event["step"]) for event in run.events("recovered")] == [
        ("checkpoint", 4)
    ]
    check_result(troupe, job)


def test_a_stopped_run_resumes_on_other_workers(troupe: Troupe) -> None:
    process, run = troupe.launch(loop_job(2, steps=10**9), node=LOOPS), troupe.run()
    process.wait_for(lambda: run.last_step() >= 4, "some steps")
    os.kill(process.pid, signal.SIGINT)
    process.expect(STOPPED)
    assert run.saved_steps() == [run.last_step()]
    assert not list(troupe.folder.glob("last-*"))

    job = loop_job(1, steps=run.last_step() + 5)
    troupe.train(job, node=LOOPS)
    check_result(troupe, job)


def test_an_exception_is_reported_once(troupe: Troupe) -> None:
    job = loop_job(2, before_reducing={"step": 4, "rank": 1, "action": "throw"})
    error = troupe.launch(job, node=LOOPS).only_error()
    assert "worker 1 failed in step 4: the loop threw: out of" in error
    assert troupe.run().saved_steps() == [3]  # by the other worker


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"returns_in": 3}, "step 3: the loop returned before next_step() gave false"),
        ({"in_update": {"step": 2, "action": "talk"}}, "only between next_step() and reduce"),
    ],
    ids=["returns-early", "talks-out-of-turn"],
)
def test_a_call_out_of_turn_fails_the_job(troupe: Troupe, options: dict, message: str) -> None:
    assert message in troupe.launch(loop_job(1, **options), node=LOOPS).only_error()


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (loop_job(1, keeps_bias=False), "steps a parameter that is not kept"),
        (loop_job(1) | {"model.options": None}, "model.options.batch is missing"),
        (loop_job(1) | {"model.kind": "regres"}, "regress"),
        (loop_job(1) | {"train.epochs": 1}, "a loop has none; give train.steps"),
        (loop_job(2) | {"cluster.stages": 2}, "cluster.stages: does not go with a loop"),
        (loop_job(1) | {"train.eval_every": 2}, "train.eval_every: does not go with a loop"),
        (loop_job(1) | {"train.patience": 2}, "train.patience: does not go with a loop"),
        (loop_job(1) | {"checkpoint.best": "loss"}, "checkpoint.best: does not go with a loop"),
    ],
    ids=["not-kept", "no-option", "misspelt", "epochs", "stages", "eval", "patience", "best"],
)
def test_mistakes_are_found_before_training(troupe: Troupe, job: Job, message: str) -> None:
    assert message in troupe.launch(job, "--check", node=LOOPS).expect(BAD_INPUT).stderr


def test_the_stock_program_says_that_it_has_no_loop(troupe: Troupe) -> None:
    assert "this program has no loop" in troupe.launch(loop_job(1)).expect(BAD_INPUT).stderr
