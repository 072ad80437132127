"""IDX files, and the example that reads real ones."""

import gzip
import tomllib
from pathlib import Path

import pytest
import torch

from tests.end_to_end.cases import mlp, mlp_case
from tests.end_to_end.harness import DONE, NODE, ROOT, Troupe
from tests.end_to_end.idx import idx_bytes, read_gzipped_idx
from tests.end_to_end.reference import evaluate


def test_plain_and_gzipped_idx_files(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    changes = {"data.kind": "idx", "cluster.workers": 2}
    for key, data, encode in (("train", case.train, gzip.compress), ("test", case.test, bytes)):
        pixels = torch.randint(256, (len(data["target"]), 3, 4))
        data["input"] = pixels.flatten(1) / 255
        changes[f"data.{key}"] = names = [f"{key}-images", f"{key}-labels"]
        for name, values in zip(names, (pixels, data["target"]), strict=True):
            (troupe.folder / name).write_bytes(encode(idx_bytes(values)))
    case.check(changes)


def test_the_example_learns_and_its_model_loads_into_pytorch(troupe: Troupe) -> None:
    example = ROOT / "examples/fashion.toml"
    shortened = ("--set", "train.epochs=1", "--set", "cluster.device=cpu")
    troupe.start(NODE, "--job", example, *shortened).expect(DONE)
    job = tomllib.loads(example.read_text())
    run = troupe.run(job["output"])
    assert sum(run.column("step", "samples")) == 60_000
    (reported,) = run.events("eval")
    assert reported["samples"] == 10_000
    assert reported["accuracy"] > 0.78

    model = mlp(job["model"]["sizes"])
    model.load_state_dict(run.weights())
    images, labels = (read_gzipped_idx(Path(path)) for path in job["data"]["test"])
    measured = evaluate({}, model, {"input": images.flatten(1) / 255, "target": labels.long()})
    assert measured["loss"] == pytest.approx(reported["loss"], rel=1e-5)
    # Rounding may decide a near tie the other way.
    assert measured["accuracy"] == pytest.approx(reported["accuracy"], abs=2.5e-4)
