"""`troupe.Layers`, cut into stages."""

import pytest

from tests.end_to_end.harness import DONE
from tests.python.scripts import CASES, assert_like_one_process, kill, launch, train


@pytest.mark.parametrize(
    ("workers", "stages", "schedule"),
    [(None, 1, "1f1b"), (4, 2, "zero_bubble"), (2, 2, "interleaved")],
)
def test_a_pipeline_gives_one_processes_weights(troupe, workers, stages, schedule):
    settings = {"cluster.stages": stages, "cluster.schedule": schedule}
    run = assert_like_one_process(troupe, workers, "layers", settings)
    assert run.column("eval", "samples") == [41, 41]


def test_a_pipeline_loses_a_stage_and_keeps_the_bits_of_one_worker(troupe):
    same = {"train.reproducible": True}
    calm = train(troupe, None, CASES, "noisy_layers", name="calm", settings=same)
    (troupe.folder / "hold").write_text("8")
    settings = same | {"cluster.stages": 2, "checkpoint.every": 7}
    process, run = launch(troupe, 2, CASES, "noisy_layers", settings=settings), troupe.run()
    process.wait_for(lambda: run.last_step() > 8, "steps")
    kill(run.pids()[1])
    (troupe.folder / "hold").unlink()
    process.expect(DONE)
    assert run.events("recovered") and run.model_hash() == calm.model_hash()
    assert run.column("eval", "loss") == pytest.approx(calm.column("eval", "loss"))
