"""What checkpoints hold, which are kept, and what damage or a full disk does."""

import json
import os
import resource
import shutil
import signal
import zlib
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.end_to_end import reference
from tests.end_to_end.cases import BATCH, ENDLESS, SIZES, mlp, mlp_case, pipeline
from tests.end_to_end.harness import BAD_INPUT, CTL, DONE, FAILED, STOPPED, Job, Tensors, Troupe
from tests.end_to_end.same_bits import REPRODUCIBLE, story_of

ADAM: Job = {"optimizer.kind": "adam", "optimizer.lr": 0.01}


def tensors_in(checkpoint: Path) -> Tensors:
    """Reads it as docs/checkpoints.md says."""
    tensors: Tensors = {}
    for part in json.loads((checkpoint / "manifest.json").read_text())["parts"]:
        contents = (checkpoint / part["file"]).read_bytes()
        assert (len(contents), zlib.crc32(contents)) == (part["bytes"], part["crc32"])
        found = load_file(checkpoint / part["file"])
        assert not found.keys() & tensors.keys()
        tensors |= found
    return tensors


def files_in(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.glob("step-*/*")}


@pytest.mark.parametrize(
    "layout", [pipeline("1f1b", 2, replicas=2), {"cluster.workers": 2, "cluster.shards": 2}]
)
def test_a_checkpoint_has_pytorchs_state_by_name(troupe: Troupe, layout: Job) -> None:
    case = mlp_case(troupe)
    job = case.job(ADAM | layout | {"checkpoint.every": 6, "checkpoint.keep": 2})
    run = troupe.train(job)
    assert run.column("checkpoint", "step") == [6, 12, 18, 20]
    assert run.saved_steps() == [18, 20]
    assert (run.folder / "checkpoints/latest").resolve() == run.checkpoint(20).resolve()

    optimizer = reference.optimizer_of(job, case.model)
    for _, batch in reference.batches_of(job | {"train.steps": 18}, case.train):
        reference.take_step(job, case.model, optimizer, batch)
    expected = {f"model/{name}": value for name, value in case.model.state_dict().items()}
    for name, parameter in case.model.named_parameters():
        expected |= {f"optimizer/{k}/{name}": v for k, v in optimizer.state[parameter].items()}
    torch.testing.assert_close(tensors_in(run.checkpoint(18)), expected, atol=1e-4, rtol=1e-4)

    manifest = json.loads((run.checkpoint(18) / "manifest.json").read_text())
    assert (manifest["format"], manifest["step"]) == (1, 18)
    assert manifest["cursor"] == {"epoch": 5, "offset": 2 * BATCH}
    assert manifest["schedule"] == {"last_step": 20, "lr": 0.01}


def test_the_best_is_kept_and_patience_ends_the_run(troupe: Troupe) -> None:
    """The targets are random, so the test loss soon rises for good."""
    case = mlp_case(troupe)
    changes = ADAM | {"train.steps": 400, "checkpoint.best": "loss", "checkpoint.keep": 1}
    run = case.run(changes | {"train.patience": 3})
    losses = dict(zip(run.column("eval", "step"), run.column("eval", "loss"), strict=True))
    best = min(losses, key=lambda step: losses[step])
    assert max(losses) == run.last_step() == best + 3 * 4
    assert run.saved_steps() == [best, run.last_step()]
    assert "not improved in 3 evaluations" in run.events("done")[0]["cause"]

    troupe.start(CTL, "export", run.folder / "checkpoints/best", "best").expect(DONE)
    exported = mlp(SIZES)
    exported.load_state_dict(load_file(troupe.folder / "best/model.safetensors"))
    loss = reference.evaluate(case.job(changes), exported, case.test)["loss"]
    assert loss == pytest.approx(losses[best], abs=1e-5)

    again = troupe.launch(case.job(changes | {"train.patience": 3})).expect(DONE)
    assert "already finished" in again.stdout

    # A start that gets nowhere must not pass for the end of the longer run.
    patient = changes | {"train.patience": 5}
    scheduler, _ = troupe.scheduler(case.job(patient))
    os.kill(scheduler.pid, signal.SIGTERM)
    scheduler.expect(STOPPED)
    copy = shutil.copytree(run.folder, troupe.folder / "copy")  # which follows the links
    assert case.run(patient, "copy").last_step() == best + 5 * 4
    assert troupe.run("copy").saved_steps() == [best, best + 5 * 4]
    assert (copy / "checkpoints/latest").resolve().name == run.checkpoint(best + 5 * 4).name


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"checkpoint.best": "acuracy"}, "'accuracy'"),
        ({"train.patience": 2, "data.test": None}, "needs a test set"),
        ({"checkpoint.from": "absent"}, "absent: cannot be read"),
        ({"checkpoint.from": "."}, "is no checkpoint, and holds none"),
    ],
)
def test_settings_that_cannot_work(troupe: Troupe, changes: Job, words: str) -> None:
    assert words in troupe.ctl("check", mlp_case(troupe).job(changes)).expect(BAD_INPUT).stderr


def flip_a_bit(checkpoint: Path) -> str:
    part = checkpoint / "part-00001.safetensors"
    contents = bytearray(part.read_bytes())
    contents[-9] ^= 1
    part.write_bytes(contents)
    return f"{part}: its checksum is wrong"


def cut_short(checkpoint: Path) -> str:
    os.truncate(checkpoint / "part-00000.safetensors", 100)
    return "part-00000.safetensors: it has 100 bytes"


def remove_a_part(checkpoint: Path) -> str:
    (checkpoint / "part-00001.safetensors").unlink()
    return "part-00001.safetensors: it is missing"


