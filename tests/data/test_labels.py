"""CSV files as pandas, R and spreadsheets write them, and what `check` makes of a job for them."""

import json

import pytest
import torch

from tests.data.samples import refusal_of, samples_of
from tests.end_to_end.harness import BAD_INPUT, DONE, Job, Troupe
from tests.observe.files import predictions


def csv_job(troupe: Troupe, text: str, changes: Job | None = None) -> Job:
    (troupe.folder / "rows.csv").write_text(text)
    data = {"data.kind": "csv", "data.train": "rows.csv", "data.label": "y", "data.dense": ["x"]}
    model = {"model.kind": "mlp", "model.sizes": [1, 3], "train.steps": 2, "cluster.threads": 1}
    return data | model | (changes or {})


def column(troupe: Troupe, job: Job, name: str) -> list[float]:
    return samples_of(troupe, job)[name].flatten().tolist()


def test_booleans_are_numbers(troupe: Troupe) -> None:
    job = csv_job(troupe, "x,y\nTrue,FALSE\nfalse,TRUE\n2,true\n")
    assert column(troupe, job, "train.input") == [1, 0, 2]
    assert column(troupe, job, "train.target") == [0, 1, 1]


def test_a_missing_number_has_any_spelling(troupe: Troupe) -> None:
    text = "x,s,y\n-999.0,-999.0,0\n2,a,0\n-9.99e2,-999,1\n4,a,1\n"
    job = csv_job(troupe, text, {"data.missing": [-999], "data.sparse": ["s"]})
    assert column(troupe, job, "train.input") == [3, 2, 3, 4]
    assert [key == 0 for key in column(troupe, job, "train.keys")] == [True, False, True, False]


def test_the_neighbour_of_a_long_missing_number_is_a_value(troupe: Troupe) -> None:
    job = csv_job(troupe, "x,y\n1000000000,0\n999999999,0\n0,1\n", {"data.missing": [999999999]})
    assert column(troupe, job, "train.input") == [1e9, 5e8, 0]


def test_a_heading_may_have_line_breaks(troupe: Troupe) -> None:
    job = csv_job(troupe, 'y,"net\n\nprice"\n1,5\n' * 2, {"data.dense": ["net\n\nprice"]})
    assert column(troupe, job, "train.input") == [5, 5]


def test_pandas_numbered_header_is_asked_about(troupe: Troupe) -> None:
    job = csv_job(troupe, "0,1,2\n7,8,1\n", {"data.label": 3, "data.dense": [1]})
    assert "set data.header" in refusal_of(troupe, job)
    assert column(troupe, job | {"data.header": True}, "train.input") == [7]
    assert column(troupe, job | {"data.header": False}, "train.input") == [0, 7]
    assert column(troupe, job | {"data.label": "2", "data.dense": ["0"]}, "train.input") == [7]


@pytest.mark.parametrize("header", ["x,y\n", ""])
def test_words_are_classes_in_the_order_of_their_names(troupe: Troupe, header: str) -> None:
    job = csv_job(
        troupe, header + "1,owl\n2,cat\n3,dog\n4,cat\n", {"data.label": 2, "data.dense": [1]}
    )
    assert column(troupe, job, "train.target") == [2, 0, 1, 0]
    assert column(troupe, job | {"data.classes": ["owl", "dog", "cat"]}, "train.target") == [
        0,
        2,
        1,
        2,
    ]
    kept = json.loads((troupe.train(job).folder / "training_set.json").read_text())
    assert kept["classes"] == ["cat", "dog", "owl"]

    (troupe.folder / "rows.csv").write_text(header + "1,owl\n2,dog\n")
    assert column(troupe, job | {"checkpoint.from": "run"}, "train.target") == [2, 1]


def test_validation_holds_out_the_last_rows(troupe: Troupe) -> None:
    job = csv_job(troupe, "x,y\n1,0\n,0\n3,1\n50,1\n,2\n", {"data.validation": 0.4})
    assert column(troupe, job, "train.input") == [1, 2, 3]
    assert column(troupe, job, "test.input") == [50, 2]


