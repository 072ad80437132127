"""What a run leaves in its folder and shows on the screen, and what a second start does."""

import fcntl
import os
import pty
import re
import signal
import socket
import struct
import termios
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tests.end_to_end.cases import ENDLESS, mlp_case
from tests.end_to_end.harness import BAD_INPUT, DONE, NODE, STOPPED, Troupe


def contents_of(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_to_end(terminal: int) -> str:
    shown = b""
    with suppress(OSError):  # how Linux says that the other side has closed
        while chunk := os.read(terminal, 1 << 16):
            shown += chunk
    return shown.decode()


def test_the_files_of_a_finished_run(troupe: Troupe) -> None:
    started = time.time()
    run = mlp_case(troupe).run({"cluster.workers": 2})

    kinds = [event["event"] for event in run.events()]
    assert (kinds[0], kinds[-1]) == ("start", "done")
    assert all(started <= event["time"] <= time.time() for event in run.events())
    assert run.column("step", "step") == list(range(1, 21))
    assert run.column("step", "time") == sorted(run.column("step", "time"))
    assert run.column("eval", "epoch") == [1, 2, 3, 4, 5]

    cluster = run.cluster()
    assert cluster["generation"] == 1
    assert re.fullmatch(r"127\.0\.0\.1:[1-9]\d*", cluster["scheduler"])
    rows = [(row["role"], row["rank"], row.get("stage")) for row in cluster["members"]]
    assert rows == [("scheduler", 0, None), ("worker", 0, 0), ("worker", 1, 0)]
    assert {row["host"] for row in cluster["members"]} == {socket.gethostname()}
    for worker in run.members("worker"):
        assert (
            f"pid {worker['pid']}" in (run.folder / f"logs/worker-{worker['rank']}.log").read_text()
        )
    assert "done: 20 steps" in (run.folder / "logs/scheduler.log").read_text()

    stored = tomllib.loads((run.folder / "job.toml").read_text())
    assert stored["train"]["micro_batch"] == 12
    assert stored["train"]["loss"] == "cross_entropy"
    assert stored["optimizer"]["momentum"] == 0

    troupe.start(NODE, "--job", run.folder / "job.toml", "--set", "output=again").expect(DONE)
    assert troupe.run("again").model_file.read_bytes() == run.model_file.read_bytes()


def test_only_overwrite_destroys_a_finished_run(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    run = case.run()
    (run.folder / "notes.txt").write_text("the user's own")
    before = contents_of(run.folder)

    for changes in ({}, {"cluster.workers": 2}):
        assert "already finished" in troupe.launch(case.job(changes)).expect(DONE).stdout
    refusal = troupe.launch(case.job({"train.batch": 16})).expect(BAD_INPUT).stderr
    assert re.search(r"another job.*train\.batch.*24.*16.*--overwrite", refusal, re.DOTALL)
    troupe.launch(case.job({"data.train": "absent"}), "--overwrite").expect(BAD_INPUT)
    refusal = troupe.launch(case.job({"model.init": run.model_file}), "--overwrite")
    assert "its own input" in refusal.expect(BAD_INPUT).stderr
    assert contents_of(run.folder) == before

    troupe.train(case.job({"train.batch": 16, "train.steps": 3}), "--overwrite")
    assert run.column("step", "samples") == [16, 16, 16]
    assert run.model_file.read_bytes() != before[run.model_file]
    assert (run.folder / "notes.txt").read_text() == "the user's own"


def test_a_folder_that_is_not_a_run_is_left_alone(troupe: Troupe) -> None:
    run = troupe.run()
    run.folder.mkdir()
    run.model_file.write_text("someone's only copy")
    refusal = troupe.launch(mlp_case(troupe).job(), "--overwrite").expect(BAD_INPUT)
    assert "is not the folder of a run" in refusal.stderr
    assert contents_of(run.folder) == {run.model_file: b"someone's only copy"}


def test_two_schedulers_cannot_share_a_folder(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    case.test = None
    first, run = case.start(ENDLESS)
    members = run.cluster()
    refusal = troupe.launch(case.job(), "--overwrite").expect(BAD_INPUT)
    assert "is in use by a job that is still running" in refusal.stderr
    assert run.cluster() == members

    os.kill(first.pid, signal.SIGTERM)
    first.expect(STOPPED)
    assert not run.model_file.exists()


def test_progress_is_plain_lines_without_a_terminal(troupe: Troupe) -> None:
    process = troupe.launch(mlp_case(troupe).job()).expect(DONE)
    assert not re.search("[\r\x1b]", process.stdout)
    last_step = r"^step 20/20  loss \d\.\d+  \d+ samples/s  0:00 left$"
    assert re.search(last_step, process.stdout, re.MULTILINE)
    assert re.search(r"^eval .*step 20 .*accuracy 0\.\d+", process.stdout, re.MULTILINE)
    assert process.stderr == ""


def test_progress_is_a_bar_on_a_terminal(troupe: Troupe) -> None:
    columns = 90
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    job = mlp_case(troupe).job()
    process = troupe.launch(job, stdout=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_to_end, ours)
        try:
            process.expect(DONE)
        finally:
            process.kill_family()
    os.close(ours)

    shown = reading.result()
    bars = re.findall(r"\r(\[[= ]+\] [^\r\n]*?)\x1b\[K", shown)
    assert re.fullmatch(r"\[=* +\] step 1/20  loss \d\.\d+", bars[0])
    assert re.fullmatch(r"\[=+\] step 20/20  loss \d\.\d+  \d+ samples/s  0:00 left", bars[-1])
    assert max(map(len, bars)) < columns
    assert not re.search(r"[^\r]\x1b\[K[^\r]", shown), "a line was written behind a bar"


def test_a_finished_run_does_not_pass_for_one_on_other_data(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    case.run()
    moved = troupe.save("moved", case.train)
    assert "already finished" in troupe.launch(case.job({"data.train": moved})).expect(DONE).stdout

    case.train["target"] = case.train["target"].flip(0)
    assert "data" in troupe.launch(case.job()).expect(BAD_INPUT).stderr


def test_overwrite_destroys_nothing_when_the_new_job_has_no_device(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    run = case.run()
    before = contents_of(run.folder)
    troupe.launch(case.job({"cluster.device": "cuda:99"}), "--overwrite").expect(BAD_INPUT)
    assert contents_of(run.folder) == before


def test_a_finished_run_is_safe_from_changes_to_its_job_file(troupe: Troupe) -> None:
    case = mlp_case(troupe)
    run = case.run()
    model, stored = run.model_file.read_bytes(), run.folder / "job.toml"
    stored.write_text(re.sub(r"seed = \d+", "seed = 77", stored.read_text()))
    assert "-> 77" in troupe.start(NODE, "--job", stored).expect(BAD_INPUT).stderr

    stored.unlink()
    assert "-> 77" in troupe.launch(case.job({"seed": 77})).expect(BAD_INPUT).stderr
    (run.folder / "inputs.json").unlink()
    assert "unknown job" in troupe.launch(case.job()).expect(BAD_INPUT).stderr
    assert run.model_file.read_bytes() == model


def test_output_that_nobody_reads_holds_up_neither_metrics_nor_model(troupe: Troupe) -> None:
    ours, theirs = os.pipe()
    os.write(theirs, bytes(fcntl.fcntl(theirs, fcntl.F_GETPIPE_SZ)))
    process = troupe.launch(mlp_case(troupe).job(), stdout=theirs)
    os.close(theirs)
    process.wait_for(lambda: troupe.run().events("done"), "the end of the run")
    assert troupe.run().model_file.exists()
    with os.fdopen(ours, "rb") as pipe:
        assert b"done: 20 steps" in pipe.read()
    process.expect(DONE)
