"""Data-parallel training gives what one PyTorch process gives."""

import pytest
import torch

from tests.end_to_end.cases import BATCH, SIZES, TEST_SAMPLES, TRAIN_SAMPLES, mlp_case
from tests.end_to_end.harness import Job, Troupe
from tests.end_to_end.reference import (
    assert_matches,
    assert_same_weights,
    evaluate,
    largest_difference,
)


@pytest.mark.parametrize("transport", ["shm", "gloo"])
@pytest.mark.parametrize("workers", [1, 2, 3])
def test_workers_match_one_process(troupe: Troupe, workers: int, transport: str) -> None:
    run = mlp_case(troupe).check(
        {"optimizer.momentum": 0.9, "cluster.workers": workers, "cluster.transport": transport}
    )
    assert run.column("step", "samples") == [24, 24, 24, 7] * 5
    assert run.column("eval", "samples") == [TEST_SAMPLES] * 5


def test_accumulates_and_clips_over_uneven_micro_batches(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    changes = {"train.clip_norm": 1.0, "cluster.workers": 2}
    run = case.run(changes | {"train.micro_batch": 5, "cluster.bucket_bytes": 64})
    expected = case.expected(changes)
    norms = [step["gradient_norm"] for step in expected.steps]
    assert min(norms) < 1.0 < max(norms)
    assert_matches(run, expected)


def test_replicas_that_never_have_work_do_no_harm(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    case.test = {name: column[:1] for name, column in case.train.items()}
    run = case.check({"train.micro_batch": BATCH, "cluster.workers": 3})
    assert any("only 1 of 3 replicas" in text for text in run.column("notice", "text"))


def test_ignored_targets_are_divided_out_once(troupe: Troupe) -> None:
    """A mean of the workers' means would give the few targets of worker 0 half of the weight."""
    case = mlp_case(troupe)
    case.train["target"][1:12] = -100
    case.train["target"][36:48] = -100
    case.test["target"][:15] = -100
    case.check({"cluster.workers": 2})


def test_a_batch_with_no_targets_is_skipped(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    case.train["target"][BATCH : 2 * BATCH] = -100
    changes = {"train.steps": 8, "optimizer.momentum": 0.9, "cluster.workers": 2}
    run = case.run(changes)
    assert_matches(run, case.expected(changes, skips=lambda batch: batch["target"].max() < 0))
    skipped = {step["step"]: step["skipped"] for step in run.events("step") if "skipped" in step}
    assert skipped == {2: "empty", 6: "empty"}


@pytest.mark.parametrize(("loss", "target_shape"), [("mse", (3,)), ("binary_cross_entropy", ())])
def test_other_losses(troupe: Troupe, loss: str, target_shape: tuple[int, ...]) -> None:
    case = mlp_case(troupe, (12, 16, *(target_shape or (1,))))
    case.train["target"] = torch.rand(TRAIN_SAMPLES, *target_shape)
    case.test["target"] = torch.rand(TEST_SAMPLES, *target_shape).round()
    case.check({"train.loss": loss, "cluster.workers": 2})


@pytest.mark.parametrize(
    ("limits", "evaluated_steps"),
    [
        ({"train.steps": 100, "train.epochs": 2, "train.eval_every": 3}, [3, 6, 8]),
        ({"train.steps": 6, "train.epochs": 100}, [4, 6]),
    ],
    ids=["epochs", "steps"],
)
def test_the_first_limit_ends_the_job_with_an_evaluation(
    troupe: Troupe, limits: Job, evaluated_steps: list[int]
) -> None:
    assert mlp_case(troupe).check(limits).column("eval", "step") == evaluated_steps


def test_frozen_parameters_stay_as_they_were(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    run = case.check(
        {"model.freeze": ["0.*", "4.weight"], "optimizer.weight_decay": 0.1, "cluster.workers": 2}
    )
    for name in ("0.weight", "0.bias", "4.weight"):
        assert torch.equal(run.weights()[name], case.model.state_dict()[name])


def test_initial_weights_depend_only_on_the_seed_and_the_name(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    still = {"train.steps": 1, "optimizer.lr": 0}
    drawn = case.run(still | {"model.init": None, "cluster.workers": 2}, "drawn").weights()
    reseeded = case.run(still | {"model.init": None, "seed": 1}, "reseeded").weights()
    assert not any(torch.equal(drawn[name], reseeded[name]) for name in drawn)
    bound = SIZES[0] ** -0.5  # that of nn.Linear
    assert 0.9 * bound < drawn["0.weight"].abs().max() <= bound

    given = case.model.state_dict() | {"4.weight": torch.zeros(1000, 10)}
    del given["4.bias"]
    reinit = {"model.init": troupe.save("other-head", given), "model.reinit": ["4.*"]}
    expected = given | {name: drawn[name] for name in ("4.weight", "4.bias")}
    assert_same_weights(case.run(still | reinit).weights(), expected, tolerance=0)


def test_bfloat16_follows_autocast(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    changes = {"train.steps": 4, "train.micro_batch": 12, "cluster.workers": 2}
    in_float32 = case.expected(changes).end
    changes["train.precision"] = "bfloat16"
    in_bfloat16 = case.expected(changes).end
    weights = case.run(changes).weights()
    assert_same_weights(weights, in_bfloat16, tolerance=2e-3)
    assert largest_difference(weights, in_float32) > 1e-4


def test_dropout_and_shuffling_do_not_depend_on_the_worker_count(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    random = {"model.dropout": 0.3, "data.shuffle": True, "train.micro_batch": 4}
    one = case.run(random, "one")
    three = case.run(random | {"cluster.workers": 3}, "three")
    assert_same_weights(three.weights(), one.weights())

    undropped = case.run(random | {"model.dropout": 0}, "undropped")
    assert largest_difference(one.weights(), undropped.weights()) > 1e-2

    case.model.load_state_dict(three.weights())
    without_dropout = evaluate({}, case.model, case.test)["loss"]
    assert three.column("eval", "loss")[-1] == pytest.approx(without_dropout, rel=1e-5)


def test_shuffling_visits_each_sample_once_an_epoch_in_a_new_order(troupe: Troupe) -> None:
    """The model stays at zero and sample i has the squared error 2^i, so a loss lists its batch."""
    samples, batch = 13, 4
    case = mlp_case(troupe, (1, 1))
    case.model.load_state_dict({"0.weight": torch.zeros(1, 1), "0.bias": torch.zeros(1)})
    case.train = {"input": torch.ones(samples, 1), "target": (2.0 ** torch.arange(samples)).sqrt()}
    case.test = None
    changes = {"data.shuffle": True, "train.loss": "mse", "optimizer.lr": 0, "cluster.workers": 3}
    run = case.run(changes | {"train.batch": batch, "train.steps": 12})

    masks = [round(step["loss"] * step["samples"]) for step in run.events("step")]
    assert [mask.bit_count() for mask in masks] == [4, 4, 4, 1] * 3
    epochs = [tuple(masks[start : start + 4]) for start in (0, 4, 8)]
    assert [sum(epoch) for epoch in epochs] == [2**samples - 1] * 3
    assert len({*epochs, (0xF, 0xF0, 0xF00, 0x1000)}) == 4
