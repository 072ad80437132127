"""What `cluster-ctl plan` says of memory. The benchmark `partition` compares that with a run."""

import os
import re

import pytest

from tests.end_to_end.harness import BAD_INPUT, DONE

WIDTH = 1024


@pytest.fixture
def job(troupe):
    (text := troupe.folder / "text.txt").write_text("to be or not to be " * 50)
    model = {"model.kind": "gpt2", "model.layers": 6, "model.heads": 4, "model.width": WIDTH}
    data = {"data.kind": "text", "data.train": text, "model.context": 8}
    train = {"train.steps": 1, "train.batch": 4, "optimizer.kind": "adamw"}
    return model | data | train | {"cluster.device": "cpu", "cluster.workers": 4}


@pytest.mark.parametrize(
    ("kind", "bytes_a_parameter"),
    [("none", [4, 4, 8, 0]), ("optimizer", [4, 1, 2, 2]), ("parameters", [1, 1, 2, 2])],
)
def test_the_plan_has_each_kind_of_state(troupe, job, kind, bytes_a_parameter):
    plan = troupe.ctl("plan", job | {"cluster.partition": kind}).expect(DONE).stdout
    parameters = int(re.search(r"with (\d+) parameters", plan)[1])
    _, *state, _, activations, _, process, total = map(int, plan.splitlines()[-1].split())
    assert state == [round(parameters * size / 2**20) for size in bytes_a_parameter]
    assert activations > 0 and total > sum(state) + process > sum(state)


def test_a_job_that_cannot_fit_names_the_key(troupe, job):
    """Four whole replicas take twice the host's memory, and one with parity three quarters."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    job |= {"model.layers": 1, "model.width": 4 * round((memory / 32 / 12) ** 0.5 / 4 / 8)}
    job |= {"model.layers": 64, "cluster.partition": None}
    assert "cluster.partition: " in troupe.ctl("check", job).expect(DONE).stderr
    refusal = troupe.launch(job).expect(BAD_INPUT).stderr
    assert "cluster.partition: " in refusal and "4 workers share" in refusal
