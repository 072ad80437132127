"""Models with buffers, and models whose passes differ from rank to rank."""

import pytest
import torch

from tests.end_to_end.cases import classified
from tests.end_to_end.harness import Job, Troupe
from tests.end_to_end.odd_models import odd_case
from tests.end_to_end.reference import assert_same_weights
from tests.end_to_end.resnet import resnet_case

# Decay and momentum would move a parameter that is stepped with a gradient of zero.
RESTLESS = {"optimizer.momentum": 0.9, "optimizer.weight_decay": 0.1}


@pytest.mark.parametrize(("depth", "workers"), [(18, 2), (50, 1)])
def test_resnet_has_one_set_of_batch_norm_statistics(
    troupe: Troupe, depth: int, workers: int
) -> None:
    run = resnet_case(troupe, depth).check({"cluster.workers": workers}, tolerance=1e-4)
    assert run.weights()["layer4.1.bn2.num_batches_tracked"] == 3


def test_a_resnet_wide_enough_for_troupes_own_convolutions(troupe: Troupe) -> None:
    """A worker has two micro-batches, so it adds to gradients too. Frozen filters get none."""
    case = resnet_case(troupe, width=64)
    case.settings |= {"train.steps": 1, "model.freeze": ["layer?.0.conv2.*"]}
    case.check({}, tolerance=1e-4)
    same = {"train.reproducible": True, "model.freeze": None}
    split = same | {"cluster.workers": 4, "cluster.stages": 2, "cluster.partition": "parameters"}
    assert case.run(same, "one").model_hash() == case.run(split, "split").model_hash()


@pytest.mark.parametrize(
    ("optimizer", "tolerance"),
    [(RESTLESS, 1e-5), ({"optimizer.kind": "adamw", "optimizer.lr": 0.01}, 1e-4)],
    ids=["sgd", "adamw"],
)
def test_parameters_that_some_ranks_or_none_use(
    troupe: Troupe, optimizer: Job, tolerance: float
) -> None:
    # The branch is taken by nobody, by worker 1's first micro-batch, nobody, and worker 0's last.
    case = odd_case(troupe, "branches", [0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0])
    run = case.check(optimizer | {"cluster.workers": 2, "cluster.bucket_bytes": 1}, tolerance)
    assert torch.equal(run.weights()["never.weight"], case.model.never.weight)


def test_gradients_that_finish_in_another_order_on_each_rank(troupe: Troupe) -> None:
    case = odd_case(troupe, "either_order", [0, 0, 1, 1])
    case.check({"cluster.workers": 2, "cluster.bucket_bytes": 1, "cluster.check_collectives": True})


def test_a_weight_that_two_layers_use(troupe: Troupe) -> None:
    odd_case(troupe, "tied").check(RESTLESS | {"cluster.workers": 2, "cluster.bucket_bytes": 1})


def test_a_lone_sample_meets_the_same_statistics_on_any_worker(troupe: Troupe) -> None:
    """With one value a channel, batch norm reads the running statistics, which training moves."""
    case = resnet_case(troupe)
    case.train, case.test = classified(17, (3, 28, 28), 5), None
    case.settings |= {"train.batch": 17, "train.steps": 1, "optimizer.lr": 0.1}
    one, three = case.run({}, "one"), case.run({"cluster.workers": 3}, "three")
    assert_same_weights(three.weights(), one.weights())
