"""Every trainer, and every option of a table, against one plain PyTorch process."""

import pytest
import torch

from tests.end_to_end.harness import BAD_INPUT, Job, Troupe
from tests.tables.clicks import (
    DEVICE_CACHE,
    HOGWILD,
    OFFLOAD,
    SYNC,
    TEST,
    TRAIN,
    click_job,
    hetero,
    in_mode,
    read_table,
    signed,
)

# With one thread that reads, the trainers that do not keep step take one batch after another.
SEQUENTIAL = {
    "sync": SYNC,
    "sync-in-micro-batches": in_mode("sync", workers=3, servers=1) | {"train.micro_batch": 5},
    "device_cache": DEVICE_CACHE,
    "hogwild": HOGWILD,
    "hogwild-in-thin-products": HOGWILD | {"train.batch": 150},
    "half_async": in_mode("half_async"),
    "geo": in_mode("geo") | {"train.geo_steps": 3, "train.geo_rows": 40},
    "offload": OFFLOAD,
    "offload-bypassed": OFFLOAD | {"offload.layers": "deep.1", "offload.send": ["deep"]},
    "hetero_pipeline": hetero(1, 1, 1),
}


@pytest.mark.parametrize("trainer", SEQUENTIAL.values(), ids=SEQUENTIAL)
def test_sgd_and_its_evaluation(troupe: Troupe, twins, trainer: Job) -> None:
    pair = twins(trainer)
    run = troupe.train(pair.job)
    pair.plain.train()
    pair.check(run)
    assert run.column("step", "loss") == pytest.approx(pair.plain.losses, abs=1e-5)

    logits, _ = pair.plain.logits(TEST)
    labels = torch.tensor([float(click.label) for click in TEST])
    wins = logits[labels == 1, None] > logits[None, labels == 0]
    loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
    last = run.events("eval")[-1]
    assert last["samples"] == len(TEST)
    assert last["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert last["auc"] == pytest.approx(wins.float().mean().item(), abs=1e-3)


def of_table(**options: object) -> Job:
    return {f"tables.embedding.{name}": value for name, value in options.items()}


OPTIONS = {
    "adagrad-cvm-features-slots-data-norm": {"optimizer.kind": "adam", "optimizer.lr": 0.01}
    | of_table(optimizer="adagrad", lr=0.05, cvm="features", record_slot=True)
    | {"model.normalize": "data_norm", "model.norm_decay": 0.9, "model.norm_eps": 0.5},
    "scaled-weighted-clipped": of_table(scale_by_batch=True, lr=0.02, shrink="end")
    | {"data.weight": "weight", "train.clip_norm": 0.4}
    | {"instance_weights.slot": "user"}
    | {"instance_weights.threshold": 6, "instance_weights.ratio": 20},
    "threshold-shrink": of_table(vector_threshold=1.25, shrink="epoch", shrink_decay=0.7),
    "adam-no-counts-scaled-norm": of_table(optimizer="adam", lr=0.02, cvm="off")
    | {"model.normalize": "data_norm", "model.norm_decay": 0.5, "model.norm_scale": 0.25},
}


# The servers have one implementation of the formulas, and the device's cache another.
@pytest.mark.parametrize("trainer", [SYNC, DEVICE_CACHE], ids=["sync", "device_cache"])
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_options(troupe: Troupe, twins, trainer: Job, options: Job) -> None:
    pair = twins(trainer | options)
    run = troupe.train(pair.job)
    pair.plain.train()
    pair.check(run, tolerance=1e-4)  # AdaGrad and Adam magnify the rounding of a small gradient


def test_first_vectors_are_uniform_and_follow_the_seed(troupe: Troupe, first_vectors) -> None:
    values = torch.stack(list(first_vectors.values()))
    assert -0.3 <= values.min() < -0.28 and 0.28 < values.max() <= 0.3
    assert values.std() == pytest.approx(0.3 / 3**0.5, rel=0.1)

    run = troupe.train(click_job(troupe, HOGWILD | {"seed": 1, "optimizer.lr": 0}))
    table = read_table(run.folder)
    others = torch.stack([first_vectors[key] for key in table["keys"].tolist()])
    assert (table["rows"] != others).all()


@pytest.mark.parametrize("trainer", [SYNC, DEVICE_CACHE], ids=["sync", "device_cache"])
def test_copies_follow_their_order(troupe: Troupe, trainer: Job) -> None:
    copies = {
        "model.hidden": [5, 5, 5],
        "model.freeze": ["deep.[12].bias"],
        "copy.every": 5,
        "copy.sparse_from": ["second", "embedding"],
        "copy.sparse_to": ["third", "second"],
        "copy.dense_from": ["deep.1.bias", "deep.0.bias"],
        "copy.dense_to": ["deep.2.bias", "deep.1.bias"],
        "copy.after": {"second": "embedding", '"deep.1.bias"': "deep.0.bias"},
    }
    run = troupe.train(click_job(troupe, trainer | copies))
    exactly = {"atol": 0, "rtol": 0}
    torch.testing.assert_close(read_table(run.folder, "third"), read_table(run.folder), **exactly)
    assert torch.equal(run.weights()["deep.2.bias"], run.weights()["deep.0.bias"])


@pytest.mark.parametrize("is_pulled", [True, False])
def test_a_dense_copy_reaches_the_workers_if_asked(troupe: Troupe, twins, is_pulled: bool) -> None:
    copy = {"copy.dense_from": "head.bias", "copy.dense_to": "wide.bias", "copy.every": 4}
    pair = twins(SYNC | copy | {"copy.pull": is_pulled, "model.freeze": "wide.bias"})
    run = troupe.train(pair.job | {"train.epochs": 1})

    model = pair.plain.model
    model.wide.bias.requires_grad_(False)
    for step, first in enumerate(range(0, len(TRAIN), 32), start=1):
        pair.plain.step(TRAIN[first : first + 32])
        if (step == 4 and is_pulled) or step == 7:
            model.wide.bias.copy_(model.head.bias.detach())
    pair.check(run)


@pytest.mark.parametrize(
    "trainer",
    [
        HOGWILD | {"cluster.threads": 3},
        in_mode("async", workers=2) | {"cluster.threads": 2},
        in_mode("half_async", workers=2) | {"cluster.threads": 3},
        in_mode("geo", workers=3) | {"cluster.threads": 2, "train.geo_steps": 2},
        OFFLOAD | {"cluster.workers": 3, "cluster.threads": 2},
        hetero(2, 2) | {"cluster.threads": 2},
    ],
    ids=["hogwild", "async", "half_async", "geo", "offload", "hetero_pipeline"],
)
def test_racing_threads_count_each_sample_once(troupe: Troupe, trainer: Job) -> None:
    run = troupe.train(click_job(troupe, trainer | {"train.epochs": 5, "data.shuffle": True}))
    assert run.column("step", "step") == list(range(1, 36))

    shown = [signed(key) for click in TRAIN for slot in click.keys for key in slot if key]
    table = read_table(run.folder)
    assert table["keys"].tolist() == sorted(set(shown))
    assert table["shows"].tolist() == [5 * shown.count(key) for key in sorted(set(shown))]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"copy.sparse_from": ["embedding"], "copy.sparse_to": ["a", "b"]}, "pair by position"),
        (
            {"copy.sparse_from": ["a", "b"], "copy.sparse_to": ["b", "c"]}
            | {"copy.after": {"a": "b", "b": "a"}},
            "has a cycle",
        ),
        ({"copy.sparse_from": "embedding", "copy.sparse_to": "../up"}, "copy.sparse_to"),
        ({"copy.dense_from": "head.bias", "copy.dense_to": "deep.0.bias"}, "has shape [6]"),
        ({"tables.embeding.lr": 0.1}, "embedding"),
        ({"instance_weights.slot": "usr"}, "user"),
        ({"cluster.servers": 0}, "must be at least 1"),
        ({"train.mode": "async", "train.reproducible": True, "train.micro_batch": 4}, "mode sync"),
        ({"train.trainer": "collective", "train.mode": None, "cluster.servers": None}, "trainer"),
    ],
)
def test_mistakes_are_named(troupe: Troupe, changes: Job, cause: str) -> None:
    assert cause in troupe.ctl("check", click_job(troupe, SYNC | changes)).expect(BAD_INPUT).stderr