def test_weights_count_in_the_metrics_as_copies_do(troupe: Troupe) -> None:
    rows = [(x, int(x * 7 % 5 < 2), 1 + x % 3) for x in range(20)]
    binary = {"model.sizes": [1, 1], "train.loss": "binary_cross_entropy", "optimizer.lr": 0}
    binary |= {"data.test": "rows.csv"}
    text = "x,y,w\n" + "".join(f"{x - 9},{y},{w / 4}\n" for x, y, w in rows)
    weighted = troupe.train(csv_job(troupe, text, binary | {"data.weight": "w"}), name="weighted")
    text = "x,y\n" + "".join(f"{x - 9},{y}\n" * w for x, y, w in rows)
    copied = troupe.train(csv_job(troupe, text, binary), name="copied")
    for metric in ("auc", "accuracy"):
        assert weighted.column("eval", metric) == pytest.approx(copied.column("eval", metric))


def test_an_auc_of_one_label_is_explained(troupe: Troupe) -> None:
    changes = {"model.sizes": [1, 1], "train.loss": "binary_cross_entropy", "data.validation": 0.5}
    done = troupe.launch(csv_job(troupe, "x,y\n1,0\n2,1\n3,1\n4,1\n", changes)).expect(DONE)
    assert "auc needs both labels" in done.stderr and "nan" not in done.stdout


def test_drop_last_leaves_out_other_samples_in_each_epoch(troupe: Troupe) -> None:
    text = "x,y\n" + "".join(f"{x},0\n" for x in range(11))
    changes = {"data.drop_last": True, "train.batch": 4, "train.steps": None, "train.epochs": 6}
    job = csv_job(troupe, text, changes | {"dump.fields": ["input"], "cluster.workers": 2})
    run = troupe.train(job)
    assert run.column("step", "samples") == [4] * 12
    lines = [line for file in run.folder.glob("dumps/*") for line in file.read_text().splitlines()]
    assert (len(lines), len(set(lines))) == (48, 11)
    scored = troupe.train(job | {"train.infer": True, "checkpoint.from": "run"}, name="scored")
    assert predictions(scored)[1].shape == torch.Size([11, 3])


@pytest.mark.parametrize(
    ("text", "changes", "status", "message"),
    [
        (
            "x,y\n1,yes\n2,NA\n",
            {"data.positive": ["yes"]},
            DONE,
            "rows.csv:3: the label 'NA' counts as 0",
        ),
        ("x,y\n1,cat\n2,NA\n", {}, BAD_INPUT, "the label is missing"),
        ("x,y\n1,0\n2,3\n", {}, BAD_INPUT, "the target 3, but the model's classes are 0 to 2"),
        (
            "x,y\n1,0\n2,1\n",
            {"model.sizes": [1, 1]},
            BAD_INPUT,
            "set train.loss to binary_cross_entropy",
        ),
        ("x,s,y\n1,a,0\n", {"data.sparse": ["s"]}, DONE, "data.sparse has no effect"),
        ("x,y\n1,cat\n#REF!,dog\n", {}, BAD_INPUT, "'#REF!' is not a number"),
        (",x\n0,1\n", {}, BAD_INPUT, "did you mean 'x'?"),
        ("PAR1\x15\x04\0", {}, BAD_INPUT, "is a Parquet file"),
        (
            "x,y\n1,0\n",
            {"model.kind": "MLP"},
            BAD_INPUT,
            "model.kind: 'MLP' takes no model.sizes; did you mean 'mlp'?",
        ),
        ("x,y\n1,0\n", {"data.drop_last": True}, BAD_INPUT, "leaves nothing of 1 sample"),
        ("x,y\n1,0\n", {"data.validation": 0.1}, BAD_INPUT, "and 0 to test on"),
        (
            "x,y\n1,0\n",
            {"model.sizes": [1, 3000, 3000, 3], "cluster.workers": 10**5},
            DONE,
            "100000 workers share",
        ),
        ("x,y\n1,0\n", {"x" + ".a" * 10**5: 1}, BAD_INPUT, "more than the limit of 1000 parts"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_check(troupe: Troupe, text: str, changes: Job, status: int, message: str) -> None:
    assert message in troupe.ctl("check", csv_job(troupe, text, changes)).expect(status).stderr
