"""Tables in checkpoints."""

import pytest
import torch

from tests.end_to_end.harness import BAD_INPUT, CTL, DONE, Job, Troupe
from tests.tables.clicks import (
    DEVICE_CACHE,
    HOGWILD,
    SYNC,
    TEST,
    click_job,
    read_table,
    write_clicks,
)

STATEFUL: Job = {
    "optimizer.kind": "adam",
    "optimizer.lr": 0.01,
    "tables.embedding.record_slot": True,
    "tables.embedding.vector_threshold": 0.45,
}


@pytest.mark.parametrize("trainer", [SYNC, DEVICE_CACHE], ids=["sync", "device_cache"])
def test_a_run_goes_on_under_another_server_count(troupe: Troupe, twins, trainer: Job) -> None:
    pair = twins(trainer | STATEFUL)
    troupe.train(pair.job | {"train.epochs": 1, "cluster.servers": 3})
    run = troupe.train(pair.job | {"cluster.servers": 2, "cluster.workers": 1})
    pair.plain.train()
    pair.check(run, tolerance=1e-4)
    assert len(list((run.folder / "tables/embedding").iterdir())) == 2


def test_one_days_files_train_on_top_of_the_last_days(troupe: Troupe, twins) -> None:
    pair = twins(STATEFUL | {"train.epochs": 1})
    monday = troupe.train(pair.job | SYNC, name="monday")
    files = {"data.train": write_clicks(troupe.folder / "tuesday.txt", TEST)}
    start = {"checkpoint.from": monday.folder, "model.init": None, "model.reinit": None}
    tuesday = troupe.train(pair.job | HOGWILD | files | start, name="tuesday")
    pair.plain.train()
    pair.plain.train(TEST)
    pair.check(tuesday, tolerance=1e-4)

    wider = pair.job | HOGWILD | start | {"model.embedding": 5}
    assert "has shape" in troupe.launch(wider, name="wider").expect(BAD_INPUT).stderr


def test_an_export_has_the_tables(troupe: Troupe) -> None:
    run = troupe.train(click_job(troupe, SYNC))
    troupe.start(CTL, "export", run.folder, "out").expect(DONE)
    exported = read_table(troupe.folder / "out")
    torch.testing.assert_close(exported, read_table(run.folder), atol=0, rtol=0)

    (troupe.folder / "out/tables/embedding/part-00002.safetensors").touch()
    refusal = troupe.start(CTL, "export", run.folder, "out").expect(BAD_INPUT)
    assert "part-00002.safetensors is of another table" in refusal.stderr
