"""`cluster-ctl predict`, and other ways in which later data meets a trained model."""

import json
import os
import re
import struct
from pathlib import Path

import pytest
import torch

from tests.data.pictures import noise, save
from tests.end_to_end.harness import BAD_INPUT, DONE, Job, Run, Troupe
from tests.observe.files import predictions
from tests.tables.clicks import HOGWILD, SYNC, TEST, click_job, write_clicks

ROWS = [(f"{n % 12:04}", f"i{n % 7}", n % 9, n % 4 / 2, int(n % 12 < 5)) for n in range(120)]
NAMES = ("user", "item", "price", "age", "y")


def write_rows(path: Path, rows, names=NAMES, only=NAMES) -> Path:
    places = [NAMES.index(name) for name in only]
    lines = [names, *rows] if names else rows
    path.write_text("".join(",".join(str(row[at]) for at in places) + "\n" for row in lines))
    return path


def shop_job(troupe: Troupe, changes: Job | None = None) -> Job:
    return {
        "model.kind": "wide_deep",
        "data.kind": "csv",
        "data.train": write_rows(troupe.folder / "train.csv", ROWS),
        "data.label": "y",
        "data.dense": ["price", "age"],
        "data.sparse": ["user", "item"],
        "train.trainer": "hogwild",
        "train.epochs": 3,
        "train.batch": 16,
        "optimizer.lr": 0.3,
        "cluster.threads": 1,
    } | (changes or {})


def predict(troupe: Troupe, *arguments: object) -> tuple[list[str], torch.Tensor, str]:
    """The ids, the scores, and any notices."""
    process = troupe.command("predict", *arguments).expect(DONE)
    file = Path(re.search(r"the predictions are (.*)", process.stdout)[1])
    return *predictions(Run(file.parent)), process.stderr


def infer(troupe: Troupe, job: Job, name: str) -> tuple[torch.Tensor, str]:
    scoring = {"train.infer": True, "checkpoint.from": troupe.folder / "run"}
    said = troupe.launch(job | scoring, name=name).expect(DONE).stderr
    return predictions(troupe.run(name))[1], said


def test_each_row_gets_the_score_that_the_evaluation_saw(troupe: Troupe) -> None:
    test = write_rows(troupe.folder / "test.csv", ROWS[:30])
    watched = {"data.test": test, "checkpoint.best": "auc", "dump.fields": ["output"]}
    run = troupe.train(shop_job(troupe, SYNC | watched))
    (troupe.folder / "train.csv").unlink()
    ids, scores, said = predict(troupe, test)
    labels = torch.tensor([float(row[-1]) for row in ROWS[:30]])
    loss = torch.nn.functional.binary_cross_entropy_with_logits(scores.flatten().float(), labels)
    assert loss.item() == pytest.approx(run.column("eval", "loss")[-1], abs=1e-6)
    assert (ids, said) == (list(map(str, range(30))), "")

    unlabelled = ("age", "item", "user", "price")
    first = write_rows(troupe.folder / "test.csv", [*ROWS[:10], [""] * 5], only=unlabelled)
    second = write_rows(troupe.folder / "more.csv", ROWS[10:30], only=unlabelled)
    again = predict(troupe, first, second)[1]
    torch.testing.assert_close(torch.cat([again[:10], again[11:]]), scores)
    assert sorted(os.listdir(troupe.folder / "predictions")) == ["test", "test-2"]


def test_files_that_do_not_name_their_columns_keep_the_labels_place(troupe: Troupe) -> None:
    lines = [f"1 {n % 2} 1 {n % 5} 1 {n % 3 + 1}\n" for n in range(20)]
    (troupe.folder / "slots.txt").write_text("".join(lines))
    columns = {"data.dense": ["price"], "data.sparse": ["user"], "data.train": "slots.txt"}
    job = shop_job(troupe, columns | {"data.kind": "slots"})
    troupe.train(job)
    scores = predict(troupe, "slots.txt", "--output", "mine")[1]
    torch.testing.assert_close(scores, infer(troupe, job, "labelled")[0])
    again = ["./slots.txt", "slots.txt", "--output", "mine"]
    assert "pass --overwrite" in troupe.command("predict", *again).expect(BAD_INPUT).stderr
    assert len(predict(troupe, *again, "--overwrite")[0]) == 40


def test_idx_images_need_no_labels(troupe: Troupe) -> None:
    images, labels = troupe.folder / "images", troupe.folder / "labels"
    images.write_bytes(struct.pack(">4I", 0x803, 3, 1, 2) + bytes(range(0, 240, 40)))
    labels.write_bytes(struct.pack(">2I", 0x801, 3) + bytes([0, 1, 1]))
    job = {"model.kind": "mlp", "model.sizes": [2, 2], "data.kind": "idx", "train.steps": 1}
    troupe.train(job | {"data.train": [images, labels]})
    torch.testing.assert_close(predict(troupe, images)[1], predict(troupe, images, labels)[1])


