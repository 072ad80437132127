"""Python scripts have rounded gradients and the outer optimizer too."""

import os
import signal

import pytest
import torch
from safetensors.torch import load_file

from tests.end_to_end import reference
from tests.end_to_end.cases import mlp_case
from tests.end_to_end.harness import DONE
from tests.network.streaming import ALONE, STREAMING, train_apart
from tests.python import scripts

LIKE_A_JOB_FILE = """
    from safetensors.torch import load_file, save_file
    model = nn.Sequential(
        nn.Linear(12, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 10), nn.Linear(10, 5)
    )
    model.load_state_dict(load_file("start.safetensors"))
    train, test = (load_file(f"{name}.safetensors") for name in ("train", "test"))
    run = troupe.Run(model, torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9))
    run.evaluate_with(
        lambda batch: {"loss": F.cross_entropy(model(batch[0]), batch[1])},
        TensorDataset(test["input"], test["target"]),
    )
    data = TensorDataset(train["input"], train["target"])
    for inputs, targets in run.batches(data, batch=24, micro_batch=5, steps=20, shuffle=False):
        run.step(F.cross_entropy(model(inputs), targets))
    save_file(model.state_dict(), f"after-loop-{run.rank}")
"""

# Each worker writes down the steps that it takes. While `hold` exists, the second waits in step 13.
WITH_A_DIARY = """
    import time
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=60)
    run = troupe.Run(model, optimizer, scheduler)
    for inputs, targets in run.batches(data, batch=10, steps=60):
        while run.rank == 1 and run.steps_done == 12 and os.path.exists("hold"):
            time.sleep(0.01)
        if run.step(F.cross_entropy(model(inputs), targets)):
            assert scheduler.last_epoch == run.steps_done
            with open(f"steps-{os.getpid()}", "a") as diary:
                print(run.steps_done, file=diary)
"""


A_TIED_PIPELINE = """
    from safetensors.torch import save_file
    model = troupe.Layers(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Linear(4, 3))
    model[2].weight = model[0].weight
    run = troupe.Run(model, torch.optim.SGD(model.parameters(), lr=0.1))
    run.evaluate_with(lambda batch: {"loss": F.cross_entropy(model(batch[0]), batch[1])}, data)
    for loss in run.steps(data, F.cross_entropy, batch=8, micro_batch=2, steps=24):
        pass
    save_file({k: v.clone() for k, v in model.state_dict().items()}, f"after-loop-{run.rank}")
    print("its loss is", float(F.cross_entropy(model(data.tensors[0]), data.tensors[1])))
"""


def case_with_batch_norm(troupe):
    case, nn = mlp_case(troupe), torch.nn
    layers = (nn.Linear(12, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 10), nn.Linear(10, 5))
    case.model = nn.Sequential(*layers)
    case.settings |= {"optimizer.lr": 0.03, "optimizer.momentum": 0.9}
    return case


def test_the_outer_optimizer_matches_its_reference(troupe):
    case, settings = case_with_batch_norm(troupe), ALONE | STREAMING
    expected = train_apart(case.job(settings | {"cluster.workers": 3}), case)
    expected.evaluations = [{"loss": scores["loss"]} for scores in expected.evaluations]
    run = scripts.train(troupe, 3, scripts.write(troupe, LIKE_A_JOB_FILE), settings=settings)
    reference.assert_matches(run, expected, 1e-4)
    for rank in range(3):
        own = load_file(troupe.folder / f"after-loop-{rank}")
        reference.assert_same_weights(own, run.weights(), 0)


def test_a_pipeline_ends_with_the_runs_model_while_an_exchange_is_open(troupe):
    settings = STREAMING | {"train.average": "weights", "outer.wire": "int4", "cluster.stages": 2}
    settings |= {"cluster.net_map": [2, 2]}
    process = scripts.launch(troupe, 4, scripts.write(troupe, A_TIED_PIPELINE), settings=settings)
    said, run = process.expect(DONE).stdout, troupe.run()
    assert run.column("start", "generation") == [1]
    for rank in range(4):
        own = load_file(troupe.folder / f"after-loop-{rank}")
        reference.assert_same_weights(own, run.weights(), 0)
    loss = float(said.partition("its loss is ")[2].split()[0])
    assert run.column("eval", "loss")[-1] == pytest.approx(loss)


def test_rounded_gradients_stay_near_exact_ones(troupe):
    case, changes = case_with_batch_norm(troupe), {"train.micro_batch": 5}
    case.job()
    script = scripts.write(troupe, LIKE_A_JOB_FILE)
    weights = scripts.train(troupe, 2, script, settings={"train.wire": "int8"}).weights()
    assert 1e-5 < reference.largest_difference(weights, case.expected(changes).end) < 0.02


@pytest.mark.parametrize("victim", [1, 2], ids=["the-slowest", "another"])
def test_no_step_of_a_round_waits_and_survivors_take_each_step_once(troupe, victim):
    (troupe.folder / "hold").touch()
    rounds = {"train.average": "weights", "train.average_every": 20, "outer.overlap": 3}
    settings = rounds | {"outer.momentum": 0.5, "outer.wire": "int8", "cluster.lease": 1000}
    process = scripts.launch(troupe, 3, scripts.write(troupe, WITH_A_DIARY), settings=settings)
    run = troupe.run()

    def steps_of(pid):
        diary = troupe.folder / f"steps-{pid}"
        return list(map(int, diary.read_text().split())) if diary.exists() else []

    process.wait_for(lambda: run.last_step() == 12, "step 12")
    pids = run.pids()
    process.wait_for(lambda: min(len(steps_of(pids[0])), len(steps_of(pids[2]))) >= 20, "a round")
    os.kill(pids.pop(victim), signal.SIGKILL)
    process.wait_for(lambda: run.events("member_lost"), "that was seen")
    (troupe.folder / "hold").unlink()
    process.expect(DONE)

    assert run.column("step", "step") == list(range(1, 61))
    assert run.column("recovered", "from") == ["memory"]
    assert (run.column("recovered", "step")[0] < 20) == (victim == 2)
    for pid in pids:
        assert steps_of(pid) == list(range(1, 61))
