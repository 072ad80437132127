"""Fetches, NaN checks and dumps, under the collective trainer."""

import gzip
import math
import os
import signal

import pytest
import torch
from torch.nn import functional

from tests.end_to_end.cases import BATCH, ENDLESS, TRAIN_SAMPLES, mlp_case, pipeline
from tests.end_to_end.harness import BAD_INPUT, DONE, STOPPED
from tests.observe.files import dumped_fields, dumped_lines, dumped_parameters, fetched, numbers

ONE_EPOCH = {"train.steps": None, "train.epochs": 1, "data.test": None}


@pytest.mark.parametrize("layout", [{"cluster.workers": 2}, pipeline("1f1b", 2)])
def test_fetches_are_pytorchs_values_and_change_nothing(troupe, layout):
    case = mlp_case(troupe)
    changes = layout | {
        "train.steps": 1,
        "train.micro_batch": 6,
        "report.every": 1,
        "report.fetch": ["loss", "output", "0.output", "4.bias", "4.bias.grad"],
        "report.labels": ["mean loss", "logits", "hidden", "bias", "gradient"],
        "report.check_nan": "*",
    }
    values = fetched(case.check(changes))

    inputs, targets = case.train["input"][:BATCH], case.train["target"][:BATCH]
    loss = functional.cross_entropy(case.model(inputs), targets)
    loss.backward()
    bias = case.model[4].bias
    expected = {
        "mean loss": loss,
        "logits": case.model(inputs[:6]),
        "hidden": case.model[:2](inputs[:6]),
        "bias": bias - 0.1 * bias.grad,
        "gradient": bias.grad,
    }
    assert values.keys() == {(1, label) for label in expected}
    for label, tensor in expected.items():
        assert values[1, label] == pytest.approx(tensor.flatten().tolist(), abs=1e-5), label


def test_fetches_are_printed_every_so_many_steps(troupe):
    job = mlp_case(troupe).job({"report.fetch": "loss", "report.labels": "a\x1b[2J"})
    said = troupe.launch(job | {"report.every": 8}).expect(DONE).stdout
    lines = [line.partition(": ")[0] for line in said.splitlines() if line.startswith("fetch")]
    assert lines == [f"fetch  step {step}  worker 0  a\\x1b[2J" for step in (8, 16)]


@pytest.mark.parametrize(
    ("name", "value", "found"), [("input", math.inf, "an infinity"), ("2.output", math.nan, "NaN")]
)
def test_a_nan_ends_the_job_before_the_update(troupe, name, value, found):
    case = mlp_case(troupe)
    case.train["input"][2 * BATCH + BATCH - 1, 0] = value
    changes = {"cluster.workers": 2, "report.check_nan": name, "train.non_finite": "skip"}
    error = troupe.launch(case.job(changes)).only_error()
    assert f"'{name}' holds {found} on rank 1 at step 3" in error
    assert troupe.run().last_step() < 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"report.check_nan": "outptu"}, "the nearest name is 'output'"),
        ({"report.fetch": "4.wieght"}, "the nearest name is '4.weight'"),
        ({"dump.fields": "0.weight"}, "is not a tensor with a row for each instance"),
        ({"dump.parameters": "7.*"}, "is not a parameter"),
        ({"report.fetch": "loss", "report.labels": ["a", "b"]}, "2 labels for the 1 tensor"),
        ({"report.trace": [5, 4]}, "the first and the last step"),
        ({"report.http": "9090"}, "expected HOST:PORT"),
        ({"dump.fields": "input", "dump.name": "../up"}, "dump.name"),
        ({"dump.fields": "input", "dump.converter": "gzip -1"}, "no shell is used"),
    ],
)
def test_a_mistake_is_refused_before_the_job_starts(troupe, changes, message):
    assert message in troupe.ctl("check", mlp_case(troupe).job(changes)).expect(BAD_INPUT).stderr


