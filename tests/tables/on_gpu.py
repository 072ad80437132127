"""The trainers that use an accelerator, on a real one. `./dev gpu-test` runs these."""

import pytest

from tests.end_to_end.harness import Job, Troupe
from tests.tables.clicks import DEVICE_CACHE, OFFLOAD, hetero

ON_A_GPU = {
    "device_cache": DEVICE_CACHE | {"cluster.workers": 1, "cluster.device": "cuda"},
    "offload": OFFLOAD | {"offload.device": "cuda"},
    "hetero_pipeline": hetero() | {"cluster.stage": [{"device": "cpu"}, {"device": "cuda"}]},
}


@pytest.mark.parametrize("trainer", ON_A_GPU.values(), ids=ON_A_GPU)
def test_it_matches_one_process(troupe: Troupe, twins, trainer: Job) -> None:
    pair = twins(trainer)
    run = troupe.train(pair.job)
    pair.plain.train()
    pair.check(run, tolerance=1e-4)
