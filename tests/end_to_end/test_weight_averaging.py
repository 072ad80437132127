"""With `train.average = "weights"`, replicas step alone and now and then take their mean."""

import copy

import pytest
import torch
from torch import nn

from tests.end_to_end import reference
from tests.end_to_end.cases import BATCH, Case, mlp_case
from tests.end_to_end.harness import BAD_INPUT, Job, Tensors, Troupe


def mean_of(replicas: list[nn.Module]) -> Tensors:
    states = [replica.state_dict() for replica in replicas]
    return {name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]}


def shares_of(batch: Tensors, micro_batch: int, replicas: int) -> list[Tensors]:
    """Each replica gets a run of whole micro-batches, and the first ones get what is left over."""
    micro_batches = torch.arange(len(batch["input"])) // micro_batch
    runs = micro_batches.unique().tensor_split(replicas)
    picks = [torch.isin(micro_batches, run) for run in runs]
    return [{name: column[pick] for name, column in batch.items()} for pick in picks]


def train_apart(job: Job, case: Case) -> reference.History:
    history = reference.History(reference.state_of(case.model))
    count = job["cluster.workers"] // job.get("cluster.stages", 1)
    replicas = [copy.deepcopy(case.model) for _ in range(count)]
    optimizers = [reference.optimizer_of(job, replica) for replica in replicas]
    mean = copy.deepcopy(case.model)

    for step, (_, batch) in enumerate(reference.batches_of(job, case.train), 1):
        loss = 0.0
        shares = shares_of(batch, job["train.micro_batch"], count)
        for replica, optimizer, share in zip(replicas, optimizers, shares, strict=True):
            if weight := len(share["input"]) / len(batch["input"]):
                loss += weight * reference.take_step(job, replica, optimizer, share)["loss"]
        history.steps.append({"step": step, "loss": loss})

        mean.load_state_dict(mean_of(replicas))
        is_last = step == job["train.steps"]
        if is_last or step % job["train.average_every"] == 0:
            for replica in replicas:
                replica.load_state_dict(mean.state_dict())
        if is_last or step % job["train.eval_every"] == 0:
            history.evaluations.append({"step": step} | reference.evaluate(job, mean, case.test))
    history.end = reference.state_of(mean)
    return history


@pytest.mark.parametrize(
    "changes",
    [
        {"cluster.workers": 2, "train.average_every": 1},
        # The short batch has two micro-batches, which leaves the third replica nothing.
        {"cluster.workers": 3, "train.average_every": 6, "train.clip_norm": 1.0},
        {"cluster.workers": 4, "cluster.stages": 2, "train.average_every": 6, "train.clip_norm": 1},
    ],
    ids=["every-step", "clipped", "two-stages"],
)
def test_matches_replicas_that_step_alone(troupe: Troupe, changes: Job) -> None:
    case = mlp_case(troupe)
    averaging = {"train.average": "weights", "train.micro_batch": 5, "train.eval_every": 4}
    job = case.job(averaging | {"optimizer.momentum": 0.9} | changes)
    reference.assert_matches(troupe.train(job), train_apart(job, case))


def test_a_replica_that_would_never_step_is_refused(troupe: Troupe) -> None:
    changes = {"train.average": "weights", "train.micro_batch": BATCH, "cluster.workers": 2}
    refusal = troupe.ctl("check", mlp_case(troupe).job(changes)).expect(BAD_INPUT).stderr
    assert "work for only 1 of 2 replicas" in refusal
