"""Python scripts with a partition. TROUPE_SOAK sets how many random kills there are."""

import os
import random
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.end_to_end.harness import BAD_INPUT, DONE, FAILED, ROOT
from tests.partition.layouts import partition
from tests.partition.test_failures import assert_no_step_ran_twice, kill
from tests.python.scripts import CASES, assert_like_one_process, launch, python, train, write

SCRIPT = Path(__file__).with_name("script.py")
SAME = {"train.reproducible": True}
KILLS = int(os.environ.get("TROUPE_SOAK", "2"))


@pytest.fixture(autouse=True)
def tests_are_importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.mark.parametrize(
    ("case", "workers", "settings"),
    [
        ("tagger", 3, partition("parameters")),
        ("own_optimizer", 2, partition("optimizer")),
        ("gan", 2, partition("optimizer", parity=False)),
        ("recomputed", 2, partition("parameters")),
        ("layers", 4, partition("parameters") | {"cluster.stages": 2}),
    ],
)
def test_it_gives_one_processes_weights(troupe, case, workers, settings):
    assert_like_one_process(troupe, workers, case, settings)


def test_a_model_on_meta_keeps_its_bits_through_kills(troupe):
    draws, hold = random.Random(KILLS), troupe.folder / "hold"
    settings = SAME | {"train.steps": 100 + 100 * KILLS, "train.eval_every": 40}
    hold.touch()
    process = launch(troupe, 4, SCRIPT, "meta", settings=settings | partition("parameters"))
    run, dead = troupe.run(), set()
    process.wait_for(run.last_step, "a step")
    for number in range(KILLS):
        process.wait_for(lambda: len(set(run.pids()) - dead) >= 3, "three workers")
        step = run.last_step()
        process.wait_for(lambda step=step: run.last_step() > step + 1, "a step")
        dead.add(victim := draws.choice(run.pids()))
        kill(victim)
        process.wait_for(lambda n=number: len(run.events("recovered")) > n, "its recovery")
    hold.unlink()
    calm = train(troupe, None, SCRIPT, "meta", name="calm", settings=settings)
    process.expect(DONE)
    assert_no_step_ran_twice(run)
    assert run.model_hash() == calm.model_hash()
    assert run.column("eval", "loss") == pytest.approx(calm.column("eval", "loss"))


def test_weights_come_from_several_files_and_a_run_changes_its_mode(troupe):
    python(troupe, SCRIPT, "save").expect(DONE)
    assert len(list(troupe.folder.glob("model/*.safetensors"))) > 2
    settings = SAME | {"model.init": "model/model.safetensors.index.json"}
    calm = launch(troupe, None, SCRIPT, name="calm", settings=settings | {"train.steps": 9})
    for steps, workers, mode in ((3, 2, "parameters"), (6, None, "none"), (9, 2, "optimizer")):
        changes = {"train.steps": steps, "cluster.partition": mode}
        run = train(troupe, workers, SCRIPT, "meta", "recompute", settings=settings | changes)
        after_loop = load_file(troupe.folder / "after-loop-1")
        assert workers is None or torch.equal(
            *(one["lm_head.weight"] for one in (after_loop, run.weights()))
        )
    calm.expect(DONE)
    assert run.model_hash() == troupe.run("calm").model_hash()


def test_a_stages_only_copy_is_rebuilt(troupe):
    calm = train(troupe, None, CASES, "noisy_layers", name="calm", settings=SAME)
    (troupe.folder / "hold").write_text("8")
    settings = SAME | {
        "cluster.stages": 2,
        "cluster.schedule": "interleaved",
        "cluster.parity": True,
    }
    process, run = launch(troupe, 2, CASES, "noisy_layers", settings=settings), troupe.run()
    process.wait_for(lambda: run.last_step() > 8, "steps")
    kill(run.pids()[0])
    (troupe.folder / "hold").unlink()
    process.expect(DONE)
    assert run.column("recovered", "from") == ["memory"]
    assert run.model_hash() == calm.model_hash()


