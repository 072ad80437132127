"""Starts Troupe's programs as a user would, and reads what they leave behind.

pyproject.toml loads this as a pytest plugin, so every test can ask for the `troupe` fixture.
TROUPE_BUILD names the folder that holds bin/ and test-bin/; the default is build/.
"""

import hashlib
import json
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pytest
import torch
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TROUPE_BUILD", ROOT / "build")).resolve()
NODE = BUILD / "bin/cluster-node"
CTL = BUILD / "bin/cluster-ctl"
BENCH = BUILD / "bin/cluster-bench"
TEST_NODE = BUILD / "test-bin/test-node"

DONE, FAILED, BAD_INPUT, STOPPED = 0, 1, 2, 75

# Only a hang should ever reach this, however busy the machine is.
PATIENCE_SECONDS = float(os.environ.get("TROUPE_PATIENCE", "180"))

# Dotted keys, as in {"cluster.workers": 2}. A key whose value is None is left out.
Job = dict[str, Any]
Tensors = dict[str, torch.Tensor]
Record = dict[str, Any]
Value = TypeVar("Value")


def toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def toml_text(job: Job) -> str:
    """One key a line, in the order of `job`."""
    return "".join(f"{key} = {toml_value(job[key])}\n" for key in job if job[key] is not None)


def wait_until(condition: Callable[[], Value | None], what: str) -> Value:
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


@dataclass(frozen=True)
class Run:
    """An output folder, of a job that may still be running."""

    folder: Path

    def events(self, kind: str | None = None) -> list[Record]:
        path = self.folder / "metrics.jsonl"
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        records = map(json.loads, whole_lines)
        return [record for record in records if kind in (None, record["event"])]

    def column(self, kind: str, key: str) -> list[Any]:
        return [record[key] for record in self.events(kind)]

    def cluster(self) -> Record:
        return json.loads((self.folder / "cluster.json").read_text())

    def members(self, role: str) -> list[Record]:
        return [member for member in self.cluster()["members"] if member["role"] == role]

    def pids(self) -> list[int]:
        """The workers', by rank."""
        return [member["pid"] for member in self.members("worker")]

    def last_step(self) -> int:
        """Reads only the end of the history, which may be long."""
        with suppress(FileNotFoundError), (self.folder / "metrics.jsonl").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - (1 << 16)))
            steps = re.findall(rb'"event":"step".*?"step":(\d+),', file.read())
            return int(steps[-1]) if steps else 0
        return 0

    def checkpoint(self, step: int) -> Path:
        return self.folder / f"checkpoints/step-{step:09}"

    def saved_steps(self) -> list[int]:
        return sorted(int(path.name[5:]) for path in self.folder.glob("checkpoints/step-*"))

    def model_hash(self) -> str:
        return hashlib.sha256(self.model_file.read_bytes()).hexdigest()

    @property
    def model_file(self) -> Path:
        return self.folder / "model.safetensors"

    def weights(self) -> Tensors:
        return load_file(self.model_file)