def test_a_mistake_in_the_command_is_named(troupe: Troupe) -> None:
    assert (
        "needs a checkpoint or a run and a file"
        in troupe.command("predict").expect(BAD_INPUT).stderr
    )
    assert "run" in troupe.command("predict", "new.csv").expect(BAD_INPUT).stderr
    troupe.train(shop_job(troupe))
    assert (
        "new.csv: cannot be read" in troupe.command("predict", "new.csv").expect(BAD_INPUT).stderr
    )
    before = sorted(troupe.run().folder.iterdir())
    troupe.command("predict", "train.csv", "--output", "run").expect(BAD_INPUT)
    assert sorted(troupe.run().folder.iterdir()) == before


def test_columns_are_read_in_the_order_of_the_training(troupe: Troupe) -> None:
    job = shop_job(troupe)
    troupe.train(job)
    swapped = {"data.dense": ["age", "price"], "data.sparse": ["item", "user"]}
    scores, said = infer(troupe, job | swapped, "swapped")
    torch.testing.assert_close(scores, infer(troupe, job, "same")[0])
    assert "are read in the order that the model was trained on" in said


def test_a_column_of_unknown_values_is_named(troupe: Troupe) -> None:
    troupe.train(shop_job(troupe))
    stripped = write_rows(troupe.folder / "new.csv", [(int(row[0]), *row[1:]) for row in ROWS])
    said = predict(troupe, stripped)[2]
    assert "never seen 100% of the values of 'user'" in said and "'item'" not in said


def test_signed_keys_are_those_of_their_bits(troupe: Troupe) -> None:
    troupe.train(click_job(troupe, HOGWILD))
    unsigned = write_clicks(troupe.folder / "unsigned.txt", TEST)
    signed = troupe.folder / "signed.txt"
    signed.write_text(
        re.sub(r"ad:(\d+)", lambda key: f"ad:{int(key[1]) - 2**64}", unsigned.read_text())
    )
    torch.testing.assert_close(predict(troupe, signed)[1], predict(troupe, unsigned)[1])


def test_inference_without_labels_evaluates_nothing_and_with_them_tells_of_empty_rows(
    troupe: Troupe,
) -> None:
    job = shop_job(troupe, {"data.test": "train.csv"})
    troupe.train(job)
    assert "data.test is ignored" in infer(troupe, job | {"data.label": ""}, "unlabelled")[1]
    assert not troupe.run("unlabelled").events("eval")
    gappy = write_rows(troupe.folder / "new.csv", [ROWS[0], [""] * 5, ROWS[1]])
    assert (
        "new.csv:4: follows an empty row"
        in infer(troupe, job | {"data.train": gappy}, "labelled")[1]
    )


def test_ids_stay_text(troupe: Troupe) -> None:
    ids = ["=1+1", "@sum", "-2+3", "+x", "-5", "a=b"]
    troupe.train(shop_job(troupe, {"data.id": "user"}))
    new = write_rows(troupe.folder / "new.csv", [(name, *ROWS[0][1:]) for name in ids])
    assert predict(troupe, new)[0] == [r"\x3d1+1", r"\x40sum", r"\x2d2+3", r"\x2bx", "-5", "a=b"]


def test_classes_keep_their_numbers_and_their_bytes(troupe: Troupe) -> None:
    photos, names = troupe.folder / "photos", ["ant", *map(os.fsdecode, [b"b\xe8", b"b\xe9"])]
    for name in names:
        save(noise(8, 8), photos / name / "1.png")
    job = {"model.kind": "resnet", "model.width": 2, "data.kind": "images", "data.train": photos}
    job |= {"data.size": 8, "train.steps": 1, "cluster.threads": 1}

    def classes_of(run: Run) -> list[str]:
        return json.loads((run.folder / "training_set.json").read_text())["classes"]

    assert classes_of(troupe.train(job)) == ["ant", r"b\xe8", r"b\xe9"]
    ids, scores, _ = predict(troupe, photos)
    assert ids == ["ant/1.png", r"b\xe8/1.png", r"b\xe9/1.png"]
    torch.testing.assert_close(predict(troupe, photos / "ant")[1], scores[:1])
    ids, some, _ = predict(troupe, photos / "ant/1.png", photos / "ant")
    assert ids == [str(photos / "ant/1.png")] * 2
    torch.testing.assert_close(some, scores[[0, 0]])

    (photos / "ant").rename(photos / "wasp")
    later = troupe.launch(job | {"checkpoint.from": "run"}, name="later").expect(DONE)
    assert "'wasp' takes the place of 'ant'" in later.stderr
    assert classes_of(troupe.run("later")) == ["wasp", r"b\xe8", r"b\xe9"]
