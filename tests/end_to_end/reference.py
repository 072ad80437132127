"""What a job should give: the same training in one plain PyTorch process."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler

from tests.end_to_end.harness import Job, Run, Tensors

OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adagrad": torch.optim.Adagrad,
}
NOT_OPTIMIZER_OPTIONS = {
    "kind",
    "groups",
    "schedule",
    "warmup_steps",
    "min_lr",
    "step_size",
    "gamma",
}


@dataclass
class History:
    """The keys of `steps` and `evaluations` are those of metrics.jsonl."""

    start: Tensors
    end: Tensors = field(default_factory=dict)
    steps: list[dict[str, float]] = field(default_factory=list)
    evaluations: list[dict[str, float]] = field(default_factory=list)


def state_of(model: nn.Module) -> Tensors:
    return {name: value.cpu().clone() for name, value in model.state_dict().items()}


def split(data: Tensors, size: int) -> list[Tensors]:
    columns = [column.split(size) for column in data.values()]
    return [dict(zip(data, row, strict=True)) for row in zip(*columns, strict=True)]


def batches_of(job: Job, data: Tensors) -> list[tuple[int, Tensors]]:
    """Each step's epoch and batch, in file order."""

    def endless() -> Iterator[tuple[int, Tensors]]:
        for epoch in itertools.count(1):
            yield from ((epoch, batch) for batch in split(data, job["train.batch"]))

    steps = job.get("train.steps") or math.inf
    if epochs := job.get("train.epochs"):
        steps = min(steps, epochs * len(split(data, job["train.batch"])))
    return list(itertools.islice(endless(), steps))


def optimizer_of(job: Job, model: nn.Module) -> torch.optim.Optimizer:
    options = {
        key.removeprefix("optimizer."): value
        for key, value in job.items()
        if key.startswith("optimizer.") and value is not None
    }
    left = {name: value for name, value in model.named_parameters() if value.requires_grad}
    groups = []
    for group in options.get("groups", []):
        members = [left.pop(name) for name in list(left) if fnmatchcase(name, group["match"])]
        groups.append({"params": members} | {key: group[key] for key in group if key != "match"})
    return OPTIMIZERS[options["kind"]](
        [{"params": list(left.values())}, *groups],
        **{key: options[key] for key in options.keys() - NOT_OPTIMIZER_OPTIONS},
    )


def scheduler_of(
    job: Job, optimizer: torch.optim.Optimizer, steps: int
) -> lr_scheduler.LRScheduler:
    warmup, lowest = job.get("optimizer.warmup_steps", 0), job.get("optimizer.min_lr", 0)
    match job.get("optimizer.schedule", "constant"):
        case "constant":
            main = lr_scheduler.ConstantLR(optimizer, 1)
        case "linear":
            main = lr_scheduler.LinearLR(optimizer, 1, lowest / job["optimizer.lr"], steps - warmup)
        case "cosine":
            main = lr_scheduler.CosineAnnealingLR(optimizer, steps - warmup, lowest)
        case _:
            main = lr_scheduler.StepLR(
                optimizer, job["optimizer.step_size"], job["optimizer.gamma"]
            )
    if not warmup:
        return main
    rise = lr_scheduler.LinearLR(optimizer, 1 / warmup, 1, warmup - 1)
    return lr_scheduler.SequentialLR(optimizer, [rise, main], [warmup])


def outputs_of(job: Job, model: nn.Module, batch: Tensors, buffers: Tensors) -> torch.Tensor:
    inputs = tuple(batch[name] for name in batch if name != "target")
    in_bfloat16 = job.get("train.precision") == "bfloat16"
    with torch.autocast(batch["input"].device.type, torch.bfloat16, in_bfloat16):
        return torch.func.functional_call(model, buffers, inputs).float()


