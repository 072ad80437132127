"""What a user is told when their own code, or their plugin, is at fault."""

import pytest

from tests.end_to_end.cases import pipeline
from tests.end_to_end.harness import BAD_INPUT, DONE, Job, Troupe
from tests.library.plugins import ODD_PLUGIN, faulty_job

THROWN = r"threw: my own\x0afault"
TRAINING_SET = "the training set of 'faulty'"
PARAMETER_SERVER = {
    "train.trainer": "parameter_server",
    "train.mode": "sync",
    "cluster.servers": 1,
}


@pytest.mark.parametrize(
    ("fault", "changes", "rank", "cause"),
    [
        ("layer", {}, 1, f"layer 'trip' {THROWN}"),
        ("layer", PARAMETER_SERVER, 1, f"layer 'trip' {THROWN}"),
        ("layer", {"train.trainer": "device_cache"}, 1, f"layer 'trip' {THROWN}"),
        ("layer", {"train.trainer": "hogwild"}, 0, f"layer 'trip' {THROWN}"),
        ("backward", {}, 1, f"the backward pass {THROWN}"),
        ("loss", pipeline("1f1b", 2), 1, f"loss 'faulty' {THROWN}"),
        ("data", {"cluster.workers": 1}, 0, f"sample 21 of {TRAINING_SET} {THROWN}"),
        ("shape", {}, 1, f"'target' is Float [2] in sample 21 of {TRAINING_SET}, but Float [1]"),
        ("hook", {}, 1, "hook 'diary' threw something that is not a std::exception"),
    ],
    ids=[
        "layer",
        "parameter-server",
        "device-cache",
        "hogwild",
        "backward",
        "loss",
        "data",
        "shape",
        "hook",
    ],
)
def test_an_exception_is_reported_once_with_rank_and_step_and_the_job_saves(
    troupe: Troupe, fault: str, changes: Job, rank: int, cause: str
) -> None:
    process = troupe.launch(faulty_job(fault) | changes)
    assert f"worker {rank} failed in step 3: {cause}" in process.only_error()
    assert process.output.count(cause) == 1
    assert not troupe.run().model_file.exists()
    saved = [3 if fault == "hook" else 2]  # a hook follows the update
    assert troupe.run().saved_steps() == saved


@pytest.mark.parametrize("trainer", ["parameter_server", "device_cache", "hogwild"])
def test_tables_that_are_saved_after_an_exception_hold_its_earlier_steps(
    troupe: Troupe, trainer: str
) -> None:
    job = faulty_job("layer") | {
        "train.trainer": trainer,
        "train.loss": "mse",
        "optimizer.lr": 1e-3,
    }
    job |= PARAMETER_SERVER if trainer == "parameter_server" else {}
    troupe.launch(job).only_error()
    troupe.command("export", "saved").expect(DONE)
    assert (
        troupe.run("saved").model_hash()
        == troupe.train(job | {"train.steps": 2}, name="calm").model_hash()
    )


def test_an_exception_in_an_evaluation_loses_no_step(troupe: Troupe) -> None:
    error = troupe.launch(faulty_job("test") | {"train.eval_every": 4}).only_error()
    assert "in the evaluation after step 4: sample 21 of the test set" in error
    assert troupe.run().saved_steps() == [4]


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (faulty_job(7), "model.options.fault must be a string"),
        (faulty_job("size"), "in a trial on the data, layer 'first' threw: mat1 and mat2 shapes"),
        (faulty_job("shared"), "layer 'shared' must make a new module"),
        (faulty_job("tie"), "did you mean 'first.weight'?"),
        (faulty_job("unsummed"), "must give 'loss' as one sum and one count"),
        (faulty_job("fraction"), "a count of 2.5, which must be a whole number"),
        (faulty_job() | {"train.hooks": ["dairy"]}, "did you mean 'diary'?"),
        (faulty_job() | {"model.plugin": "absent.so"}, "absent.so cannot be loaded"),
        (faulty_job() | {"model.plugin": "old.so"}, "was built with Troupe's plugin interface 0"),
        (faulty_job() | {"model.plugin": "bare.so"}, "it has no TROUPE_PLUGIN function"),
    ],
    ids=["option", "size", "shared", "tie", "sum", "count", "hook", "absent", "old", "bare"],
)
def test_a_mistake_is_found_before_training(troupe: Troupe, job: Job, cause: str) -> None:
    for name, (old, new) in {
        "old.so": (b"plugin interface 1", b"plugin interface 0"),
        "bare.so": (b"troupe_plugin_register", b"troupe_plugin_resigned"),
    }.items():
        if job["model.plugin"] == name:
            (troupe.folder / name).write_bytes(ODD_PLUGIN.read_bytes().replace(old, new))
    assert cause in troupe.launch(job).expect(BAD_INPUT).stderr
    assert not troupe.run().events()
