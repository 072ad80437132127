"""With `train.average = "weights"`, replicas step alone, and `[outer]` steps on their changes."""

import os
import signal

import pytest
from safetensors.torch import load_file

from tests.end_to_end import reference
from tests.end_to_end.cases import BATCH, mlp_case, pipeline
from tests.end_to_end.harness import BAD_INPUT, DONE, STOPPED
from tests.network.streaming import ALONE, DILOCO, FOR_EVER, STREAMING, train_apart


@pytest.mark.parametrize(
    "changes",
    [
        {"cluster.workers": 2, "train.average_every": 1},
        # The short batch has two micro-batches, which leaves the third replica nothing.
        {"cluster.workers": 3, "train.average_every": 6, "train.clip_norm": 1.0},
        {"cluster.workers": 4, "cluster.stages": 2, "train.average_every": 6, "train.clip_norm": 1},
        {"cluster.workers": 2} | DILOCO | {"outer.nesterov": False, "checkpoint.every": 5},
        {"cluster.workers": 3, "cluster.transport": "gloo"} | STREAMING,
        {"cluster.workers": 2} | STREAMING | {"train.average_every": 7, "outer.overlap": 1},
        {"cluster.workers": 4, "cluster.shards": 2} | DILOCO | {"outer.overlap": 6},
    ],
    ids=["every-step", "clipped", "two-stages", "momentum", "streaming", "uneven-turns", "shards"],
)
def test_matches_replicas_that_step_alone(troupe, changes):
    case = mlp_case(troupe)
    job = case.job(ALONE | {"optimizer.momentum": 0.9} | changes)
    reference.assert_matches(troupe.train(job), train_apart(job, case))


@pytest.mark.parametrize("workers", [2, 3])
def test_rounded_changes_stay_near_exact_ones(troupe, workers):
    case = mlp_case(troupe)
    small_steps = {"cluster.workers": workers, "optimizer.lr": 1e-4, "train.steps": 300}
    job = case.job(ALONE | STREAMING | small_steps | {"train.eval_every": 300})
    expected = train_apart(job, case)
    weights = troupe.train(job | {"outer.wire": "int4"}).weights()
    moved = reference.largest_difference(expected.start, expected.end)
    assert 1e-4 * moved < reference.largest_difference(weights, expected.end) < 0.01 * moved


def test_the_copies_of_a_tied_weight_stay_equal(troupe):
    """A checkpoint has only the first copy, so that alone must score as the two did."""
    text = troupe.folder / "text.txt"
    text.write_text(" ".join(map(str, range(500))))
    sizes = {"model.layers": 2, "model.heads": 2, "model.width": 16, "model.context": 8}
    job = {"model.kind": "gpt2", "data.kind": "text", "data.train": text, "data.validation": 0.2}
    job |= {"train.steps": 15, "train.batch": 30, "optimizer.lr": 0.1, "sample.length": 0}
    job |= sizes | ALONE | STREAMING | pipeline("1f1b", 2, 3) | {"outer.wire": "int4"}
    run = troupe.train(job | {"cluster.device": "cpu"})
    whole = {"cluster.stages": 1, "cluster.workers": 1, "outer.wire": None, "optimizer.lr": 0}
    again = troupe.train(job | whole | {"model.init": run.model_file}, name="again")
    assert again.column("eval", "loss")[0] == pytest.approx(run.column("eval", "loss")[-1], 1e-6)


def test_a_checkpoint_has_the_outer_state_and_the_residuals(troupe):
    """Plain SGD has no state of its own, of which a checkpoint would have only one replica's."""
    case = mlp_case(troupe)
    job = ALONE | DILOCO | {"cluster.workers": 2, "outer.fragments": 3, "outer.wire": "int8"}
    unbroken = case.run(job | {"train.steps": 14}, "unbroken").weights()
    run = case.run(job | {"train.steps": 9})
    stored = [key for part in run.checkpoint(9).glob("*.safetensors") for key in load_file(part)]
    assert {key.rpartition("/")[0] for key in stored} >= {
        "outer/weights",
        "outer/momentum",
        "residual/0_of_2",
        "residual/1_of_2",
    }
    reference.assert_same_weights(case.run(job | {"train.steps": 14}).weights(), unbroken)
    more = case.run(job | {"cluster.workers": 3})
    assert more.column("start", "from_step") == [0, 9, 14]


