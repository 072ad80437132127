"""A small click log in a slot file, the job that trains on it, and the tables that it leaves."""

import random
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file

from tests.end_to_end.harness import Job, Tensors, Troupe

SLOTS = ["user", "ad", "tags"]
DENSE = ["price", "hour"]
WIDTH = 4
HIDDEN = [6, 5]

SYNC: Job = {
    "train.trainer": "parameter_server",
    "train.mode": "sync",
    "cluster.workers": 2,
    "cluster.servers": 2,
}
DEVICE_CACHE: Job = {
    "train.trainer": "device_cache",
    "train.pass_steps": 3,
    "cluster.workers": 2,
    "cluster.servers": 2,
}
HOGWILD: Job = {"train.trainer": "hogwild"}
OFFLOAD: Job = {"train.trainer": "offload", "offload.device": "cpu"}


def in_mode(mode: str, workers: int = 1, servers: int = 2) -> Job:
    return SYNC | {"train.mode": mode, "cluster.workers": workers, "cluster.servers": servers}


def hetero(*workers: int) -> Job:
    stages = [{"workers": count, "device": "cpu"} for count in workers]
    return {"train.trainer": "hetero_pipeline", "cluster.stage": stages}


@dataclass(frozen=True)
class Click:
    label: int
    dense: list[float]
    keys: list[list[int]]  # by slot
    weight: float

    def line(self) -> str:
        words = [f"label:{self.label}", f"weight:{self.weight}"]
        words += [f"{name}:{value}" for name, value in zip(DENSE, self.dense, strict=True)]
        for slot, keys in zip(SLOTS, self.keys, strict=True):
            words += [f"{slot}:{key}" for key in keys]
        return " ".join(words) + "\n"


def make_clicks(count: int, seed: int) -> list[Click]:
    """Some users are rare, ads need all 64 bits, and tags may repeat, be padding or be absent."""
    draw = random.Random(seed)
    clicks = []
    for _ in range(count):
        user, ad = 1 + int(60 * draw.random() ** 3), 2**64 - 1 - draw.randrange(8)
        tags = [draw.choice([0, *range(100, 110)]) for _ in range(draw.randrange(4))]
        dense = [draw.randrange(64) / 16, draw.randrange(24) / 8]
        label = int(draw.random() < (0.8 if ad % 2 else 0.2))
        clicks.append(Click(label, dense, [[user], [ad], tags], draw.choice([0.5, 1, 4])))
    return clicks


# Six batches and a short one.
TRAIN, TEST = make_clicks(200, seed=1), make_clicks(90, seed=2)


def write_clicks(path: Path, clicks: list[Click]) -> Path:
    path.write_text("".join(click.line() for click in clicks))
    return path


def click_job(troupe: Troupe, changes: Job) -> Job:
    return {
        "model.kind": "wide_deep",
        "model.embedding": WIDTH,
        "model.hidden": HIDDEN,
        "data.kind": "slots",
        "data.train": write_clicks(troupe.folder / "train.txt", TRAIN),
        "data.test": write_clicks(troupe.folder / "test.txt", TEST),
        "data.label": "label",
        "data.dense": DENSE,
        "data.sparse": SLOTS,
        "data.shuffle": False,
        "train.loss": "binary_cross_entropy",
        "train.epochs": 2,
        "train.batch": 32,
        "optimizer.lr": 0.1,
        "tables.embedding.initial_range": 0.3,
        "cluster.threads": 1,
        "cluster.device": "cpu",
    } | changes


def read_table(folder: Path, name: str = "embedding") -> Tensors:
    """All shards as one, in the order of the keys, which are signed here."""
    shards = [load_file(path) for path in sorted((folder / "tables" / name).iterdir())]
    for shard in shards:
        assert shard["keys"].dtype == torch.uint64
        shard["keys"] = shard["keys"].view(torch.int64)
    order = torch.cat([shard["keys"] for shard in shards]).argsort()
    return {column: torch.cat([shard[column] for shard in shards])[order] for column in shards[0]}


def signed(key: int) -> int:
    return key - 2**64 if key >= 2**63 else key