class Process:
    """A program in a session of its own, so that all its descendants can be found."""

    def __init__(self, command: Sequence[object], folder: Path, name: str, **options: Any) -> None:
        self._stdout, self._stderr = folder / f"{name}.stdout", folder / f"{name}.stderr"
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            defaults = {"cwd": folder, "stdin": subprocess.DEVNULL, "stdout": stdout}
            self._popen = subprocess.Popen(
                list(map(str, command)), stderr=stderr, start_new_session=True, **defaults | options
            )
        self.pid = self._popen.pid

    @property
    def stdout(self) -> str:
        return self._stdout.read_bytes().decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr.read_bytes().decode(errors="replace")

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def has_ended(self) -> bool:
        return self._popen.poll() is not None

    def wait_for(self, condition: Callable[[], Value | None], what: str) -> Value:
        """Like `wait_until`, but fails as soon as the program ends."""

        def while_running() -> Value | None:
            has_ended = self.has_ended()
            found = condition()
            assert found or not has_ended, f"it ended before {what}:\n{self.output}"
            return found

        return wait_until(while_running, what)

    def expect(self, status: int) -> "Process":
        """Waits for the program to end with `status`."""
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(PATIENCE_SECONDS)
        assert self._popen.returncode == status, self.output
        return self

    def only_error(self) -> str:
        """Waits for a failure that is reported once and leaves no process, and gives the report."""
        errors = [line for line in self.expect(FAILED).stderr.splitlines() if "error" in line]
        assert len(errors) == 1, self.stderr
        assert self.family() == []
        return errors[0]

    def family(self) -> list[int]:
        """The ids of the live processes in its session."""
        found = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, _, _, session = path.read_text().rpartition(")")[2].split()[:4]
                if int(session) == self.pid and state not in "ZX":
                    found.append(int(path.parent.name))
        return found

    def kill_family(self) -> None:
        for pid in self.family():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._popen.wait()


class Troupe:
    """The programs, working in one test's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._processes: list[Process] = []

    @cached_property
    def key(self) -> Path:
        path = self.folder / "cluster.key"
        self.start(CTL, "keygen", path).expect(DONE)
        return path

    def save(self, name: str, tensors: Tensors) -> Path:
        path = self.folder / f"{name}.safetensors"
        save_file({key: value.cpu().contiguous().clone() for key, value in tensors.items()}, path)
        return path

    def write(self, job: Job, name: str = "run") -> Path:
        """Writes NAME.toml, whose output is the folder NAME unless the job says otherwise."""
        path = self.folder / f"{name}.toml"
        path.write_text(toml_text({"output": name} | job))
        return path

    def run(self, name: str = "run") -> Run:
        return Run(self.folder / name)

    def start(self, *command: object, **options: Any) -> Process:
        """`options` go to `subprocess.Popen`."""
        name = f"process-{len(self._processes)}"
        self._processes.append(Process(command, self.folder, name, **options))
        return self._processes[-1]

    def launch(
        self, job: Job, *arguments: object, name: str = "run", node: Path = NODE, **options: Any
    ) -> Process:
        return self.start(node, "--job", self.write(job, name), *arguments, **options)

    def train(self, job: Job, *arguments: object, name: str = "run", node: Path = NODE) -> Run:
        """Runs a job to a good end."""
        self.launch(job, *arguments, name=name, node=node).expect(DONE)
        return self.run(name)

    def scheduler(self, job: Job, listen: str = "127.0.0.1:0") -> tuple[Process, str]:
        """Starts that role alone, and gives its address too."""
        process = self.launch(job, "--role", "scheduler", "--listen", listen, "--key", self.key)
        said = process.wait_for(lambda: re.search(r"scheduler at (\S+),", process.stdout), "that")
        return process, said[1]

    def worker(
        self, address: str, *arguments: object, key: Path | None = None, role: str = "worker"
    ) -> Process:
        own = ["--role", role, "--scheduler", address, "--key", key or self.key]
        return self.start(NODE, *own, *arguments)

    def ctl(self, command: str, job: Job, *arguments: object) -> Process:
        return self.start(CTL, command, self.write(job), *arguments)

    def command(self, command: str, *arguments: object, name: str = "run") -> Process:
        """Starts cluster-ctl on a run."""
        return self.start(CTL, command, name, *arguments)

    def close(self) -> None:
        for process in self._processes:
            process.kill_family()


@pytest.fixture
def troupe(tmp_path: Path) -> Iterator[Troupe]:
    """Also seeds PyTorch, so that a test's data and starting weights never change."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    programs = Troupe(tmp_path)
    yield programs
    programs.close()


@pytest.fixture
def vacant_address() -> Iterator[str]:
    """A port that refuses connections, and that only a server that asks for it by number gets."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"
