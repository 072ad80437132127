"""Runs that are stopped, resumed and extended."""

import os
import re
import signal
from collections.abc import Callable

import pytest

from tests.end_to_end.cases import OPTIMIZERS_WITH_OPTIONS, mlp_case, pipeline, tolerance_of
from tests.end_to_end.harness import BAD_INPUT, DONE, STOPPED, Troupe
from tests.end_to_end.reference import assert_matches
from tests.end_to_end.resnet import resnet_case
from tests.end_to_end.same_bits import REPRODUCIBLE, Ordeal


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.killpg, signal.SIGTERM), (os.kill, signal.SIGTERM)],
    ids=["ctrl-c", "pre-emption", "sigterm"],
)
def test_a_signal_saves_first(
    troupe: Troupe, send: Callable[[int, int], None], number: signal.Signals
) -> None:
    ordeal = Ordeal(troupe, pipeline("1f1b", 2)).start()
    send(ordeal.process.pid, number)

    message = ordeal.process.expect(STOPPED).stderr
    assert ordeal.process.family() == []
    last = ordeal.run.events()[-1]
    assert (last["event"], last["step"]) == ("stopped", ordeal.run.last_step())
    assert ordeal.run.saved_steps() == [last["step"]]
    assert re.fullmatch(rf"stopped after step {last['step']}: .*{number.name}\n", message)

    ordeal.job |= pipeline("1f1b", 1, replicas=3)
    ordeal.check_bits()
    assert ordeal.run.column("start", "from_step") == [0, last["step"]]


def test_a_stop_that_cannot_save_ends_within_the_grace(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, {"checkpoint.grace": 1, "cluster.lease": 1000}).start()
    os.kill(ordeal.run.pids()[0], signal.SIGSTOP)
    ordeal.stop()
    assert "could not be saved within 1 s" in ordeal.process.stderr
    assert "goes on from step 0" in ordeal.process.stdout


@pytest.mark.parametrize("kind", OPTIMIZERS_WITH_OPTIONS)
def test_an_extended_run_is_one_run(troupe: Troupe, kind: str) -> None:
    case, changes = mlp_case(troupe), OPTIMIZERS_WITH_OPTIONS[kind]
    case.run(changes | pipeline("gpipe", 3) | {"train.steps": 8})
    run = case.run(changes | {"cluster.workers": 2, "cluster.shards": 2})
    assert_matches(run, case.expected(changes), tolerance_of(kind))


def test_buffers_and_frozen_weights_come_back_too(troupe: Troupe) -> None:
    case = resnet_case(troupe)
    changes = REPRODUCIBLE | {"model.dropout": None, "model.freeze": ["layer1.*"]}
    case.run(changes | {"cluster.workers": 2})
    run = case.run(changes | pipeline("1f1b", 3) | {"train.steps": 6})
    assert run.model_hash() == case.run(changes | {"train.steps": 6}, "calm").model_hash()


def test_tunable_keys_may_change_but_a_run_is_never_shortened(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    run = case.run()
    model = run.model_hash()
    idle = troupe.launch(case.job({"optimizer.lr": 0.5})).expect(DONE)
    assert "already finished" in idle.stdout
    assert "optimizer.lr: 0.1 -> 0.5" in idle.stderr
    refusal = troupe.launch(case.job({"train.steps": 10})).expect(BAD_INPUT).stderr
    assert "has reached step 20, and this job ends at step 10" in refusal
    assert run.model_hash() == model

    case.run({"optimizer.lr": 0.05, "optimizer.momentum": 0.9, "train.steps": 22})
    assert run.column("step", "lr") == [0.1] * 20 + [0.05] * 2


def test_a_history_that_a_crash_tore_is_mended(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    run = case.run({"train.steps": 8})
    run.model_file.unlink()
    metrics = run.folder / "metrics.jsonl"
    kept = metrics.read_bytes().rsplit(b"\n", 2)[0]
    metrics.write_bytes(kept + b'\n\0\0\0\n{"event":"step","time":1,"step":9,"ep')
    assert_matches(case.run(), case.expected({}))
