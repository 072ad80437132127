"""What a machine with no GPU can show of the GPU's code, besides the cases of the kit."""

import os

import pytest
import torch
from torch import Tensor, nn

from tests.data.pictures import IMAGENET
from tests.data.test_images import TRAINING, save_classes
from tests.end_to_end.cases import mlp_case
from tests.end_to_end.harness import BUILD, CTL, DONE, NODE, ROOT, Job, Troupe
from tests.end_to_end.reference import assert_same_weights, largest_difference
from tests.gpu.models import FORMS, constants_case
from tests.library.test_torchscript import WIDTH, script_case
from tests.loop.cases import LOOPS, loop_job
from tests.text.language import Language

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.:DeprecationWarning")

GPU_PATHS = os.environ | {"TROUPE_GPU_PATHS": "1"}
needs_module = pytest.mark.skipif(
    not (BUILD / "lib/libtroupe_cuda.so").exists(), reason="this LibTorch has no CUDA"
)


def with_fake_gpus(count: int) -> dict[str, str]:
    """They can be listed, and not opened."""
    driver = {"LD_LIBRARY_PATH": str(BUILD / "tests/gpu/fake-driver"), "FAKE_DRIVER_RESULT": "0"}
    return os.environ | driver | {"FAKE_DRIVER_GPUS": str(count)}


@needs_module
@pytest.mark.parametrize(
    ("gpus", "devices", "workers"),
    [
        (0, "the CPU", "2 workers"),
        (1, "1 GPU (Fake GPU): cuda:0", "1 worker"),
        (3, "3 GPUs (Fake GPU): cuda:0, cuda:1, cuda:2", "3 workers"),
    ],
)
def test_the_demo_takes_the_gpus_that_there_are_and_says_so(
    troupe: Troupe, gpus: int, devices: str, workers: str
) -> None:
    process = troupe.start(NODE, "--job", ROOT / "examples/fashion.toml", env=with_fake_gpus(gpus))
    plan = f"generation 1: {workers} "
    process.wait_for(lambda: plan in process.stdout, "its plan")
    assert process.stdout.split("\n")[0].endswith(f"; on {devices}")
    assert (" on cuda, " if gpus else " on cpu, ") in process.stdout


@needs_module
def test_check_counts_the_workers_as_a_run_would(troupe: Troupe) -> None:
    job = troupe.write(mlp_case(troupe).job({"cluster.device": None}))
    said = troupe.start(CTL, "check", job, env=with_fake_gpus(4)).expect(DONE).stdout
    assert "on 4 workers" in said


@needs_module
def test_a_programs_globals_do_not_turn_cuda_off(troupe: Troupe) -> None:
    job = loop_job(1) | {"cluster.device": "cuda"}
    process = troupe.launch(job, "--check", node=LOOPS, env=with_fake_gpus(1))
    assert process.expect(DONE).stderr == ""


@pytest.mark.parametrize("form", FORMS)
def test_a_torchscript_modules_constants_follow_it_to_its_device(troupe: Troupe, form: str) -> None:
    case = constants_case(troupe, form)
    job = troupe.write(case.job())
    assert troupe.start(BUILD / "test-bin/test-on-meta", job).expect(DONE).stdout == "meta\n"


class Unordered(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        scores = x @ self.weight.t()
        return scores.put(torch.zeros(1, dtype=torch.long), scores[0, :1].detach())


def test_reproducible_mode_names_an_operation_that_is_not(troupe: Troupe) -> None:
    job = script_case(troupe, Unordered(WIDTH, 5)).job({"train.reproducible": True})
    error = troupe.launch(job, env=GPU_PATHS).only_error()
    assert "put_ has no deterministic form on a GPU; replace it, or turn train.repro" in error


@pytest.mark.parametrize("samplers", [0, 1])
def test_pixels_that_go_as_bytes_give_the_same_bits(troupe: Troupe, samplers: int) -> None:
    save_classes(troupe.folder / "train", count=9)
    job = TRAINING | IMAGENET | {"train.epochs": 30, "data.flip": True, "cluster.threads": 1}
    troupe.launch(job | {"cluster.samplers": samplers}, env=GPU_PATHS).expect(DONE)
    assert troupe.run().model_hash() == troupe.train(job, name="floats").model_hash()


def test_the_padded_head_and_fused_attention_match_transformers(
    troupe: Troupe, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("TROUPE_GPU_PATHS", "1")
    Language(troupe).check({"model.dropout": 1e-12})


def test_the_bfloat16_loss_heeds_ignored_classes(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    case.train["target"][::3] = -100
    changes: Job = {"train.precision": "bfloat16", "train.steps": 4}
    troupe.launch(case.job(changes), env=GPU_PATHS).expect(DONE)
    expected = case.expected(changes)
    assert largest_difference(expected.start, expected.end) > 0.05
    assert_same_weights(troupe.run().weights(), expected.end, tolerance=2e-3)
    first_loss = troupe.run().column("step", "loss")[0]
    assert first_loss == pytest.approx(expected.steps[0]["loss"], rel=1e-6)
