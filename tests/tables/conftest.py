from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch

from tests.end_to_end.harness import Job, Run, Troupe
from tests.tables.clicks import HOGWILD, TEST, TRAIN, click_job, read_table, write_clicks
from tests.tables.plain import Plain


@pytest.fixture(scope="session")
def first_vectors(tmp_path_factory: pytest.TempPathFactory) -> dict[int, torch.Tensor]:
    """From a run that learns nothing. They depend only on the seed and the key."""
    troupe = Troupe(tmp_path_factory.mktemp("first"))
    every = write_clicks(troupe.folder / "all.txt", TEST + TRAIN[::-1])
    try:
        run = troupe.train(click_job(troupe, HOGWILD | {"data.train": every, "optimizer.lr": 0}))
    finally:
        troupe.close()
    table = read_table(run.folder)
    return dict(zip(table["keys"].tolist(), table["rows"], strict=True))


@dataclass(frozen=True)
class Twins:
    """A job, and a plain process that starts from the same weights."""

    job: Job
    plain: Plain

    def check(self, run: Run, tolerance: float = 1e-5) -> None:
        close = {"atol": tolerance, "rtol": tolerance}
        torch.testing.assert_close(run.weights(), self.plain.weights(), **close)
        torch.testing.assert_close(read_table(run.folder), self.plain.table(), **close)


@pytest.fixture
def twins(troupe: Troupe, first_vectors: dict[int, torch.Tensor]) -> Callable[[Job], Twins]:
    def make(changes: Job) -> Twins:
        plain = Plain(job := click_job(troupe, changes), first_vectors)
        start = troupe.save("start", dict(plain.model.state_dict()))
        return Twins(job | {"model.init": start, "model.reinit": ["norm.*"]}, plain)

    return make
