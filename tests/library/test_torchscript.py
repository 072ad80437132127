"""Modules that were saved from Python train as they do there."""

import copy
import re
import runpy
import shutil
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn

from tests.end_to_end.cases import TEST_SAMPLES, TRAIN_SAMPLES, Case, classified, pipeline
from tests.end_to_end.harness import BAD_INPUT, DONE, ROOT, Job, Tensors, Troupe
from tests.end_to_end.reference import assert_same_weights
from tests.library.plugins import example_job

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.:DeprecationWarning")

VOCABULARY, WIDTH, LENGTH = 11, 8, 4

# Decay and momentum would move a parameter that is stepped with a gradient of zero.
SETTINGS: Job = {
    "model.kind": "torchscript",
    "model.init": None,
    "train.micro_batch": 8,
    "optimizer.lr": 0.02,
    "optimizer.momentum": 0.9,
    "optimizer.weight_decay": 0.1,
}


def script_case(troupe: Troupe, model: nn.Module, samples=None, saved=None) -> Case:
    """`samples` makes so many, and `saved` is the TorchScript module if it is not scripted."""
    samples = samples or vectors
    path = troupe.folder / "model.pt"
    (saved or torch.jit.script(copy.deepcopy(model))).save(path)
    settings = SETTINGS | {"model.path": path}
    return Case(troupe, settings, model, samples(TRAIN_SAMPLES), samples(TEST_SAMPLES))


def vectors(count: int) -> Tensors:
    return classified(count, [WIDTH], 5)


def tokens(count: int) -> Tensors:
    return {
        "input": torch.randint(VOCABULARY, (count, LENGTH)),
        "target": torch.randint(VOCABULARY, (count,)),
    }


