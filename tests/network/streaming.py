"""What replicas that step alone should arrive at: streaming DiLoCo in one plain PyTorch process."""

import copy
import itertools

import torch

from tests.end_to_end import reference
from tests.end_to_end.cases import ENDLESS

ALONE = {"train.average": "weights", "train.micro_batch": 5, "train.eval_every": 4}
DILOCO = {"train.average_every": 6, "outer.lr": 0.7, "outer.momentum": 0.5, "outer.nesterov": True}
STREAMING = DILOCO | {"outer.fragments": 3, "outer.overlap": 2}
# Each replica has a part of every batch, and comes to see every sample.
FOR_EVER = ENDLESS | {"data.shuffle": True, "data.drop_last": True, "train.eval_every": None}


def mean_of(replicas):
    """With the first one's buffers."""
    weights = zip(*(replica.parameters() for replica in replicas), strict=True)
    mean = copy.deepcopy(replicas[0])
    for own, theirs in zip(mean.parameters(), weights, strict=True):
        own.data = torch.stack(theirs).mean(0).detach()
    return mean


def shares_of(batch, micro_batch, replicas):
    """Each replica gets a run of whole micro-batches, and the first ones get what is left over."""
    micro_batches = torch.arange(len(batch["input"])) // micro_batch
    runs = micro_batches.unique().tensor_split(replicas)
    picks = [torch.isin(micro_batches, run) for run in runs]
    return [{name: column[pick] for name, column in batch.items()} for pick in picks]


def fragments_of(model, count):
    """The names in each run of parameters, for the most even cut."""
    sizes = {name: value.numel() for name, value in model.named_parameters()}

    def cut_at(places):
        return [list(sizes)[a:b] for a, b in itertools.pairwise((0, *places, len(sizes)))]

    def unevenness(fragments):
        totals = [sum(map(sizes.get, names)) for names in fragments]
        return max(totals), sum(total**2 for total in totals)

    return min(map(cut_at, itertools.combinations(range(1, len(sizes)), count - 1)), key=unevenness)


class Outer:
    def __init__(self, job, replicas):
        self.replicas = [dict(replica.named_parameters()) for replica in replicas]
        self.weights = {name: value.detach().clone() for name, value in self.replicas[0].items()}
        options = {key: job.get(f"outer.{key}", 0) for key in ("momentum", "nesterov")}
        self.optimizer = torch.optim.SGD(self.weights.values(), job.get("outer.lr", 1), **options)
        self.round, self.overlap = job["train.average_every"], job.get("outer.overlap", 0)
        fragments = fragments_of(replicas[0], job.get("outer.fragments", 1))
        self.by_turn = {
            number * self.round // len(fragments) % self.round: names
            for number, names in enumerate(fragments, 1)
        }
        self.sent = {}

    @torch.no_grad()
    def follow(self, step):
        self.merge(step)
        names = self.by_turn.get(step % self.round, [])
        self.sent[step + self.overlap] = {
            name: torch.stack([replica[name] for replica in self.replicas]) for name in names
        }
        self.merge(step)

    def merge(self, step):
        sent = self.sent.pop(step, {})
        for name, weights in self.weights.items():
            weights.grad = weights - sent[name].mean(0) if name in sent else None
        self.optimizer.step()
        for name, then in sent.items():
            for replica, own in zip(self.replicas, then, strict=True):
                replica[name].copy_(self.weights[name] + (replica[name] - own))


def train_apart(job, case):
    history = reference.History(reference.state_of(case.model))
    count = job["cluster.workers"] // job.get("cluster.stages", 1) // job.get("cluster.shards", 1)
    replicas = [copy.deepcopy(case.model) for _ in range(count)]
    optimizers = [reference.optimizer_of(job, replica) for replica in replicas]
    outer = Outer(job, replicas)

    for step, (_, batch) in enumerate(reference.batches_of(job, case.train), 1):
        loss = 0.0
        shares = shares_of(batch, job["train.micro_batch"], count)
        for replica, optimizer, share in zip(replicas, optimizers, shares, strict=True):
            if weight := len(share["input"]) / len(batch["input"]):
                loss += weight * reference.take_step(job, replica, optimizer, share)["loss"]
        history.steps.append({"step": step, "loss": loss})
        outer.follow(step)
        if step == job["train.steps"] or step % job["train.eval_every"] == 0:
            scores = reference.evaluate(job, mean_of(replicas), case.test)
            history.evaluations.append({"step": step} | scores)
    history.end = reference.state_of(mean_of(replicas))
    return history
