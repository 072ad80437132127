"""`train.reproducible`: one model, byte for byte, on every layout."""

from collections.abc import Sequence
from pathlib import Path

import pytest

from tests.end_to_end.cases import DEEP_SIZES, mlp_case, pipeline
from tests.end_to_end.harness import BAD_INPUT, NODE, Job, Troupe
from tests.end_to_end.odd_models import odd_case
from tests.end_to_end.resnet import resnet_case
from tests.end_to_end.same_bits import REPRODUCIBLE, story_of

GLOO = {"cluster.transport": "gloo"}
LAYOUTS: list[Job] = [
    {"cluster.workers": 2},
    {"cluster.workers": 3} | GLOO,
    {"cluster.workers": 4, "cluster.rings": 2},
    pipeline("gpipe", 2) | GLOO,
    pipeline("1f1b", 3) | {"cluster.recompute": True},
    pipeline("interleaved", 2, replicas=2),
    pipeline("zero_bubble", 3) | GLOO,
]


def assert_one_hash(troupe: Troupe, job: Job, layouts: Sequence[Job], node: Path = NODE) -> None:
    alone = troupe.train(job, name="alone", node=node)
    assert max(alone.column("step", "gradient_norm")) > job["train.clip_norm"]
    for number, layout in enumerate(layouts):
        run = troupe.train(job | layout, name=f"layout-{number}", node=node)
        assert story_of(run) == story_of(alone), layout
        assert run.model_hash() == alone.model_hash(), layout


def test_an_mlp(troupe: Troupe) -> None:
    # One layer is larger than a piece of the sum across replicas.
    case = mlp_case(troupe, (*DEEP_SIZES[:3], 601, 523, *DEEP_SIZES[5:]))
    assert_one_hash(troupe, case.job(REPRODUCIBLE), LAYOUTS)


def test_a_resnet(troupe: Troupe) -> None:
    changes = {"model.dropout": None, "train.micro_batch": 3, "train.steps": 5}
    assert_one_hash(troupe, resnet_case(troupe).job(REPRODUCIBLE | changes), LAYOUTS)


def test_a_gpt2(troupe: Troupe) -> None:
    text = troupe.folder / "text.txt"
    text.write_text("".join(f"{number} squared is {number * number}.\n" for number in range(60)))
    model = {"model.kind": "gpt2", "model.layers": 4, "model.heads": 2, "model.width": 24}
    data = {"data.kind": "text", "data.train": text, "model.context": 9, "sample.length": 0}
    train = {"train.steps": 8, "train.batch": 23, "cluster.device": "cpu"}
    assert_one_hash(troupe, REPRODUCIBLE | model | data | train, LAYOUTS)


@pytest.mark.parametrize("kind", ["branches", "mixed_tensors", "thrice_tied"])
def test_awkward_models(troupe: Troupe, kind: str) -> None:
    case = odd_case(troupe, kind, [0, 0, 0, 0, 0, 0, 1, 0, 0, 1])
    changes = {"model.dropout": None, "train.micro_batch": 6, "train.clip_norm": 0.1}
    layouts = [{"cluster.workers": 3}, pipeline("1f1b", 4), pipeline("interleaved", 2)]
    assert_one_hash(troupe, case.job(REPRODUCIBLE | changes), layouts, case.node)


def test_sharded_layers(troupe: Troupe) -> None:
    job = mlp_case(troupe, DEEP_SIZES).job(
        REPRODUCIBLE | {"cluster.shards": 2, "cluster.workers": 2}
    )
    layouts = [{"cluster.workers": 6}, {"cluster.workers": 4, "cluster.stages": 2} | GLOO]
    assert_one_hash(troupe, job, layouts)


@pytest.mark.parametrize("kind", ["branches", "thrice_tied"])
def test_it_still_does_what_pytorch_does(troupe: Troupe, kind: str) -> None:
    changes = {"train.reproducible": True, "train.clip_norm": 0.1, "optimizer.momentum": 0.9}
    odd_case(troupe, kind, [0, 0, 0, 0, 0, 1]).check(changes | pipeline("1f1b", 2, replicas=3))


def test_what_shapes_the_bits_cannot_change_within_a_run(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    case.run(REPRODUCIBLE)
    for key, value in {"train.micro_batch": 6, "cluster.threads": 2}.items():
        longer = case.job(REPRODUCIBLE | {"train.steps": 30, key: value})
        assert f"{key}: " in troupe.launch(longer).expect(BAD_INPUT).stderr
