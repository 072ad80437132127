"""A partition's checkpoints are like any other."""

import pytest
import torch
from safetensors.torch import load_file

from tests.end_to_end.cases import DEEP_SIZES, mlp_case, pipeline
from tests.end_to_end.harness import DONE
from tests.end_to_end.same_bits import REPRODUCIBLE
from tests.formats.test_stored_runs import copy_of, results_in, start
from tests.partition.layouts import GLOO, partition


def test_a_run_moves_between_all_modes_with_no_bit_changed(troupe):
    case = mlp_case(troupe, DEEP_SIZES)
    layouts = [
        partition("parameters", 3),
        {"cluster.workers": 2},
        partition("optimizer") | pipeline("1f1b", 2, replicas=2) | GLOO,
        partition("parameters", 1),
        partition("parameters", 4),
    ]
    for number, layout in enumerate(layouts):
        run = case.run(REPRODUCIBLE | layout | {"train.steps": 3 * number + 3})
    calm = case.run(REPRODUCIBLE | {"train.steps": 15}, name="calm")
    assert run.column("start", "from_step") == [0, 3, 6, 9, 12]
    assert run.model_hash() == calm.model_hash()

    parts = [load_file(path) for path in run.checkpoint(15).glob("part-*")]
    (whole,) = map(load_file, calm.checkpoint(15).glob("part-*"))
    assert len(parts) == 4 and sum(map(len, parts)) == len(whole)
    together = {key: value for part in parts for key, value in part.items()}
    torch.testing.assert_close(together, whole, atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["optimizer", "parameters"])
@pytest.mark.parametrize("name", ["version_1/dense", "version_1/text"])
def test_a_stored_run_goes_on_with_a_partition(troupe, name, kind):
    run = copy_of(name, troupe)
    start(troupe, "--set", f"cluster.partition={kind}", "--set", "cluster.workers=4").expect(DONE)
    expected = results_in(troupe.folder / "expected")
    torch.testing.assert_close(results_in(run.folder), expected, atol=1e-4, rtol=0)


def test_state_larger_than_the_staging_memory_is_saved_whole(troupe):
    """Each of the two workers writes 58 MiB, and may copy 32 aside."""
    case = mlp_case(troupe, (12, *[1600] * 5, 5))
    changes = REPRODUCIBLE | {"train.micro_batch": 12, "train.steps": 2, "checkpoint.every": 1}
    case.run(changes | {"cluster.partition": "parameters", "cluster.workers": 2})
    run = case.run(changes | {"train.steps": 3})
    assert run.model_hash() == case.run(changes | {"train.steps": 3}, name="calm").model_hash()
