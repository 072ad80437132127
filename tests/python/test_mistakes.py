"""A mistake gets one message, which names the line to change."""

import re

import pytest

from tests.end_to_end.harness import BAD_INPUT, DONE, FAILED, NODE, STOPPED
from tests.python.scripts import environment, launch, python, train, write

LOOP = """
run = troupe.Run(model, optimizer)
for x, y in run.batches(data, batch=8, steps=int(sys.argv[1])):
    loss = F.cross_entropy(model(x), y)
    run.step(loss)
"""


@pytest.mark.parametrize(
    ("right", "wrong", "status", "message"),
    [
        (
            "run.step(loss)",
            "pass",
            FAILED,
            "train.py:10: a micro-batch of this loop got no run.step",
        ),
        ("(loss)", "(loss); run.step(loss)", FAILED, "train.py:12: call run.step once"),
        ("(loss)", "(loss); optimizer.step()", FAILED, "train.py:12: remove optimizer.step()"),
        ("(loss)", "(loss.detach())", FAILED, "train.py:12: the loss has no gradient"),
        ("batch=8", "batch=0", BAD_INPUT, "train.py:10: train.batch: must be at least 1"),
        (
            "r)",
            "r, settings={'checkpoint.evry': 1})",
            BAD_INPUT,
            "train.py:9: checkpoint.evry: unk",
        ),
        ("r)", "r, settings={'optimizer.lr': 1})", BAD_INPUT, "train.py:9: optimizer.lr: does not"),
        ("(model,", "(nn.Linear(4, 3),", BAD_INPUT, "train.py:9: the optimizer has a parameter"),
    ],
)
def test_a_mistake_names_its_line(troupe, right, wrong, status, message):
    process = launch(troupe, None, write(troupe, LOOP.replace(right, wrong)), 3).expect(status)
    assert process.stderr.count(message) == 1, process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data.tensors[0].add_(os.getpid() % 97 / 50)", "the training set as 40"),
        ("model.register_buffer('own', torch.zeros(os.getpid() % 999))", "the buffer 'own' as"),
    ],
)
def test_workers_that_differ_are_refused(troupe, line, message):
    process = launch(troupe, 2, write(troupe, line + LOOP), 3).expect(BAD_INPUT)
    assert message in process.stderr and " at train.py:1" in process.stderr


def test_a_changed_script_is_refused_or_noticed(troupe):
    train(troupe, None, write(troupe, LOOP), 2)
    faster = write(troupe, "optimizer.param_groups[0]['lr'] = 0.2" + LOOP)
    message = "train.py:10: lr of group 0 of the optimizer was 0.1, and is now 0.2"
    assert message in launch(troupe, None, faster, 4).expect(BAD_INPUT).stderr
    edited = write(troupe, LOOP + "print()")
    assert "train.py has changed" in launch(troupe, None, edited, 4).expect(DONE).stderr


@pytest.mark.parametrize("workers", [None, 2])
def test_an_exception_is_reported_once_and_the_steps_before_it_are_saved(troupe, workers):
    script = write(troupe, LOOP.replace("    loss =", "    1 / (3 - run.steps_done); loss ="))
    process = launch(troupe, workers, script, 9).expect(FAILED)
    assert process.stderr.count("Traceback") == 1 and 'train.py", line 11' in process.stderr
    assert " failed in step 4: ZeroDivisionError" in process.stderr
    assert troupe.run().saved_steps() == [0, 3] and process.family() == []


def test_a_script_that_leaves_its_loop_stops_the_job(troupe):
    script = write(troupe, LOOP + "    if run.steps_done == 2: break\nprint('went on')")
    process = launch(troupe, 2, script, 9).expect(STOPPED)
    assert "left its loop" in process.stderr and process.stdout.count("went on") == 2
    assert troupe.run().saved_steps() == [0, 2]


def test_a_model_that_is_changed_after_a_break_is_not_saved(troupe):
    script = write(troupe, LOOP + "    break\nmodel.bias.data += 1\nsys.exit(3)")
    assert "exited with status 3" in launch(troupe, 1, script, 9).expect(FAILED).stderr
    assert troupe.run().saved_steps() == [0]


def test_an_exception_after_the_loop_fails_the_command(troupe):
    process = launch(troupe, 1, write(troupe, LOOP + "1 / 0"), 1).expect(FAILED)
    assert "ZeroDivisionError" in process.stderr and troupe.run().model_file.exists()


def test_an_agents_worker_goes_on_after_its_loop_and_its_failure_counts(troupe):
    agent = troupe.start(
        NODE, "--role=agent", "--listen=127.0.0.1:0", "--key", troupe.key, env=environment()
    )
    address = agent.wait_for(lambda: re.search(r"agent at (\S+),", agent.stdout), "that")[1]
    script = write(
        troupe, LOOP + "print(os.path.exists('run/model.safetensors'), 'at the end'); 1 / 0"
    )
    settings = {"cluster.hosts": address}
    process = launch(troupe, 2, f"--key={troupe.key}", script, 3, settings=settings)
    assert "failed after its loop" in process.expect(FAILED).stderr
    logs = "".join(log.read_text() for log in troupe.run().folder.glob("logs/worker-*"))
    assert logs.count("True at the end\n") == 2 and "ZeroDivisionError" in logs


def test_a_metric_of_unknown_direction_needs_a_goal(troupe):
    score = "optimizer)\nrun.evaluate_with(lambda _: {'acc': 1}, data)"
    script = write(troupe, LOOP.replace("optimizer)", score))
    process = launch(troupe, None, script, 3, settings={"checkpoint.best": "acc"})
    assert "Set checkpoint.goal" in process.expect(BAD_INPUT).stderr


def test_the_wrong_pytorch_is_named_on_import(troupe):
    (troupe.folder / "torch").mkdir()
    (troupe.folder / "torch/__init__.py").touch()
    (troupe.folder / "torch/version.py").write_text("__version__ = '2.1.0+cpu'\n")
    stderr = python(troupe, "-c", "import troupe").expect(FAILED).stderr
    assert "has 2.1.0+cpu; run: pip install 'torch==2." in stderr