def test_pytorchs_elementwise_optimizers_keep_their_bits(troupe):
    script = write(
        troupe,
        """
        names = "ASGD Adadelta Adagrad Adam Adamax NAdam RAdam RMSprop Rprop SGD".split()
        model = nn.ModuleDict({name: nn.Linear(4, 99) for name in names})
        model["Adam"].bfloat16()
        optimizers = {name: getattr(torch.optim, name)(model[name].parameters()) for name in names}
        run = troupe.Run(model, optimizers)
        for inputs, targets in run.batches(data, batch=8, micro_batch=2, steps=7):
            scores = sum(one(inputs.to(one.weight.dtype)) for one in model.values())
            run.step(F.cross_entropy(scores, targets))
        """,
    )
    train(troupe, 2, script, settings=SAME | partition("optimizer") | {"train.steps": 4})
    run = train(troupe, None, script, settings=SAME)
    assert run.model_hash() == train(troupe, None, script, name="calm", settings=SAME).model_hash()


LOOP = """
model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 3))
optimizer = torch.optim.{optimizer}(model.parameters())
run = troupe.Run(model, optimizer)
for inputs, targets in run.batches(data, batch=8, steps=3):
    if run.step(F.cross_entropy(model(inputs), targets) + {penalty}):
        {after_step}
"""


@pytest.mark.parametrize(
    ("kind", "changes", "status", "words"),
    [
        ("optimizer", {"optimizer": "Adafactor"}, BAD_INPUT, "Adafactor is not elementwise"),
        ("parameters", {"penalty": "model[0].weight.sum()"}, FAILED, "'0.weight' is used outside"),
        ("optimizer", {"after_step": "model[1].bias.data.zero_()"}, FAILED, "writes the parameter"),
        ("optimizer", {"after_step": "model[1].bias.data = model[1].bias + 0"}, FAILED, "writes"),
    ],
)
def test_mistakes_are_named(troupe, kind, changes, status, words):
    plain = {"optimizer": "AdamW", "penalty": "0", "after_step": "pass"}
    script = write(troupe, LOOP.format(**plain | changes))
    assert words in launch(troupe, 2, script, settings=partition(kind)).expect(status).stderr


def test_a_meta_model_starts_as_its_constructors_would_have_left_it(troupe):
    script = write(
        troupe,
        """
        from peft import LoraConfig, inject_adapter_in_model
        class Offsets(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("steps", torch.empty(3, dtype=torch.long), persistent=False)
            def reset_parameters(self):
                torch.arange(3, out=self.steps)
        with torch.device("meta"):
            parts = {"head": nn.Linear(4, 3), "attention": nn.MultiheadAttention(4, 1)}
            model = nn.ModuleDict(parts | {"memory": nn.LSTM(4, 4), "offsets": Offsets()})
            inject_adapter_in_model(LoraConfig(target_modules=["head"]), model)
        run = troupe.Run(model, torch.optim.SGD(model.parameters(), 0))
        for inputs, targets in run.batches(data, batch=8, steps=1):
            run.step(F.cross_entropy(model["head"](model["memory"](inputs)[0]), targets))
        assert model["offsets"].steps.tolist() == [0, 1, 2]
        """,
    )
    for _ in ("to train", "with no step left"):
        weights = train(troupe, None, script).weights()
    zeros = {name for name, value in weights.items() if not value.any()}
    biases = {"attention.in_proj_bias", "attention.out_proj.bias"}
    assert zeros == {"head.lora_B.default.weight", *biases}


def test_a_meta_tensor_that_nothing_initialises_is_named(troupe):
    script = write(
        troupe,
        """
        model = nn.ParameterDict({"scale": torch.empty(3, device="meta")})
        run = troupe.Run(model, torch.optim.SGD(model.parameters()))
        next(run.batches(data, batch=8, steps=3))
        """,
    )
    assert "'scale' is on the meta device" in launch(troupe, None, script).expect(BAD_INPUT).stderr
