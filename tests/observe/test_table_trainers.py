"""The options for every trainer, under those that keep their state in tables."""

import pytest
import torch
from torch.nn import functional

from tests.end_to_end.harness import BAD_INPUT, DONE
from tests.end_to_end.reference import assert_same_weights
from tests.observe.files import dumped_fields, dumped_parameters, fetched, predictions, tracks
from tests.tables import clicks
from tests.tables.clicks import TEST, TRAIN, click_job, read_table

TRAINERS = {
    "hogwild": clicks.HOGWILD | {"cluster.threads": 2},
    "sync": clicks.SYNC | {"cluster.servers": 1},
    "async": clicks.in_mode("async", workers=2, servers=1),
    "device_cache": clicks.DEVICE_CACHE | {"cluster.servers": 1},
    "offload": clicks.OFFLOAD,
    "hetero_pipeline": clicks.hetero(1, 1, 1),
}
every_trainer = pytest.mark.parametrize("trainer", TRAINERS.values(), ids=TRAINERS)

LOSSES = [
    {"name": "click", "kind": "binary_cross_entropy"},
    {"name": "square", "kind": "mse", "weight": 0.125},
]
LAYERS = {"features", "deep.0", "deep.1", "head"}
STEPS = 7


def labels_of(instances):
    return torch.tensor([float(click.label) for click in instances])


@every_trainer
def test_a_run_can_be_watched_and_then_predict(troupe, trainer):
    watching = {
        "train.epochs": 1,
        "train.loss": None,
        "train.losses": LOSSES,
        "report.fetch": ["loss", "embedding", "head.bias.grad"],
        "report.every": 3,
        "report.check_nan": "*",
        "report.debug": True,
        "report.trace": [1, STEPS],
        "dump.fields": ["target", "output"],
        "dump.parameters": "head.bias",
        "dump.every": 5,
    }
    said = troupe.launch(click_job(troupe, trainer | watching)).expect(DONE).stdout
    run = troupe.run()
    assert f"generation 1: {trainer['train.trainer']}" in said
    assert f"click.auc {run.events('eval')[-1]['click.auc']:.4f}" in said

    # The dump has what each step saw, from which its losses and one gradient follow.
    instances = sorted(dumped_fields(run), key=lambda one: int(one[0]))
    assert [int(identity) for identity, _ in instances] == list(range(len(TRAIN)))
    outputs, targets = (
        torch.cat([fields[name] for _, fields in instances]) for name in ("output", "target")
    )
    assert targets.equal(labels_of(TRAIN))
    values = fetched(run)
    assert values.keys() == {(step, name) for step in (3, 6) for name in watching["report.fetch"]}
    for record, output, target in zip(
        run.events("step"), outputs.split(32), targets.split(32), strict=True
    ):
        click = functional.binary_cross_entropy_with_logits(output, target).item()
        square = functional.mse_loss(output, target).item()
        assert record["losses"] == pytest.approx({"click": click, "square": square}, rel=1e-4)
        assert record["loss"] == pytest.approx(click + square / 8, rel=1e-4)
        if record["step"] % 3 == 0:
            assert values[record["step"], "loss"] == pytest.approx([record["loss"]])
            own = 16 if trainer.get("train.mode") == "sync" else 32
            gradient = (output.sigmoid() - target + (output - target) / 4)[:own].mean().item()
            assert values[record["step"], "head.bias.grad"] == pytest.approx([gradient], abs=1e-5)
    assert {key[1:] for key in dumped_parameters(run)} == {(5, "head.bias")}

    timings = run.events("timing")
    timed = [layer for record in timings for layer in record["layers"]]
    assert {layer["name"] for layer in timed if layer["forward"] and layer["backward"]} == LAYERS
    workers = range(len(run.members("worker")))
    assert {record["rank"] for record in timings} == set(workers)
    traced = {(process, track.partition(",")[0]) for process, track in tracks(run)}
    assert traced >= {(f"worker {rank}", "compute") for rank in workers}
    assert {track for _, track in traced} >= {"reading", "communication"}

    inferring = {
        "train.infer": True,
        "train.epochs": None,
        "checkpoint.from": run.folder,
        "data.train": troupe.folder / "test.txt",
        "data.test": None,
        "data.label": "",
    }
    inferred = troupe.train(click_job(troupe, trainer | inferring), name="inferred")
    identities, scores = predictions(inferred)
    assert identities == list(map(str, range(len(TEST))))
    loss = functional.binary_cross_entropy_with_logits(scores.flatten(), labels_of(TEST))
    assert loss.item() == pytest.approx(run.events("eval")[-1]["click.loss"], rel=1e-5)
    assert_same_weights(inferred.weights(), run.weights(), 0)
    assert_same_weights(read_table(inferred.folder), read_table(run.folder), 0)


@every_trainer
def test_a_nan_ends_the_job(troupe, trainer):
    changes = {"optimizer.lr": 1e30, "train.non_finite": "skip", "report.check_nan": "output"}
    error = troupe.launch(click_job(troupe, trainer | changes)).only_error()
    assert "'output' holds" in error
    assert "(report.check_nan)" in error


def test_inference_is_refused_with_no_trained_tables(troupe):
    job = click_job(troupe, clicks.HOGWILD | {"train.infer": True})
    assert "give checkpoint.from" in troupe.ctl("check", job).expect(BAD_INPUT).stderr