def loss_of(job: Job, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    match job.get("train.loss", "cross_entropy"):
        case "cross_entropy":
            return functional.cross_entropy(outputs.flatten(0, -2), targets.flatten())
        case "mse":
            return functional.mse_loss(outputs, targets.view_as(outputs))
        case _:
            return functional.binary_cross_entropy_with_logits(outputs, targets.view_as(outputs))


def forward(job: Job, model: nn.Module, batch: Tensors) -> torch.Tensor:
    """The outputs for a batch, one micro-batch at a time. Only the first moves the buffers."""
    first, *others = split(batch, job.get("train.micro_batch") or len(batch["input"]))
    outputs = [outputs_of(job, model, first, {})]
    for part in others:
        scratch = {name: value.clone() for name, value in model.named_buffers()}
        outputs.append(outputs_of(job, model, part, scratch))
    return torch.cat(outputs)


@torch.no_grad()
def evaluate(job: Job, model: nn.Module, data: Tensors) -> dict[str, float]:
    outputs, targets = forward(job, model.eval(), data), data["target"]
    model.train()
    result = {"loss": loss_of(job, outputs, targets).item(), "samples": len(targets)}
    match job.get("train.loss", "cross_entropy"):
        case "cross_entropy":
            result["accuracy"] = (outputs.argmax(-1) == targets)[targets != -100].double().mean()
        case "binary_cross_entropy":
            result["accuracy"] = ((outputs.view_as(targets) > 0) == (targets > 0.5)).double().mean()
            scores = outputs.view_as(targets)
            gaps = scores[targets > 0.5][:, None] - scores[targets <= 0.5]
            result["auc"] = (gaps.sign().double().mean() + 1) / 2
    return {key: float(value) for key, value in result.items()}


def take_step(
    job: Job, model: nn.Module, optimizer: torch.optim.Optimizer, batch: Tensors
) -> dict[str, float]:
    optimizer.zero_grad()
    loss = loss_of(job, forward(job, model, batch), batch["target"])
    loss.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), job.get("train.clip_norm") or math.inf)
    optimizer.step()
    return {"loss": loss.item(), "gradient_norm": norm.item()}


def train(
    job: Job,
    model: nn.Module,
    data: Tensors,
    test: Tensors | None = None,
    skips: Callable[[Tensors], bool] = lambda _: False,
) -> History:
    """Trains `model` as `job` says. A step whose batch `skips` picks changes no weight."""
    history = History(state_of(model))
    for name, parameter in model.named_parameters():
        if any(fnmatchcase(name, pattern) for pattern in job.get("model.freeze", [])):
            parameter.requires_grad_(False)
    batches = batches_of(job, data)
    optimizer = optimizer_of(job, model)
    scheduler = scheduler_of(job, optimizer, len(batches))
    period = job.get("train.eval_every") or len(split(data, job["train.batch"]))

    for step, (epoch, batch) in enumerate(batches, 1):
        record = {"step": step, "epoch": epoch, "samples": len(batch["input"])}
        record["lr"] = optimizer.param_groups[0]["lr"]
        if skips(batch):
            optimizer.zero_grad()
            optimizer.step()  # moves nothing; the scheduler only expects the call
        else:
            record |= take_step(job, model, optimizer, batch)
        history.steps.append(record)
        scheduler.step()
        if test and (step % period == 0 or step == len(batches)):
            history.evaluations.append({"step": step} | evaluate(job, model, test))
    history.end = state_of(model)
    return history


def largest_difference(left: Tensors, right: Tensors) -> float:
    return max((left[name] - right[name]).abs().max().item() for name in left)


def assert_same_weights(actual: Tensors, expected: Tensors, tolerance: float = 1e-5) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


def assert_matches(run: Run, history: History, tolerance: float = 1e-5) -> None:
    """The run has the history's final weights, and reported its steps and evaluations."""
    moved = largest_difference(history.start, history.end)
    assert moved > 20 * tolerance, "the weights barely move, so this comparison proves nothing"
    assert_same_weights(run.weights(), history.end, tolerance)
    for kind, expected in (("step", history.steps), ("eval", history.evaluations)):
        assert len(run.events(kind)) == len(expected), f"the number of {kind} lines"
        for actual, wanted in zip(run.events(kind), expected, strict=True):
            reported = {key: actual[key] for key in wanted}
            assert reported == pytest.approx(wanted, rel=10 * tolerance), actual