class Branches(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.used, self.unused = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        return self.unused(x) if x.size(0) > 1000 else self.used(x).tanh()


def odd_sequence() -> nn.Sequential:
    """Has integer inputs, a frozen layer, batch norm, an unused branch and tied weights."""
    model = nn.Sequential(
        OrderedDict(
            rows=nn.Embedding(VOCABULARY, WIDTH),
            flat=nn.Flatten(),
            frozen=nn.Linear(LENGTH * WIDTH, WIDTH).requires_grad_(False),
            norm=nn.BatchNorm1d(WIDTH),
            branches=Branches(),
            head=nn.Linear(WIDTH, VOCABULARY),
        )
    )
    model.head.weight = model.rows.weight
    return model


class Whole(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inner = odd_sequence()

    def forward(self, words: Tensor) -> Tensor:
        return self.inner(words)


@pytest.mark.parametrize(
    ("make", "layout"),
    [
        (Whole, {"cluster.workers": 2}),
        (odd_sequence, pipeline("1f1b", 2, replicas=2)),
        (odd_sequence, pipeline("zero_bubble", 3) | {"train.reproducible": True}),
    ],
    ids=["one-layer", "pipelines", "reproducible"],
)
def test_odd_modules_match_pytorch_and_load_back(troupe: Troupe, make, layout: Job) -> None:
    case = script_case(troupe, make(), tokens)
    weights = case.check(layout).weights()
    make().load_state_dict(weights)
    start = case.model.state_dict()
    unmoved = {name.split(".")[-2] for name in start if torch.equal(start[name], weights[name])}
    assert unmoved == {"frozen", "unused"}


class Reader(nn.Module):
    """Its layers keep their weights in lists too, and its buffers are a mask of each kind."""

    def __init__(self) -> None:
        super().__init__()
        self.rows = nn.Embedding(VOCABULARY, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 16, dropout=0.0, batch_first=True)
        self.head = nn.Linear(WIDTH // 2, VOCABULARY)
        self.register_buffer("causal", nn.Transformer.generate_square_subsequent_mask(LENGTH))
        self.register_buffer("kept", torch.arange(WIDTH) % 2 == 0)
        self.register_buffer("level", torch.zeros(WIDTH))

    def forward(self, words: Tensor) -> Tensor:
        hidden = self.block(self.lstm(self.rows(words))[0], self.causal)[:, -1] - self.level
        if self.training:
            self.level = self.level + 0.1 * hidden.detach().mean(0)
        return self.head(hidden[:, self.kept])


def test_recurrence_attention_and_buffers_of_all_kinds(troupe: Troupe) -> None:
    case = script_case(troupe, Reader(), tokens)
    # One micro-batch, as only the first moves the buffers.
    changes = {"train.micro_batch": 24}
    run = case.run(changes)
    assert_same_weights(run.weights(), case.expected(changes).end)
    assert run.weights()["level"].abs().max() > 0.01
    troupe.ctl("check", case.job({"model.init": run.model_file})).expect(DONE)


class Scores(NamedTuple):
    logits: Tensor
    hidden: Tensor


class TwoInputs(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(WIDTH, 5)

    def forward(self, shift: Tensor, input: Tensor, gain: float = 2.0) -> Tensor:
        return self.linear(input * gain + shift.square())


class WithExtras(TwoInputs):
    def forward(self, shift: Tensor, input: Tensor) -> Scores:
        return Scores(self.linear(input * 2.0 + shift.square()), input)


@pytest.mark.parametrize("kind", [TwoInputs, WithExtras])
def test_arguments_are_named_by_the_batch(troupe: Troupe, kind: type[nn.Module]) -> None:
    model, saved = TwoInputs(), kind()
    saved.load_state_dict(model.state_dict())

    def samples(count: int) -> Tensors:
        return {"shift": torch.randn(count, WIDTH)} | vectors(count)

    script_case(troupe, model, samples, torch.jit.script(saved)).check({})


def test_a_traced_sequence_that_calls_one_child_twice(troupe: Troupe) -> None:
    twice = nn.Linear(WIDTH, WIDTH)
    model = nn.Sequential(twice, nn.Tanh(), twice, nn.Linear(WIDTH, 5))
    traced = torch.jit.trace(copy.deepcopy(model), torch.randn(3, WIDTH))
    script_case(troupe, model, saved=traced).check(pipeline("gpipe", 2))


class Skipping(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = x + layer(x)
        return x


def test_only_a_plain_sequence_is_cut(troupe: Troupe) -> None:
    job = script_case(troupe, odd_sequence(), tokens).job(pipeline("1f1b", 6))
    drawing = troupe.ctl("plan", job).expect(DONE).stdout
    assert re.search("rows.*flat.*frozen.*norm.*branches.*head", drawing, re.DOTALL)

    case = script_case(troupe, Skipping(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)))
    assert "1 layer" in troupe.launch(case.job(pipeline("1f1b", 2))).expect(BAD_INPUT).stderr
    case.check({})


def test_dropout_draws_the_same_on_any_layout(troupe: Troupe) -> None:
    model = nn.Sequential(nn.Linear(WIDTH, 16), nn.Dropout(0.5), nn.Linear(16, 5))
    case, same = script_case(troupe, model), {"train.reproducible": True}
    alone = case.run(same, "alone").model_hash()
    layout = pipeline("1f1b", 2) | {"cluster.recompute": True}
    assert case.run(same | layout, "pipeline").model_hash() == alone
    assert case.run(same | {"seed": 1}, "other").model_hash() != alone


def test_under_a_trainer_with_servers(troupe: Troupe) -> None:
    case = script_case(troupe, odd_sequence(), tokens)
    changes = {"train.micro_batch": None, "train.steps": 6}
    servers = {"train.trainer": "parameter_server", "train.mode": "sync", "cluster.servers": 1}
    assert_same_weights(case.run(changes | servers).weights(), case.expected(changes).end)


def test_an_error_in_the_module_names_its_line(troupe: Troupe) -> None:
    case = script_case(troupe, odd_sequence(), tokens)
    case.train["input"][30, 0] = VOCABULARY
    error = troupe.launch(case.job()).only_error()
    assert "worker 0 failed in step 2: layer 'rows' threw: index out of range" in error
    assert re.search(r'functional\.py", line \d+', error)


@pytest.mark.parametrize("content", ["state_dict", "pickle", "empty", "cut", "folder", "absent"])
def test_another_file_gets_the_way_to_make_one(troupe: Troupe, content: str) -> None:
    case = script_case(troupe, nn.Linear(WIDTH, 5))
    path: Path = case.settings["model.path"]
    whole = path.read_bytes()
    path.unlink()
    {
        "state_dict": lambda: torch.save(case.model.state_dict(), path),
        "pickle": lambda: torch.save(case.model, path, _use_new_zipfile_serialization=False),
        "empty": path.touch,
        "cut": lambda: path.write_bytes(whole[: len(whole) // 2]),
        "folder": path.mkdir,
        "absent": lambda: None,
    }[content]()
    (error,) = troupe.launch(case.job()).expect(BAD_INPUT).stderr.splitlines()
    assert str(path) in error
    assert 'torch.jit.script(model).save("model.pt")' in error


def test_a_module_that_was_frozen_for_inference(troupe: Troupe) -> None:
    model = nn.Linear(WIDTH, 5).eval()
    job = script_case(troupe, model, saved=torch.jit.freeze(torch.jit.script(model))).job()
    assert "torch.jit.freeze" in troupe.launch(job).expect(BAD_INPUT).stderr


@pytest.mark.parametrize("whole_trains", [True, False])
def test_a_part_stays_in_eval_unless_the_whole_was_saved_so(
    troupe: Troupe, whole_trains: bool
) -> None:
    model = nn.Sequential(nn.BatchNorm1d(WIDTH), nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, 5))
    model.train(whole_trains)[0].eval()
    weights = script_case(troupe, model).run().weights()
    assert weights["0.running_mean"].any() != whole_trains
    assert weights["1.running_mean"].any()


def scale_input(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0] * 3,)


def scale_output(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output * 3


def test_hooks_run_on_parts_and_are_refused_on_the_whole(troupe: Troupe) -> None:
    before, after = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 5)
    before.register_forward_pre_hook(scale_input)
    after.register_forward_hook(scale_output)
    for whole in before, after:
        refusal = troupe.ctl("check", script_case(troupe, whole).job()).expect(BAD_INPUT).stderr
        assert "hook or pre-hook on its outermost module" in refusal
    script_case(troupe, nn.Sequential(before, after)).check({"train.steps": 3})


def test_weights_cannot_be_drawn_afresh(troupe: Troupe) -> None:
    job = script_case(troupe, nn.Linear(WIDTH, 5)).job({"model.reinit": "bias"})
    assert "does not say how to draw" in troupe.ctl("check", job).expect(BAD_INPUT).stderr


def test_an_argument_that_the_data_lacks(troupe: Troupe) -> None:
    error = troupe.launch(script_case(troupe, TwoInputs()).job()).expect(BAD_INPUT).stderr
    assert "nothing to give the module's forward as 'shift'" in error


def test_the_example_learns(troupe: Troupe) -> None:
    runpy.run_path(shutil.copy(ROOT / "examples/torchscript/save_model.py", troupe.folder))
    images = torch.rand(128, 28, 28)
    target = torch.arange(128) % 2
    images[target == 1, :14] += 1
    data = troupe.save("images", {"input": images, "target": target})
    own_data = {"data.kind": "tensors", "data.train": data, "data.test": data, "train.batch": 8}
    assert troupe.train(example_job("torchscript") | own_data).column("eval", "accuracy")[-1] > 0.9
