"""Training on a GPU, beside PyTorch. With only one, workers share it. The most valuable come first.

They fail where there is none, unless TROUPE_DEVICE is cpu: then CPUs run the code that is meant for
GPUs. The file's name keeps it out of a plain `pytest`; the GPU kit and `./dev gpu-test` name it.
"""

import json
import os
import signal
import subprocess
import tomllib
from pathlib import Path

import pytest
import torch

from tests.end_to_end import reference
from tests.end_to_end.cases import (
    DEEP_SIZES,
    OPTIMIZERS_WITH_OPTIONS,
    SCHEDULES,
    mlp_case,
    pipeline,
    tolerance_of,
)
from tests.end_to_end.harness import BUILD, DONE, NODE, ROOT, Job, Troupe
from tests.end_to_end.odd_models import odd_case
from tests.end_to_end.reference import assert_matches, assert_same_weights, largest_difference
from tests.end_to_end.resnet import resnet_case
from tests.end_to_end.same_bits import Ordeal
from tests.gpu.models import FORMS, constants_case
from tests.loop.cases import LOOPS, loop_job, train_alone
from tests.network.streaming import ALONE, STREAMING, train_apart
from tests.partition.layouts import partition
from tests.python.scripts import assert_like_one_process
from tests.tables.clicks import DEVICE_CACHE, OFFLOAD, hetero
from tests.tables.conftest import first_vectors, twins  # noqa: F401

DEVICE = os.environ.get("TROUPE_DEVICE", "cuda")
ONE: Job = {"cluster.device": DEVICE, "cluster.workers": 1}
TWO: Job = ONE | {"cluster.workers": 2}
BFLOAT16: Job = {"train.precision": "bfloat16"}
REPRODUCIBLE: Job = {"train.reproducible": True}


@pytest.fixture(autouse=True)
def device(monkeypatch: pytest.MonkeyPatch) -> None:
    assert DEVICE == "cpu" or torch.cuda.is_available(), "these tests need a GPU"
    monkeypatch.setenv("TROUPE_GPU_PATHS", "1")
    # Both sides would otherwise round the inputs of convolutions to ten bits.
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")


def test_one_worker_matches_pytorch(troupe: Troupe) -> None:
    mlp_case(troupe).check(ONE)


def test_a_python_script_on_two_workers(troupe: Troupe) -> None:
    assert_like_one_process(troupe, 2, "tagger", {"cluster.device": DEVICE})


def test_two_workers_with_clipping_and_rings(troupe: Troupe) -> None:
    changes = {"train.clip_norm": 0.8, "train.micro_batch": 8, "optimizer.momentum": 0.9}
    mlp_case(troupe).check(TWO | changes | {"cluster.rings": 2, "cluster.bucket_bytes": 1})


def test_a_killed_worker_is_replaced_and_no_bit_changes(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, TWO).start()
    victim, survivor = ordeal.run.pids()
    os.kill(victim, signal.SIGKILL)
    assert survivor in ordeal.await_workers(2, without=(victim,))
    assert ordeal.run.column("recovered", "from") == ["memory"]
    ordeal.stop_and_check_bits()


def test_a_partition_is_healed_from_parity(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, ONE | partition("parameters", 3)).start()
    victim = ordeal.run.pids()[1]
    os.kill(victim, signal.SIGKILL)
    ordeal.await_workers(3, without=(victim,))
    assert ordeal.run.column("recovered", "from") == ["memory"]
    ordeal.stop_and_check_bits()


def check_two_stages(troupe: Troupe, schedule: str) -> None:
    changes = {"train.steps": 10, "train.micro_batch": 5, "train.clip_norm": 0.8}
    mlp_case(troupe, DEEP_SIZES).check(pipeline(schedule, 2) | TWO | changes)


def test_a_pipeline(troupe: Troupe) -> None:
    check_two_stages(troupe, "1f1b")


