"""Runs that earlier code wrote, which every later release must open and resume whole.

Going on from one gives the stored result only if its weights, optimizer state, tables and place in
the data all come back, and the shuffle, the random draws and the keys of values are as they were.
"""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.end_to_end.harness import BAD_INPUT, CTL, DONE, NODE, Process, Run, Tensors, Troupe

FIXTURES = Path(__file__).parent
STORED_STEP, LAST_STEP = 5, 12

each_fixture = pytest.mark.parametrize(
    "name", ["version_1/dense", "version_1/sparse", "version_1/text"]
)


def copy_of(name: str, troupe: Troupe) -> Run:
    shutil.copytree(FIXTURES / name, troupe.folder, symlinks=True, dirs_exist_ok=True)
    return troupe.run()


def start(troupe: Troupe, *arguments: str) -> Process:
    return troupe.start(NODE, "--job", "job.toml", *arguments)


def results_in(folder: Path) -> Tensors:
    """The model, and each table's columns in the order of its keys."""
    results = load_file(folder / "model.safetensors")
    for table in folder.glob("tables/*"):
        shards = [load_file(path) for path in table.glob("*.safetensors")]
        order = torch.cat([shard["keys"].view(torch.int64) for shard in shards]).argsort()
        for column in shards[0]:
            parts = [shard[column] for shard in shards]
            parts = [part if part.is_floating_point() else part.long() for part in parts]
            results[f"{table.name}/{column}"] = torch.cat(parts)[order]
    return results


def contents_of(run: Run) -> dict[Path, bytes]:
    stored = (path for path in run.folder.rglob("*") if path.is_file())
    made_by_any_start = {"logs", ".lock", "cluster.key"}
    return {path: path.read_bytes() for path in stored if made_by_any_start.isdisjoint(path.parts)}


@each_fixture
def test_a_stored_run_goes_on_as_if_it_had_never_ended(troupe: Troupe, name: str) -> None:
    run = copy_of(name, troupe)
    history = run.events()
    start(troupe).expect(DONE)

    assert run.events()[: len(history)] == history
    assert run.column("start", "from_step") == [0, STORED_STEP]
    assert run.column("step", "step") == list(range(1, LAST_STEP + 1))
    assert not list(run.folder.glob("checkpoints/damaged-*"))
    expected = results_in(troupe.folder / "expected")
    torch.testing.assert_close(results_in(run.folder), expected, atol=1e-4, rtol=0)


@each_fixture
def test_a_stored_checkpoint_is_exported(troupe: Troupe, name: str) -> None:
    run = copy_of(name, troupe)
    troupe.start(CTL, "export", run.checkpoint(STORED_STEP), "exported").expect(DONE)
    exported = results_in(troupe.folder / "exported")
    torch.testing.assert_close(exported, results_in(run.folder), atol=0, rtol=0)


def test_a_stored_model_folder_is_a_model_to_start_from(troupe: Troupe) -> None:
    stored = copy_of("version_1/text", troupe)
    still = ["--set", "optimizer.lr=0", "--set", "train.steps=1"]
    start(troupe, "--set", "model.path=run", "--set", "output=next", *still).expect(DONE)
    torch.testing.assert_close(troupe.run("next").weights(), stored.weights(), atol=0, rtol=0)


@pytest.mark.parametrize(
    "file", ["inputs.json", "journal.json", "metrics.jsonl", "checkpoints/latest/manifest.json"]
)
def test_a_later_format_is_refused_and_left_as_it_is(troupe: Troupe, file: str) -> None:
    run = copy_of("version_1/dense", troupe)
    text = (run.folder / file).read_text()
    later = text.replace('"format": 1', '"format": 2').replace('"format":1', '"format":2')
    (run.folder / file).write_text(later.replace('"crc32"', '"sha256"'))
    before = contents_of(run)

    refusal = start(troupe).expect(BAD_INPUT).stderr
    assert f"{Path(file).name}: was written by a later release" in refusal
    assert contents_of(run) == before
