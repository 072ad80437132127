"""Scripts as users write them, each with a twin in one plain process: `cases.py NAME [--alone]`."""

import itertools
import os
import random
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import IterableDataset, Subset, TensorDataset, default_collate

import troupe


@dataclass
class Case:
    model: Any
    optimizer: Any
    data: Any
    loss: Any  # of a micro-batch: its mean, and its count or None
    batches: dict = field(default_factory=lambda: {"batch": 12, "epochs": 2})
    scheduler: Any = None
    clip_norm: float | None = None
    turns: tuple = (None,)
    keep: Any = None


def points(count=41):
    return TensorDataset(torch.randn(count, 4), torch.randint(3, (count,)))


def classifier(model):
    return lambda pair: (F.cross_entropy(model(pair[0]), pair[1]), None)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 6)
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.rare = nn.Linear(6, 6)
        self.never = nn.Linear(6, 6)
        self.head = nn.Linear(6, 11, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("scale", torch.full((1,), 0.5).expand(6), persistent=False)

    def forward(self, tokens):
        states = self.frozen(self.embedding(tokens)).tanh() * self.scale
        if (is_rare := tokens[:, :1, None] == 10).any():
            states = states + is_rare * self.rare(states)
        return self.head(states)


def tagger():
    """Tied, frozen and unused parameters, and ragged counts. The last batch idles workers."""
    model = Tagger()
    optimizer = torch.optim.SGD(model.parameters(), 0.2, momentum=0.9, weight_decay=0.01)
    texts = [torch.randint(1, 11, (1 + number % 7,)) for number in range(37)]

    def loss(tokens):
        logits, targets = model(tokens)[:, :-1], tokens[:, 1:]
        mean = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=0)
        return mean, (targets > 0).sum()

    def pad(samples):
        return nn.utils.rnn.pad_sequence(samples, batch_first=True)

    batches = {"batch": 5, "micro_batch": 2, "epochs": 2, "collate_fn": pad}
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 9], 0.5)
    return Case(model, optimizer, texts, loss, batches, scheduler, clip_norm=0.7)