def edit_the_manifest(checkpoint: Path) -> str:
    manifest = checkpoint / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"offset": 0', '"offset": 8'))
    return "manifest.json: its checksum is wrong"


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, remove_a_part, edit_the_manifest])
def test_a_damaged_checkpoint_is_named_and_the_one_before_it_used(
    troupe: Troupe, damage: Callable[[Path], str]
) -> None:
    case = mlp_case(troupe)
    changes = REPRODUCIBLE | {"cluster.workers": 2, "checkpoint.every": 7}
    run = case.run(changes)
    words = damage(run.checkpoint(20))

    assert words in troupe.start(CTL, "export", run.checkpoint(20), "x").expect(BAD_INPUT).stderr
    exported = troupe.command("export", "older").expect(DONE)
    assert words in exported.stderr
    assert "step 14" in exported.stdout

    assert words in troupe.launch(case.job(changes | {"train.steps": 24})).expect(DONE).stderr
    assert run.column("start", "from_step") == [0, 14]
    assert (run.folder / "checkpoints/damaged-step-000000020").is_dir()
    calm = case.run(changes | {"train.steps": 24}, "calm")
    assert (story_of(run), run.model_hash()) == (story_of(calm), calm.model_hash())
    assert run.column("eval", "step") == calm.column("eval", "step")


def test_a_checkpoint_that_cannot_be_read_is_not_taken_for_damaged(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    run = case.run()
    part = run.checkpoint(20) / "part-00000.safetensors"
    part.unlink()
    part.symlink_to(part.name)  # a loop, which root cannot read either
    refusal = troupe.launch(case.job({"train.steps": 24})).expect(BAD_INPUT).stderr
    assert f"{part}: cannot be read" in refusal
    assert (run.saved_steps(), run.last_step()) == ([20], 20)


def test_a_full_disk_is_reported_and_harms_no_earlier_checkpoint(troupe: Troupe) -> None:
    def limit_file_size() -> None:  # the history fits, and a checkpoint does not
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 10, 64 << 10))

    case = mlp_case(troupe, (12, 2000, 5))
    run = case.run({"checkpoint.every": 5, "checkpoint.keep": 2})
    before, model = files_in(run.folder / "checkpoints"), run.model_hash()

    longer = case.job({"checkpoint.every": 5, "checkpoint.keep": 2, "train.steps": 32})
    process = troupe.launch(longer, preexec_fn=limit_file_size)
    assert "step 32 could not be saved: cannot write" in process.only_error()
    assert "checkpoint of step 25 was not saved" in process.stderr
    assert (files_in(run.folder / "checkpoints"), run.model_hash()) == (before, model)

    assert troupe.train(longer).model_hash() == case.run({"train.steps": 32}, "calm").model_hash()


def test_a_new_run_starts_from_anothers_state_and_then_needs_it_no_more(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    monday = case.run(ADAM | {"train.steps": 8}, "monday")
    changes = ADAM | {"checkpoint.from": "monday", "cluster.workers": 2, "train.steps": 4}
    tuesday = case.run(changes, "tuesday")
    assert tuesday.column("step", "step") == [1, 2, 3, 4]

    other = mlp_case(troupe, (12, 17, 10, 5)).job(changes)
    assert "is of another model: '0.bias' has shape [16]" in (
        troupe.launch(other).expect(BAD_INPUT).stderr
    )
    elsewhere = case.job(changes | {"checkpoint.from": case.run(ADAM, "sunday").folder})
    refusal = troupe.launch(elsewhere, name="tuesday").expect(BAD_INPUT).stderr
    assert "did not start from" in refusal
    shutil.rmtree(monday.folder)
    case.run(changes | {"train.steps": 8}, "tuesday")
    # Both runs are of whole epochs, so together they are one run of 16 steps.
    whole = case.expected(ADAM | {"train.steps": 16})
    reference.assert_same_weights(tuesday.weights(), whole.end, 1e-4)


def test_checkpoint_export_and_stop_of_a_running_job(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    process, run = case.start(REPRODUCIBLE | ENDLESS | {"cluster.workers": 2})
    saved = Path(troupe.command("checkpoint").expect(DONE).stdout.strip())
    troupe.start(CTL, "export", saved, "exported").expect(DONE)
    troupe.start(CTL, "export", saved, "exported").expect(DONE)

    assert "stopped: step" in troupe.command("stop").expect(DONE).stdout
    process.expect(STOPPED)
    assert run.saved_steps()[-1] == run.last_step()
    calm = case.run(REPRODUCIBLE | ENDLESS | {"train.steps": int(saved.name[5:])}, "calm")
    assert troupe.run("exported").model_hash() == calm.model_hash()

    assert "with other contents" in troupe.command("export", "exported").expect(BAD_INPUT).stderr
    assert "folder of a run" in troupe.command("export", "calm").expect(BAD_INPUT).stderr
    assert "is not running (stopped)" in troupe.command("stop").expect(FAILED).stderr
    assert "is not the output folder" in troupe.command("stop", name=".").expect(BAD_INPUT).stderr


def test_checkpoints_by_time(troupe: Troupe) -> None:
    process, run = mlp_case(troupe).start(ENDLESS | {"checkpoint.every": "100ms"})
    process.wait_for(lambda: len(run.events("checkpoint")) >= 5, "five checkpoints")
    os.kill(process.pid, signal.SIGTERM)
    process.expect(STOPPED)
    assert run.saved_steps() == run.column("checkpoint", "step")[-3:]