@pytest.mark.parametrize(
    "layout", [{"cluster.workers": 3}, pipeline("1f1b", 2, 2)], ids=["replicas", "pipelined"]
)
def test_it_goes_on_from_memory_through_kills_and_changes_of_size(troupe, layout):
    changes = ALONE | FOR_EVER | STREAMING | layout | {"outer.wire": "int4"}
    process, run = mlp_case(troupe).start(changes)
    size = layout["cluster.workers"]

    def await_workers(count, without=None):
        process.wait_for(lambda: len(run.pids()) == count and without not in run.pids(), "that")
        goal = run.last_step() + 50
        process.wait_for(lambda: run.last_step() > goal, "more steps")

    process.wait_for(lambda: run.last_step() > 1000, "it had learnt")
    for rank in (0, -1):
        victim = run.pids()[rank]
        os.kill(victim, signal.SIGKILL)
        await_workers(size, without=victim)
    for count in (2, size):
        troupe.command("scale", count).expect(DONE)
        await_workers(count)
    troupe.command("stop").expect(DONE)

    losses = run.column("step", "loss")
    assert run.column("step", "step") == list(range(1, len(losses) + 1))
    assert run.column("recovered", "from") == ["memory"] * 2
    assert max(losses[1000:]) < losses[0] / 2
    assert run.column("start", "from_step")[-1] % STREAMING["train.average_every"] == 0


def test_it_saves_before_each_replica_lets_a_worker_go(troupe):
    process, run = mlp_case(troupe).start(ALONE | FOR_EVER | DILOCO | pipeline("1f1b", 2, 2))
    process.wait_for(lambda: run.last_step() > 100, "steps")
    pids, scheduler = run.pids(), run.members("scheduler")[0]["pid"]
    os.kill(scheduler, signal.SIGSTOP)  # so that it hears of both at once
    for pid in (pids[0], pids[3]):
        os.kill(pid, signal.SIGTERM)
    os.kill(scheduler, signal.SIGCONT)
    process.wait_for(lambda: len(run.events("member_left")) == 2, "they had left")
    process.wait_for(lambda: run.pids() and not {pids[0], pids[3]} & set(run.pids()), "the rest")
    generation = run.cluster()["generation"]
    process.wait_for(lambda: generation in run.column("start", "generation"), "their start")
    assert run.column("start", "from_step")[-1] > 100


def test_a_stop_does_not_wait_for_the_end_of_a_long_round(troupe):
    long_round = {"cluster.workers": 2, "train.average_every": 10**6, "checkpoint.grace": 20}
    case = mlp_case(troupe, (12, 2000, 2000, 5))
    process, run = case.start(ALONE | FOR_EVER | long_round)
    process.wait_for(lambda: run.last_step() > 20, "steps")
    os.kill(process.pid, signal.SIGTERM)
    process.expect(STOPPED)
    assert run.saved_steps() == [run.last_step()]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"train.micro_batch": BATCH}, "work for only 1 of 2 replicas"),
        ({"outer.fragments": 7}, "outer.fragments: must be at most train.average_every (6)"),
        ({"outer.overlap": 3}, "outer.overlap: must be at most"),
        ({"outer.momentum": 0}, "outer.nesterov: needs a momentum"),
        ({"train.average": None, "train.average_every": None}, "train.average"),
    ],
)
def test_mistakes_are_refused(troupe, changes, cause):
    job = mlp_case(troupe).job(ALONE | STREAMING | {"cluster.workers": 2} | changes)
    assert cause in troupe.ctl("check", job).expect(BAD_INPUT).stderr