class Optimistic(torch.optim.Optimizer):
    """It holds on to a gradient, replaces `.data`, and has state that is no tensor."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.05})

    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                change = 2 * parameter.grad - state.get("last", parameter.grad)
                state.update(last=parameter.grad, seen=state.get("seen", 0) + 1)
                parameter.data = parameter.data - group["lr"] * change / state["seen"] ** 0.1


def own_optimizer():
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
    optimizer = Optimistic(model.parameters())
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
    data = Subset(points(), list(range(40, 0, -1)))
    return Case(model, optimizer, data, classifier(model), scheduler=scheduler)


def gan():
    models = nn.ModuleDict({"generator": nn.Linear(4, 4), "critic": nn.Linear(4, 1)})
    optimizers = {name: torch.optim.SGD(one.parameters(), 0.1) for name, one in models.items()}

    def loss(pair):
        return models["critic"](models["generator"](pair[0])).square().mean(), None

    return Case(models, optimizers, points(), loss, clip_norm=0.1, turns=tuple(models))


def recomputed():
    """A reentrant backward pass gives the shared layer two gradients."""
    model = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3)])

    def loss(pair):
        states = model[0](pair[0])
        for _ in range(2):
            states = checkpoint(model[1], states, use_reentrant=True).tanh()
        return F.cross_entropy(model[2](states), pair[1]), None

    return Case(model, torch.optim.SGD(model.parameters(), 0.3), points(), loss)


def channels_last():
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Flatten()).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, fused=True)
    data = TensorDataset(torch.randn(30, 2, 2, 2), torch.randint(3, (30,)))
    return Case(model, optimizer, data, classifier(model))


class Stream(IterableDataset):
    def __init__(self):
        self.points = points()

    def __iter__(self):
        return (self.points[index] for index in range(len(self.points)))


def stream():
    model = nn.Linear(4, 3)
    batches = {"batch": 12, "micro_batch": 5, "epochs": 2, "num_workers": 2}
    return Case(
        model, torch.optim.SGD(model.parameters(), 0.3), Stream(), classifier(model), batches
    )


class Fork(nn.Linear):
    def forward(self, inputs):
        return 2 * super().forward(inputs), inputs.argmax(1)


class Join(nn.Linear):
    def forward(self, states, choices):
        return super().forward(states.relu_()) + choices[:, None]


def layers():
    model = troupe.Layers(nn.Linear(4, 4), Fork(4, 4), Join(4, 4), nn.Linear(4, 4), nn.Linear(4, 3))
    model[3].weight = model[0].weight
    model[1].bias.requires_grad_(False)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    batches = {"batch": 12, "micro_batch": 3, "epochs": 2}
    return Case(model, optimizer, points(), classifier(model), batches, clip_norm=0.5)


def noisy_layers():
    def block():
        return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.2))

    model = troupe.Layers(block(), block(), block(), nn.Linear(4, 3))
    batches = {"batch": 16, "micro_batch": 4, "steps": 30, "shuffle": True}
    return Case(model, torch.optim.Adam(model.parameters()), points(48), classifier(model), batches)


class NoisyTexts:
    def __len__(self):
        return 52

    def __getitem__(self, index):
        tokens = torch.tensor(numpy.random.randint(1, 30, 9))
        tokens[random.randrange(9)] = index % 30
        return {"input_ids": tokens, "labels": tokens}


class Average:
    def __init__(self):
        self.sum = torch.zeros(())

    def state_dict(self):
        return {"sum": self.sum}

    def load_state_dict(self, state):
        self.sum = state["sum"]


def language_model():
    """Random everywhere, with a kept object and a frozen parameter that feed back into it."""
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 30, "n_positions": 9, "n_embd": 8, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    model.transformer.wpe.requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
    average = Average()

    def loss(tokens):
        return model(**tokens).loss * (1 + average.sum.sin().square() + random.random()), None

    batches = {"batch": 12, "micro_batch": 2, "steps": 30, "shuffle": True}
    batches["num_workers"] = int(os.environ.get("READERS", "0"))
    return Case(model, optimizer, NoisyTexts(), loss, batches, scheduler, 1.0, keep=average)


def save(model, name):
    weights = {key: value.cpu().contiguous().clone() for key, value in model.state_dict().items()}
    save_file(weights, name)


def train_alone(case, device):
    case.model.to(device)
    samples, size = list(case.data), case.batches["batch"]
    parts = [samples[first : first + size] for first in range(0, len(samples), size)]
    for part, turn in zip(parts * case.batches["epochs"], itertools.cycle(case.turns)):
        optimizer = case.optimizer[turn] if turn else case.optimizer
        case.model.zero_grad()
        batch = case.batches.get("collate_fn", default_collate)(part)
        mean, count = case.loss(torch.utils._pytree.tree_map(lambda one: one.to(device), batch))
        if count == 0:
            continue
        mean.backward()
        if case.clip_norm:
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], case.clip_norm)
        optimizer.step()
        if case.scheduler:
            case.scheduler.step()
    save(case.model, "alone.safetensors")


def hold_back(run):
    """While there is a file `hold`, steps from the one that it names are slow."""
    hold = Path("hold")
    if hold.exists() and run.steps_done >= int(hold.read_text() or 0):
        time.sleep(0.2)


def train(case):
    keep = case.keep and {"average": case.keep}
    run = troupe.Run(
        case.model, case.optimizer, case.scheduler, clip_norm=case.clip_norm, keep=keep
    )
    options = {"shuffle": False} | case.batches
    if isinstance(case.model, troupe.Layers):
        run.evaluate_with(lambda pair: {"loss": case.loss(pair)[0]}, case.data, batch=7)
        for _ in run.steps(case.data, F.cross_entropy, **options):
            hold_back(run)
    else:
        for micro_batch in run.batches(case.data, **options):
            turn = case.turns[run.steps_done % len(case.turns)]
            if run.step(*case.loss(micro_batch), optimizer=turn):
                hold_back(run)
                if case.keep:
                    case.keep.sum += case.model.lm_head.weight.detach().sum().cpu()
                    case.model.transformer.wpe.weight.data.mul_(0.999)
    save(case.model, f"after-loop-{run.rank}")


if __name__ == "__main__":
    torch.manual_seed(0)
    chosen = globals()[sys.argv[1]]()
    train_alone(chosen, sys.argv[3]) if "--alone" in sys.argv else train(chosen)