def test_gpt2_in_bfloat16(troupe: Troupe) -> None:
    """With a dropout that drops nothing, so that its fused attention can be compared."""
    from tests.text.language import Language, Logits, samples_of  # slow to import

    language = Language(troupe)
    job = language.job(ONE | BFLOAT16 | {"model.dropout": 1e-12})
    process = troupe.launch(job)
    samples = samples_of(language.tokens[: int(len(language.tokens) * 0.9)])
    samples = {name: value.to(DEVICE) for name, value in samples.items()}
    expected = reference.train(job, Logits(language.model.to(DEVICE)), samples)
    process.expect(DONE)
    assert largest_difference(expected.start, expected.end) > 0.05
    assert_same_weights(troupe.run().weights(), expected.end, tolerance=5e-3)
    losses = [step["loss"] for step in expected.steps]
    assert troupe.run().column("step", "loss") == pytest.approx(losses, rel=0.01)


def test_resnet(troupe: Troupe) -> None:
    resnet_case(troupe).check(TWO, tolerance=1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_torchscript_with_constants(troupe: Troupe, form: str) -> None:
    constants_case(troupe, form, DEVICE).check(ONE)


def test_rounded_gradients(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    weights = case.run(TWO | {"train.wire": "int8"}).weights()
    assert 1e-5 < largest_difference(weights, case.expected(TWO).end) < 0.02


def test_the_outer_optimizer(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    job = case.job(TWO | ALONE | STREAMING)
    assert_matches(troupe.train(job), train_apart(job, case))


def test_an_own_loop(troupe: Troupe) -> None:
    job = loop_job(2) | TWO
    run = troupe.train(job, node=LOOPS)
    assert_same_weights(run.weights(), train_alone(job)[0], tolerance=1e-4)


TABLE_TRAINERS = {
    "device_cache": DEVICE_CACHE | TWO,
    "offload": OFFLOAD | {"offload.device": DEVICE},
    "hetero_pipeline": hetero() | {"cluster.stage": [{"device": "cpu"}, {"device": DEVICE}]},
}


@pytest.mark.parametrize("trainer", TABLE_TRAINERS.values(), ids=TABLE_TRAINERS)
def test_tables(troupe: Troupe, twins, trainer: Job) -> None:  # noqa: F811
    pair = twins(trainer)
    run = troupe.train(pair.job)
    pair.plain.train()
    pair.check(run, tolerance=1e-4)


def test_the_demo_reaches_88_percent_unasked(troupe: Troupe, monkeypatch) -> None:
    example, options = BUILD / "share/troupe/examples/fashion.toml", ["--set", "output=run"]
    if example.exists():  # in the kit, which brings the data
        data = tomllib.loads(example.read_text())["data"]
        for key in ("train", "test"):
            files = [str(ROOT / "fashion-mnist" / Path(file).name) for file in data[key]]
            options += ["--set", f"data.{key}={json.dumps(files)}"]
    else:
        example = ROOT / "examples/fashion.toml"
    if DEVICE == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    first_line = troupe.start(NODE, "--job", example, *options).expect(DONE).stdout.split("\n")[0]
    assert ("; on the CPU" if DEVICE == "cpu" else ": cuda:0") in first_line
    assert troupe.run().column("eval", "accuracy")[-1] >= 0.88


def test_the_gpu_module_finds_its_libraries() -> None:
    command = ["ldd", "-r", BUILD / "lib/libtroupe_cuda.so"]
    found = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "not found" not in found and "undefined symbol" not in found
    for name in ("libtorch_cuda.so", "libnccl.so.2", "libcudnn.so.9"):
        file = Path(found.split(f"{name} => ")[1].split(" (0x")[0]).resolve()
        assert str(file) in Path("/proc/self/maps").read_text(), "PyTorch has another"


def test_gpt2_with_dropout_has_the_same_bits_as_a_pipeline(troupe: Troupe) -> None:
    text = troupe.folder / "text.txt"
    text.write_text(" ".join(map(str, range(2000))))
    sizes = {"model.layers": 2, "model.heads": 2, "model.width": 64, "model.context": 256}
    job = {"model.kind": "gpt2", "data.kind": "text", "data.train": text, "sample.length": 1}
    job |= {"train.steps": 4, "train.batch": 6, "train.micro_batch": 2, "optimizer.lr": 0.1}
    job |= sizes | BFLOAT16 | REPRODUCIBLE | {"model.dropout": 0.2, "cluster.threads": 1}
    split = pipeline("1f1b", 2) | TWO | {"cluster.recompute": True}
    assert same_bits(troupe, job | ONE, job | split)


def same_bits(troupe: Troupe, *jobs: Job) -> bool:
    processes = [troupe.launch(job, name=f"run-{index}") for index, job in enumerate(jobs)]
    for process in processes:
        process.expect(DONE)
    return len({troupe.run(f"run-{index}").model_hash() for index in range(len(jobs))}) == 1


def test_resnet_in_bfloat16_has_the_same_bits_as_a_pipeline(troupe: Troupe) -> None:
    job = resnet_case(troupe).job(BFLOAT16 | REPRODUCIBLE)
    assert same_bits(troupe, job | ONE, job | pipeline("1f1b", 2) | TWO)


@pytest.mark.parametrize("layout", [ONE, pipeline("zero_bubble", 2) | TWO], ids=["one", "deferred"])
def test_bfloat16(troupe: Troupe, layout: Job) -> None:
    case, changes = mlp_case(troupe), layout | {"train.steps": 4}
    weights = case.run(changes | BFLOAT16).weights()
    assert_same_weights(weights, case.expected(changes | BFLOAT16).end, tolerance=2e-3)
    assert largest_difference(weights, case.expected(changes).end) > 1e-4


def test_tf32(troupe: Troupe, monkeypatch: pytest.MonkeyPatch) -> None:
    case, changes = mlp_case(troupe, (256, 256, 8)), ONE | {"train.steps": 4}
    exact = case.expected(changes).end
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    error = largest_difference(case.run(changes | {"train.precision": "tf32"}).weights(), exact)
    rounds = DEVICE == "cuda" and torch.cuda.get_device_capability() >= (8, 0)
    assert 1e-6 < error < 1e-2 if rounds else error < 1e-5


@pytest.mark.parametrize("kind", OPTIMIZERS_WITH_OPTIONS)
def test_optimizers(troupe: Troupe, kind: str) -> None:
    mlp_case(troupe).check(ONE | OPTIMIZERS_WITH_OPTIONS[kind], tolerance_of(kind))


def test_a_run_resumes_on_another_layout(troupe: Troupe) -> None:
    case, changes = mlp_case(troupe), OPTIMIZERS_WITH_OPTIONS["sgd"] | {"checkpoint.every": 3}
    case.run(changes | pipeline("1f1b", 2) | TWO | {"train.steps": 8})
    assert_matches(case.run(changes | ONE), case.expected(changes | ONE))


def test_a_script_with_a_partitioned_optimizer(troupe: Troupe) -> None:
    settings = partition("optimizer") | {"cluster.device": DEVICE}
    assert_like_one_process(troupe, 2, "tagger", settings)


def test_two_shards(troupe: Troupe) -> None:
    mlp_case(troupe).check(TWO | {"cluster.shards": 2})


def test_unused_parameters(troupe: Troupe) -> None:
    case = odd_case(troupe, "branches", [0] * 6 + [1])
    case.check(TWO | {"optimizer.momentum": 0.9, "optimizer.weight_decay": 0.1})


@pytest.mark.parametrize("schedule", [one for one in SCHEDULES if one != "1f1b"])
def test_other_schedules(troupe: Troupe, schedule: str) -> None:
    check_two_stages(troupe, schedule)


@pytest.mark.parametrize("kind", ["tied", "mixed_tensors", "changing_shapes"])
def test_what_crosses_two_stages(troupe: Troupe, kind: str) -> None:
    odd_case(troupe, kind, [2, 0, 5, 1]).check(pipeline("1f1b", 2) | TWO)