def test_each_instance_is_dumped_once_under_its_place_in_the_file(troupe):
    case = mlp_case(troupe)
    run = case.run(
        ONE_EPOCH
        | {"cluster.workers": 2, "data.shuffle": True, "optimizer.lr": 1e-12, "dump.files": 3}
        | {"dump.fields": ["target", "output"], "dump.parameters": "4.*", "dump.every": 4}
    )
    names = sorted(path.name for path in (run.folder / "dumps").iterdir())
    assert names == ["part-000-00000", "part-000-00001", "part-001-00000"]

    instances = dumped_fields(run)
    assert sorted(int(identity) for identity, _ in instances) == list(range(TRAIN_SAMPLES))
    outputs = case.model(case.train["input"])
    for identity, fields in instances:
        assert list(fields) == ["target", "output"]
        assert fields["target"].item() == case.train["target"][int(identity)]
        torch.testing.assert_close(fields["output"], outputs[int(identity)])

    parameters = dumped_parameters(run)
    names = ["4.weight", "4.bias", "4.weight.grad", "4.bias.grad"]
    assert parameters.keys() == {(rank, 4, name) for rank in (0, 1) for name in names}
    assert parameters[1, 4, "4.weight"].equal(run.weights()["4.weight"].flatten())


def test_a_simple_dump_goes_through_its_converter_into_named_files(troupe):
    case = mlp_case(troupe)
    folder = troupe.folder / "else where"
    case.run(
        ONE_EPOCH
        | {"dump.fields": ["input", "target"], "dump.simple": True, "dump.path": folder}
        | {"dump.name": "day1", "dump.converter": ["gzip", "-1"]}
    )
    (part,) = folder.iterdir()
    assert part.name == "part-day1-00000"
    rows = [line.split("\t") for line in gzip.decompress(part.read_bytes()).decode().splitlines()]
    assert torch.stack([numbers(row[0], " ") for row in rows]).equal(case.train["input"])
    assert [int(row[1]) for row in rows] == case.train["target"].tolist()


def test_a_converter_never_adds_to_the_file_of_a_lost_worker(troupe):
    case, folder = mlp_case(troupe), troupe.folder / "dump"
    dump = {"dump.fields": "target", "dump.converter": ["gzip", "-1"], "dump.path": folder}
    process, run = case.start(ENDLESS | dump | {"cluster.workers": 2, "checkpoint.every": 50})
    process.wait_for(run.saved_steps, "a checkpoint")
    os.kill(run.pids()[1], signal.SIGKILL)
    process.wait_for(lambda: run.events("recovered"), "its recovery")
    sequel = folder / "part-001-00000.1"
    process.wait_for(sequel.exists, "a new file")
    begun = run.last_step()
    process.wait_for(lambda: run.last_step() > begun, "a step more")
    os.kill(process.pid, signal.SIGTERM)
    process.expect(STOPPED)
    assert b"\ttarget:1:" in gzip.decompress(sequel.read_bytes())

    said = troupe.launch(case.job(dump), name="alone").expect(DONE).output
    assert "holds part files already" in said
    assert [part.name for part in folder.glob("part-000-*")] == ["part-000-00000"]
    assert sequel.exists()


def test_a_converter_that_fails_ends_the_job(troupe):
    job = mlp_case(troupe).job({"dump.fields": "input", "dump.converter": "false"})
    assert "dump.converter: 'false'" in troupe.launch(job).only_error()


@pytest.mark.parametrize("sampling", ["hash", "random"])
def test_only_sampling_by_hash_keeps_the_same_instances_in_every_run(troupe, sampling):
    case = mlp_case(troupe)
    changes = ONE_EPOCH | {"dump.fields": "target", "dump.one_in": 3, "dump.sampling": sampling}
    first, second = (
        sorted(dumped_lines(case.run(changes | {"seed": seed}, f"seed-{seed}"))) for seed in (1, 2)
    )
    assert TRAIN_SAMPLES / 6 < len(first) < TRAIN_SAMPLES / 2
    assert (first == second) == (sampling == "hash")
