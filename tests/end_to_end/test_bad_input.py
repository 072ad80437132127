"""Bad input gives status 2, and one line with the file, the place and the cause."""

import gzip
import re
from collections.abc import Callable

import pytest
import torch

from tests.end_to_end.cases import Case, mlp_case
from tests.end_to_end.harness import BAD_INPUT, CTL, DONE, NODE, Job, Process, Tensors, Troupe
from tests.end_to_end.idx import idx_bytes

IMAGES = idx_bytes(torch.zeros(5, 3, 4))


def assert_refused(process: Process, pattern: str) -> None:
    message = process.expect(BAD_INPUT).stderr
    assert message.startswith("error: ") and message.count("\n") == 1, message
    assert re.search(pattern, message), message
    assert process.stdout == ""


@pytest.fixture
def case(troupe: Troupe) -> Case:
    return mlp_case(troupe)


def test_a_good_job_passes_and_nothing_is_written(case: Case) -> None:
    process = case.troupe.ctl("check", case.job(), "--set", "cluster.workers=3").expect(DONE)
    assert "433 parameters; 79 training samples, 37 test samples; 20 steps on 3" in process.stdout
    assert not case.troupe.run().folder.exists()


def test_a_windows_job_file_in_another_folder(case: Case) -> None:
    """Its inputs are found beside it, and its output is made in the working directory."""
    troupe = case.troupe
    path = troupe.write(case.job({"data.train": "train.safetensors"}))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    elsewhere = troupe.folder / "a folder with spaces"
    elsewhere.mkdir()
    troupe.start(NODE, "--job", path, cwd=elsewhere).expect(DONE)
    assert (elsewhere / "run/model.safetensors").exists()


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("optimizer.momentun", 0.9, r"unknown key; did you mean .optimizer\.momentum."),
        ("train.batch", "many", "must be a whole number"),
        ("train.micro_batch", 25, r"at most train\.batch \(24\)"),
        ("train.loss", "hinge", "hinge.*cross_entropy"),
        ("model.kind", "perceptron", "perceptron.*mlp"),
        ("model.sizes", [13, 5], r"starts with 13.*train\.safetensors has 12 values"),
        ("model.freeze", ["0.wieght"], r"matches no parameter.*0\.weight"),
        ("model.freeze", ["*"], "no parameter is left to train"),
        ("model.reinit", ["4.wieght"], "matches no"),
        ("data.train", ["a", "b"], "needs one safetensors file"),
    ],
)
def test_bad_values(case: Case, key: str, value: object, cause: str) -> None:
    job = case.job({key: value} | ({"model.sizes": None} if key == "model.kind" else {}))
    process = case.troupe.ctl("check", job)
    lines = (case.troupe.folder / "run.toml").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if text.startswith(f"{key} = "))
    assert_refused(process, rf"run\.toml:{line}:\d+: {key}: .*{cause}")


def test_a_syntax_error(troupe: Troupe) -> None:
    (troupe.folder / "broken.toml").write_text("seed = 0\n[model\n")
    assert_refused(troupe.start(CTL, "check", "broken.toml"), r"broken\.toml:2:\d+: ")


def with_value(tensor: torch.Tensor, index: int, value: float) -> torch.Tensor:
    return tensor.index_fill(0, torch.tensor(index), value)


@pytest.mark.parametrize(
    ("key", "spoil", "cause"),
    [
        ("data.train", lambda data: {"input": data["input"]}, "no tensor named .target."),
        (
            "data.train",
            lambda data: data | {"target": data["target"][1:]},
            "target. has 78 samples.* has 79",
        ),
        (
            "data.train",
            lambda data: data | {"target": with_value(data["target"], 70, 5)},
            "sample 70 has the target 5.* classes are 0 to 4",
        ),
        (
            "data.test",
            lambda data: data | {"target": with_value(data["target"], 3, -1)},
            "sample 3 has the target -1",
        ),
        ("data.test", lambda data: data | {"input": data["input"][:, 1:]}, r"\[11\], but \[12\]"),
        (
            "model.init",
            lambda weights: weights | {"2.weight": weights["2.weight"].t()},
            r"2\.weight. has shape \[16, 10\], but the model needs \[10, 16\]",
        ),
        (
            "model.init",
            lambda weights: {f"module.{name}": value for name, value in weights.items()},
            r"has no .0\.weight.*but has .module\.0",
        ),
        (
            "model.init",
            lambda weights: weights | {"6.bias": torch.ones(1)},
            r"no place for .6\.bias",
        ),
        (
            "model.init",
            lambda weights: weights | {"4.bias": with_value(weights["4.bias"], 2, torch.nan)},
            r"4\.bias. holds NaN",
        ),
    ],
)
def test_bad_tensors(case: Case, key: str, spoil: Callable[[Tensors], Tensors], cause: str) -> None:
    good = {"data.train": case.train, "data.test": case.test, "model.init": case.model.state_dict()}
    job = case.job({key: case.troupe.save("bad", spoil(good[key]))})
    assert_refused(case.troupe.ctl("check", job), rf"bad\.safetensors: .*{cause}")


def test_files_that_are_not_safetensors(case: Case) -> None:
    job, folder = case.job(), case.troupe.folder
    torch.save(case.model.state_dict(), folder / "pickled")
    (folder / "cut").write_bytes(job["model.init"].read_bytes()[:-1])
    causes = {"pickled": r"torch\.save", "cut": "cut short", "absent": "No such file"}
    for name, cause in causes.items():
        assert_refused(case.troupe.ctl("check", job | {"model.init": name}), f"{name}: .*{cause}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (IMAGES[:-1], r"cut short.*\[5, 3, 4\].* 60 bytes.* 59"),
        (IMAGES + b"\0", "too long"),
        (gzip.compress(IMAGES)[:-6], "gzip stream is cut short"),
        (b"<html>Not found</html>", "not an IDX file"),
    ],
    ids=["short", "long", "short-gzip", "html"],
)
def test_bad_idx_files(case: Case, content: bytes, cause: str) -> None:
    (case.troupe.folder / "images").write_bytes(content)
    (case.troupe.folder / "labels").write_bytes(idx_bytes(torch.zeros(5)))
    job = case.job({"data.kind": "idx", "data.train": ["images", "labels"], "data.test": None})
    assert_refused(case.troupe.ctl("check", job), f"images: .*{cause}")


@pytest.mark.parametrize(
    ("changes", "arguments", "cause"),
    [
        ({}, ["--set", "cluster.workers=0"], r"--set.*cluster\.workers: must be at least 1"),
        ({"model.init": "absent"}, [], "absent: .*No such file"),
        ({}, ["--overwirte"], "--overwirte.*--help"),
        ({}, ["--role", "auto"], "--key is missing"),
    ],
    ids=["set", "weights", "option", "role"],
)
def test_a_bad_job_starts_no_worker(
    case: Case, changes: Job, arguments: list[str], cause: str
) -> None:
    assert_refused(case.troupe.launch(case.job(changes), *arguments), cause)
    assert not case.troupe.run().folder.exists()


def test_a_job_that_needs_a_gpu_never_falls_back_to_cpus(case: Case) -> None:
    job = case.job({"cluster.device": "cuda:99"})
    process = case.troupe.launch(job).expect(BAD_INPUT)
    assert re.search(r"run\.toml:\d+:\d+: cluster\.device: worker 0 needs cuda:99", process.stderr)
    assert case.troupe.run().events("step") == []
