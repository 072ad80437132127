"""CSV and slot files on disk. The C++ tests of this folder cover their formats."""

import gzip
import json
import shutil

import pytest

from tests.data.samples import ids_in, refusal_of, samples_of
from tests.end_to_end.harness import BAD_INPUT, CTL, DONE, Job, Troupe
from tests.observe.files import predictions

SLOTS: Job = {"data.kind": "slots", "data.label": "y", "data.dense": "x", "data.sparse": "k"}
REGRESSION: Job = {
    "model.kind": "mlp",
    "model.sizes": [1, 1],
    "data.kind": "csv",
    "data.label": "y",
    "data.dense": "x",
    "train.loss": "binary_cross_entropy",
    "train.epochs": 1,
}


def test_lists_and_patterns_are_read_in_order_and_both_sets_get_one_shape(troupe: Troupe) -> None:
    days = troupe.folder / "days [old]"
    days.mkdir()
    (days / "part-2.gz").write_bytes(gzip.compress(b"id:b y:0 x:4 k:2\n"))
    (days / "part-1").write_text("id:a y:1 x:2 k:1 w:3\n")
    (days / "part-3").write_text("")
    (days / "first").write_text("1 z 1 1 1 0 1 9 1 0.5\n")
    (days / "test").write_text("id:long y:1 k:5 k:6\n")
    files = {"data.train": [days / "first", days / "part-*"], "data.test": days / "test"}

    samples = samples_of(troupe, SLOTS | files | {"data.id": "id", "data.weight": "w"})
    assert ids_in(samples) == ["z", "a", "b"]
    assert samples["train.keys"].tolist() == [[9, 0], [1, 0], [2, 0]]
    assert samples["train.input"].tolist() == [[0], [2], [4]]
    assert samples["train.target"].tolist() == [1, 1, 0]
    assert samples["train.weight"].tolist() == [0.5, 3, 1]
    assert samples["test.keys"].tolist() == [[5, 6]]
    assert samples["test.input"].tolist() == [[2]]  # the mean of the training set


def test_files_that_give_nothing_are_named(troupe: Troupe) -> None:
    (troupe.folder / "empty").write_text("\n")
    assert "no file matches" in refusal_of(troupe, SLOTS | {"data.train": "part-*"})
    assert "absent: cannot be read" in refusal_of(troupe, SLOTS | {"data.train": "absent"})
    assert "holds no samples" in refusal_of(troupe, SLOTS | {"data.train": "empty"})


def test_a_run_is_bound_to_the_contents_of_the_files_that_its_pattern_matches(
    troupe: Troupe,
) -> None:
    for day in "12":
        (troupe.folder / f"day{day}.csv").write_text(f"x,y\n{day},1\n-{day},0\n")
    job = REGRESSION | {"data.train": "day*.csv"}
    assert troupe.train(job).column("step", "samples") == [4]

    (troupe.folder / "day2.csv").write_text("x,y\n3,1\n-3,0\n")
    assert "data.train" in troupe.launch(job | {"train.epochs": 2}).expect(BAD_INPUT).stderr
    (troupe.folder / "day2.csv").write_text("x,y\n3,1\nthree,0\n")
    error = troupe.launch(job, name="other").expect(BAD_INPUT).stderr
    assert "day2.csv:3: column 1 ('x'): 'three' is not a number" in error


def test_a_missing_value_stays_the_mean_that_the_model_was_trained_with(troupe: Troupe) -> None:
    (troupe.folder / "old.csv").write_text("x,y\n1,0\n3,1\n")
    (troupe.folder / "new.csv").write_text("x,y\n,0\n2,1\n50,1\n")
    first = troupe.train(REGRESSION | {"data.train": "old.csv"}, name="first")
    troupe.start(CTL, "export", first.folder, "exported").expect(DONE)
    new = REGRESSION | {"data.train": "new.csv"}
    for checkpoint in first.folder, first.folder / "checkpoints/latest":
        samples = samples_of(troupe, new | {"checkpoint.from": checkpoint})
        assert samples["train.input"].flatten().tolist() == [2, 2, 50]

    inferring = new | {"train.infer": True, "model.init": "exported/model.safetensors"}
    missing, mean, other = predictions(troupe.train(inferring, name="scores"))[1].flatten().tolist()
    assert missing == pytest.approx(mean)
    assert missing != pytest.approx(other)
    kept = troupe.folder / "exported/training_set.json"
    for text, cause in ('{"format": 2}', "by a later release"), ("{", "is damaged"):
        kept.write_text(text)
        assert cause in refusal_of(troupe, inferring)
    kept.unlink()
    assert "'x' has missing values" in refusal_of(troupe, inferring)

    going_on = new | {"checkpoint.from": first.folder}
    troupe.train(going_on)
    shutil.rmtree(first.folder)
    refusal = troupe.launch(new | {"train.epochs": 2}).expect(BAD_INPUT).stderr
    assert "began with another training_set.json" in refusal
    run = troupe.train(going_on | {"train.epochs": 2})
    stored = json.loads((run.folder / "training_set.json").read_text())
    assert stored == {"format": 1, "means": [2], "columns": ["x"]}


def test_a_misspelt_slot_and_another_order_of_columns_get_a_notice(troupe: Troupe) -> None:
    (troupe.folder / "day").write_text("y:1 a:0 b:2 user:7\ny:0 a:0\n")
    job = REGRESSION | {"data.kind": "slots", "data.train": "day", "model.sizes": [2, 1]}
    job |= {"data.dense": ["a", "b"], "data.sparse": ["user"]}
    assert "no instance" not in troupe.launch(job, name="first").expect(DONE).output

    misspelt = job | {"data.dense": ["a", "c"], "data.sparse": ["usr"]}
    output = troupe.launch(misspelt, name="misspelt").expect(DONE).output
    assert "notice: no instance of data.train has a value for 'c', 'usr'" in output

    going_on = job | {"checkpoint.from": troupe.run("first").folder}
    assert "order" not in troupe.launch(going_on, name="same").expect(DONE).stderr
    output = troupe.launch(going_on | {"data.dense": ["b", "a"]}).expect(DONE).output
    assert "in the order that the model was trained on: 'a', 'b', 'user'" in output
