"""Timings, the trace, TensorBoard, Prometheus, and the slowest rank."""

import http.client
import re
import socket
import subprocess
from contextlib import ExitStack, closing

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.end_to_end.cases import ENDLESS, mlp_case, pipeline
from tests.end_to_end.harness import BAD_INPUT, DONE, PATIENCE_SECONDS, ROOT
from tests.observe.files import tracks

PROMTOOL = ROOT / ".venv/bin/promtool"
COMPUTE = ["forward", "loss", "backward", "optimize"]


def test_timings_cover_every_step_phase_and_layer(troupe):
    job = mlp_case(troupe).job({"cluster.workers": 2, "report.debug": True, "report.every": 8})
    said = troupe.launch(job).expect(DONE).stdout
    assert "timing  step 16  worker 1  milliseconds a step, over 8 steps" in said
    for rank in (0, 1):
        records = [one for one in troupe.run().events("timing") if one["rank"] == rank]
        assert [(one["step"], one["steps"]) for one in records] == [(8, 8), (16, 8), (20, 4)]
        for record in records:
            assert all(
                record[work] > 0 for work in ["reading", "communication", "waiting", *COMPUTE]
            )
            assert [layer["name"] for layer in record["layers"]] == ["0", "2", "4"]
            for phase in ("forward", "backward"):
                seconds = [layer[phase] for layer in record["layers"]]
                assert min(seconds) > 0
                assert sum(seconds) <= record[phase] * (1 + 1e-9)


def test_the_trace_has_each_ranks_tracks_for_just_those_steps(troupe):
    spans = tracks(mlp_case(troupe).check(pipeline("1f1b", 2) | {"report.trace": [5, 7]}))
    for worker in ("worker 0", "worker 1"):
        assert [span["name"] for span in spans[worker, "steps"]] == ["step 5", "step 6", "step 7"]
        for track in ("compute", "communication", "waiting"):
            assert {span["args"]["step"] for span in spans[worker, track]} == {5, 6, 7}

    first, last = (
        next(span for span in spans[worker, "compute"] if span["name"] == name)
        for worker, name in (("worker 0", "forward 0"), ("worker 1", "forward 4"))
    )
    assert first["ts"] + first["dur"] < last["ts"]


def scalars_of(run):
    reader = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    return {tag: reader.Scalars(tag) for tag in reader.Tags()["scalars"]}


def test_tensorboard_reads_the_history_also_where_it_went_back(troupe):
    case = mlp_case(troupe)
    changes = {"checkpoint.every": 8, "report.fetch": "loss", "report.every": 10}
    run = case.run(changes)
    # The next start has to go on from step 16, and does so at another rate.
    next(run.checkpoint(20).glob("*.safetensors")).write_bytes(b"")
    case.run(changes | {"train.steps": 24, "optimizer.lr": 0.05})
    assert run.column("step", "lr") == [0.1] * 16 + [0.05] * 8

    scalars = scalars_of(run)
    for tag, kind in {"train/loss": "step", "train/lr": "step", "eval/accuracy": "eval"}.items():
        assert [point.step for point in scalars[tag]] == run.column(kind, "step")
        expected = run.column(kind, tag.partition("/")[2])
        assert [point.value for point in scalars[tag]] == pytest.approx(expected, rel=1e-6)
    assert (
        [point.step for point in scalars["fetch/loss"]] == run.column("fetch", "step") == [10, 20]
    )


def test_overwriting_a_run_leaves_none_of_its_reports(troupe):
    case = mlp_case(troupe)
    run = case.run({"report.trace": 1, "dump.fields": "target"})
    reports = [run.folder / name for name in ("tensorboard", "trace.json", "dumps")]
    assert all(path.exists() for path in reports)
    again = troupe.launch(case.job({"report.tensorboard": False}), "--overwrite").expect(DONE)
    assert not any(path.exists() for path in reports)
    assert "metrics at" not in again.stdout


def ask(port, path, method="GET"):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)) as line:
        line.request(method, path)
        response = line.getresponse()
        return response.status, response.read().decode()


def test_promtool_accepts_the_metrics_of_a_running_job(troupe):
    output = 'a"b\\c'
    job = mlp_case(troupe).job(
        {"train.steps": 10**9, "cluster.workers": 2, "report.http": "127.0.0.1:0", "output": output}
    )
    process, run = troupe.launch(job), troupe.run(output)
    address = r"metrics at http://127.0.0.1:(\d+)/metrics"
    port = int(process.wait_for(lambda: re.search(address, process.stdout), "its address")[1])
    before = process.wait_for(lambda: run.events("eval"), "an evaluation")[-1]["step"]

    with ExitStack() as silent_callers:
        for _ in range(80):
            silent_callers.enter_context(socket.create_connection(("127.0.0.1", port)))
        status, page = ask(port, "/metrics?from=test")
    assert status == 200
    verdict = subprocess.run(
        [PROMTOOL, "check", "metrics"], input=page, text=True, capture_output=True, check=False
    )
    assert (verdict.returncode, verdict.stdout + verdict.stderr) == (0, "")

    assert 'a\\"b\\\\c"} 1\n' in page
    values = dict(line.rsplit(" ", 1) for line in page.splitlines() if not line.startswith("#"))
    step = int(float(values["troupe_step"]))
    assert step >= before
    process.wait_for(lambda: run.last_step() >= step, "that step's line")
    steps = run.events("step")[:step]
    assert float(values["troupe_loss"]) == steps[-1]["loss"]
    assert float(values["troupe_samples_total"]) == sum(record["samples"] for record in steps)
    assert values['troupe_members{role="worker"}'] == "2"
    assert 0 <= float(values['troupe_evaluation{name="accuracy"}']) <= 1

    assert ask(port, "/healthz") == (200, "ok\n")
    assert ask(port, "/healthz", "HEAD") == (200, "")
    assert ask(port, "/job.toml")[0] == 404
    assert ask(port, "/metrics", "DELETE")[0] == 405


def test_a_port_that_is_taken_is_refused_before_the_run_is_overwritten(troupe):
    case = mlp_case(troupe)
    run = case.run()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        job = case.job({"report.http": f"127.0.0.1:{taken.getsockname()[1]}"})
        error = troupe.launch(job, "--overwrite").expect(BAD_INPUT).stderr
    assert "report.http: cannot listen on" in error
    assert run.model_file.exists()


def test_the_stage_with_nearly_all_the_work_is_named(troupe):
    case = mlp_case(troupe, (12, 8, 1500, 1500, 5))
    changes = {"cluster.net_map": [1, 3], "optimizer.lr": 1e-4}
    process, _ = case.start(ENDLESS | pipeline("1f1b", 2) | changes)
    named = r"worker (\d+) is the slowest rank"
    assert process.wait_for(lambda: re.search(named, process.stderr), "it named one")[1] == "1"
