"""A script's result is that of one plain process."""

import json
import socket

import pytest
import torch
from safetensors.torch import load_file

from tests.end_to_end.harness import DONE
from tests.python.scripts import assert_like_one_process, launch, python, train, write


@pytest.mark.parametrize("workers", [None, 2, 3])
@pytest.mark.parametrize("case", ["tagger", "own_optimizer"])
def test_weights_agree_on_any_number_of_workers(troupe, case, workers):
    assert_like_one_process(troupe, workers, case)


@pytest.mark.parametrize("case", ["gan", "recomputed", "channels_last", "stream"])
def test_weights_agree_on_two_workers(troupe, case):
    assert_like_one_process(troupe, 2, case, {"cluster.bucket_bytes": 1})


def test_evaluations_logs_and_the_learning_rate_reach_the_history(troupe):
    script = write(
        troupe,
        """
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        run = troupe.Run(model, optimizer, scheduler, settings={"checkpoint.best": "worse"})
        score = lambda part: {"mean": part.mean(), "worse": run.steps_done + model.training}
        run.evaluate_with(score, list(torch.arange(11.0)), batch=4)
        for x, y in run.batches(data, batch=20, micro_batch=3, epochs=2):
            run.log(size=len(x))
            run.step(F.cross_entropy(model(x), y))
        """,
    )
    run = train(troupe, 2, script, settings={"checkpoint.goal": "min"})
    assert run.column("step", "lr") == [0.1, 0.05, 0.025, 0.0125]
    assert run.column("step", "losses") == [{"size": pytest.approx(58 / 20)}] * 4
    assert [(one["mean"], one["worse"]) for one in run.events("eval")] == [(5, 2), (5, 4)]
    assert (run.folder / "checkpoints/best").resolve() == run.checkpoint(2)


def test_a_frozen_parameter_is_stored_once_and_survives_a_resume(troupe):
    script = write(
        troupe,
        """
        torch.seed()
        big = nn.Linear(4, 100_000).requires_grad_(False)
        run = troupe.Run({"big": big, "small": model}, optimizer)
        for x, y in run.batches(data, batch=8, steps=int(sys.argv[1])):
            run.step(F.cross_entropy(model(big(x)[:, :4]), y))
        print("ends with", big.bias[0].item(), "after", run.steps_done)
        """,
    )
    first = train(troupe, None, script, 2, settings={"checkpoint.every": 1}).weights()["big.bias"]
    run = train(troupe, 2, script, 3, settings={"checkpoint.every": 1})
    assert run.weights()["big.bias"].equal(first) and len(run.saved_steps()) > 2
    files = [path.stat() for path in run.folder.glob("checkpoints/step-*/*")]
    assert sum({file.st_ino: file.st_size for file in files}.values()) < 2_100_000
    for workers in (None, 2):  # with no step left, the code after the loop still runs
        again = launch(troupe, workers, script, 3).expect(DONE)
        assert again.stdout.count(f"ends with {first[0].item()} after 3") == 1
    assert not list(run.folder.glob(".start*"))


def test_a_buffer_that_is_assigned_is_kept_and_a_written_parameter_is_named(troupe):
    script = write(
        troupe,
        """
        model.register_buffer("passes", torch.zeros(()))
        run = troupe.Run(model, optimizer)
        for x, y in run.batches(data, batch=8, micro_batch=2, steps=3):
            model.passes = model.passes + 1
            model.bias.data.add_(1)
            with torch.autocast("cpu"):
                run.step(F.cross_entropy(model(x), y))
        """,
    )
    process = launch(troupe, None, script).expect(DONE)
    assert troupe.run().weights()["passes"] == 3
    assert "a forward pass writes the parameter 'bias'" in process.stderr


def test_the_scripts_own_handles_stay_true(troupe):
    script = write(
        troupe,
        """
        model.register_buffer("turns", torch.ones(2, dtype=torch.cfloat), persistent=False)
        group, average = optimizer.param_groups[0], nn.Dropout()
        run = troupe.Run(model, optimizer, keep={"average": average})
        run.evaluate_with(lambda _: {"training": average.training}, data)
        for x, y in run.batches(data, batch=8, steps=9):
            group["lr"] = 0.5
            run.step(F.cross_entropy(model(x), y))
        """,
    )
    run = train(troupe, None, script)
    assert run.column("step", "lr") == [0.5] * 9 and run.column("eval", "training") == [0, 0]


def test_an_error_that_another_thread_prints_does_not_end_the_job(troupe):
    script = write(
        troupe,
        """
        import threading
        run = troupe.Run(model, optimizer)
        for x, y in run.batches(data, batch=8, steps=3):
            run.step(F.cross_entropy(model(x), y))
            thread = threading.Thread(target=sys.excepthook, args=(OSError, OSError("aside"), None))
            thread.start()
            thread.join()
        """,
    )
    assert launch(troupe, None, script).expect(DONE).stderr.count("OSError: aside") == 3


def test_a_data_set_with_getitems_is_asked_once_for_a_micro_batch(troupe):
    script = write(
        troupe,
        """
        class Batched(list):
            def __getitems__(self, indices):
                asked.append(indices)
                return [self[index] for index in indices]
        asked = []
        run = troupe.Run(model, optimizer)
        for x, y in run.batches(Batched(data), batch=16, epochs=1, drop_last=True):
            run.step(F.cross_entropy(model(x), y))
        print(asked[-2:])
        """,
    )
    first, second = json.loads(launch(troupe, None, script).expect(DONE).stdout.splitlines()[-1])
    assert len({*first, *second}) == 32 and max(first + second) > 31


def test_torchrun_and_a_second_run_in_one_process(troupe):
    script = write(
        troupe,
        """
        for name in sys.argv[1:]:
            settings = {"cluster.device": "cpu", "checkpoint.from": None if name < "b" else "a"}
            run = troupe.Run(model, optimizer, output=name, settings=settings)
            for x, y in run.batches(data, batch=8, steps=4):
                run.step(F.cross_entropy(model(x), y))
        """,
    )
    python(troupe, script, "a", "b").expect(DONE)
    start = load_file(troupe.run("b").checkpoint(0) / "part-00000.safetensors")
    assert start["model/weight"].equal(troupe.run("a").weights()["weight"])
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    options = {"TROUPE_OPTIONS": f"--scheduler {address}"}
    python(troupe, *torchrun, "--nproc-per-node=2", script, "a2", **options).expect(DONE)
    assert len(troupe.run("a2").pids()) == 2
    torch.testing.assert_close(troupe.run("a2").weights(), troupe.run("a").weights())


def test_a_kept_object_that_holds_the_model_leaves_it_its_starting_weights(troupe):
    start = {"weight": torch.full((3, 4), 7.0), "bias": torch.zeros(3)}
    troupe.save("start", start)
    script = write(
        troupe,
        """
        optimizer.param_groups[0]["lr"] = 0
        run = troupe.Run(model, optimizer, keep=nn.Sequential(model))
        for inputs, targets in run.batches(data, batch=8, steps=1):
            run.step(F.cross_entropy(model(inputs), targets))
        """,
    )
    run = train(troupe, None, script, settings={"model.init": "start.safetensors"})
    torch.testing.assert_close(run.weights(), start)
