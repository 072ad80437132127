"""`train.infer` under the collective trainer."""

import csv
import os
import signal

import pytest
import torch

from tests.end_to_end.cases import TRAIN_SAMPLES, classified, mlp_case, pipeline
from tests.end_to_end.harness import DONE, STOPPED
from tests.end_to_end.reference import assert_same_weights
from tests.observe.files import predictions

INFER = {"train.infer": True, "train.steps": None, "data.test": None, "data.shuffle": True}


def assert_predicts(run, case):
    identities, outputs = predictions(run)
    assert identities == list(map(str, range(len(case.train["input"]))))
    torch.testing.assert_close(outputs, case.model(case.train["input"]))


@pytest.mark.parametrize(
    "layout",
    [{"cluster.workers": 3, "train.micro_batch": 5}, pipeline("1f1b", 2), {"cluster.shards": 2}],
)
def test_predictions_are_in_input_order_and_nothing_is_updated(troupe, layout):
    case = mlp_case(troupe)
    run = case.run(INFER | {"cluster.workers": 2, "model.dropout": 0.5} | layout)
    assert_predicts(run, case)
    assert_same_weights(run.weights(), case.model.state_dict(), 0)


def test_a_trained_run_predicts_for_data_with_ids_and_no_targets(troupe):
    case = mlp_case(troupe)
    trained = case.run(name="trained")
    case.train = {"input": case.train["input"], "id": 7000 - torch.arange(TRAIN_SAMPLES)}
    job = case.job(INFER | {"model.init": None, "checkpoint.from": trained.folder})
    said = troupe.launch(job).expect(DONE).stdout
    assert "predictions.tsv" in said
    assert "nan" not in said

    case.model.load_state_dict(trained.weights())
    identities, outputs = predictions(troupe.run())
    assert identities == list(map(str, case.train["id"].tolist()))
    torch.testing.assert_close(outputs, case.model(case.train["input"]))


def test_odd_ids_leave_the_other_rows_readable(troupe):
    case = mlp_case(troupe)
    ids = [b'"a', b"b\tc", rb"b\x09c", rb'd\e"']
    padded = torch.tensor([list(one.ljust(8, b"\0")) for one in ids], dtype=torch.uint8)
    case.train = {"input": case.train["input"][:4], "id": padded}
    lines = (case.run(INFER).folder / "predictions.tsv").read_text().splitlines()
    read = [row["id"] for row in csv.DictReader(lines, delimiter="\t")]
    assert read == [r"\x22a", r"b\x09c", r"b\x5cx09c", r'd\e"']


def test_no_prediction_is_lost_or_repeated_by_a_lost_worker_or_a_stop(troupe):
    case = mlp_case(troupe)
    case.train = classified(30_000, [12], 5)
    changes = INFER | {"cluster.workers": 2, "train.batch": 2, "checkpoint.every": 500}
    process, run = case.start(changes)
    process.wait_for(run.saved_steps, "a checkpoint")
    os.kill(run.pids()[1], signal.SIGKILL)
    process.wait_for(lambda: run.events("recovered"), "its recovery")
    os.kill(process.pid, signal.SIGTERM)
    process.expect(STOPPED)
    assert not (run.folder / "predictions.tsv").exists()

    assert_predicts(case.run(changes | {"cluster.workers": 1, "checkpoint.every": None}), case)
