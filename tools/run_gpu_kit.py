#!/usr/bin/env python3
"""Tests Troupe on this machine's GPU, and then times it beside PyTorch.

It needs PyTorch, pytest and transformers in the python3 on the PATH, and no network. It exits with
1 if a case fails, hangs or is not reached, or if a timing fails.
"""

import argparse
import ctypes
import importlib.metadata
import importlib.util
import os
import platform
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

KIT = Path(__file__).resolve().parent
TROUPE = KIT / "troupe"
HARDWARE_TESTS = str(TROUPE / "test-bin/test-gpu")
STACK_PRINTER = TROUPE / "test-bin/libtest-stacks.so"
# The signal that takes a thread's stack also gets Python's.
PYTEST_WITH_STACKS = """
import faulthandler, os, pytest, signal
faulthandler.register(signal.SIGRTMAX, os.dup(2), all_threads=False, chain=True)
raise SystemExit(pytest.main())
"""
PYTEST = (sys.executable, "-c", PYTEST_WITH_STACKS, "--quiet", "--tb=short", "--disable-warnings")
# These have three times a case's limit: they take many steps, or start many processes.
LONG_CASES = ("the_demo", "a_killed_worker", "conform")
# The order in which the timings are worth their time. Compiling takes minutes.
TIMINGS = [(model, peer) for peer in ("eager", "compiled") for model in ("mlp", "gpt2", "resnet")]
# Within the whole run's limit, to take the last stacks in.
CLOSING_SECONDS = 10

# Also the first use of the GPU, which is slow on a cold disk, and would pass for a hang in a case.
DESCRIBE_GPUS = """
import torch
from transformers import GPT2LMHeadModel
print("CUDA", torch.version.cuda, "cuDNN", torch.backends.cudnn.version())
print("NCCL", *torch.cuda.nccl.version())
images = torch.ones(1, 1, 3, 3, device="cuda")
(torch.conv2d(images, images) @ images[..., :1, :1]).item()
for index in range(torch.cuda.device_count()):
    print(torch.cuda.get_device_properties(index))
"""


@dataclass(frozen=True)
class Task:
    name: str
    command: tuple[str, ...]
    seconds: float
    shows_output: bool = False  # also when it passes


def refuse(cause: str) -> NoReturn:
    print(f"error: {cause}", file=sys.stderr)
    sys.exit(2)


def link_libtorch() -> None:
    """Points the package at this Python's PyTorch, which must be the release that it needs."""
    for package in ("torch", "pytest", "transformers"):
        if not importlib.util.find_spec(package):
            refuse(f"{sys.executable} has no {package}; put a python3 that has it on the PATH")
    needed = (KIT / "torch-version").read_text().strip()
    if (found := importlib.metadata.version("torch").split("+")[0]) != needed:
        refuse(f"this kit was built for PyTorch {needed}, and {sys.executable} has {found}")
    torch = Path(str(importlib.metadata.distribution("torch").locate_file("torch"))).resolve()
    link = TROUPE / "lib/troupe/libtorch"
    link.unlink(missing_ok=True)
    link.symlink_to(torch)
    # LibTorch finds NVIDIA's wheels only if they lie beside it.
    wheels = importlib.util.find_spec("nvidia")
    if wheels and not (torch.parent / "nvidia").is_dir():
        places = wheels.submodule_search_locations or []
        folders = [str(folder) for place in places for folder in Path(place).glob("*/lib")]
        earlier = os.environ.get("LD_LIBRARY_PATH")
        os.environ["LD_LIBRARY_PATH"] = ":".join([*folders, earlier] if earlier else folders)


def processes_with(variable: str) -> list[int]:
    """Those that have it in their environment, and so come from the task that set it."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if variable.encode() in path.read_bytes().split(b"\0"):
                found.append(int(path.parent.name))
    return found


def stack_of(pid: int, thread: int, file: Path, end: float) -> str:
    """Kernels made at run time hide their callers, so a thread in one is asked again."""
    for _ in range(20):
        file.write_text("")
        ctypes.CDLL(None).tgkill(pid, thread, int(signal.SIGRTMAX))
        limit = min(end, time.monotonic() + 0.5)
        while not file.read_text().endswith("\n\n") and time.monotonic() < limit:
            time.sleep(0.002)
        stack = file.read_text()
        if not stack or "libc.so" in stack:
            break
    return stack or "  no answer\n"


def take_stacks(pids: list[int], file: Path) -> str:
    """Has each thread in turn add its stack to the file; see tests/gpu/stacks.cpp."""
    text, end = "", time.monotonic() + CLOSING_SECONDS / 2
    for pid in pids:
        with suppress(OSError):
            words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            text += f"== pid {pid}: {' '.join(words)}\n"
            threads: dict[str, list[str]] = {}
            for thread in sorted(Path(f"/proc/{pid}/task").iterdir()):
                stack = stack_of(pid, int(thread.name), file, end)
                threads.setdefault(stack, []).append(thread.name)
            text += "".join(f"threads {' '.join(ids)}:\n{stack}" for stack, ids in threads.items())
    return text


def logs_in(folder: Path) -> str:
    """The ends of what the programs of a case have written."""
    paths = [
        path for pattern in ("*.stdout", "*.stderr", "*.log") for path in folder.rglob(pattern)
    ]
    ends = {path: path.read_text(errors="replace")[-2000:] for path in sorted(paths)}
    return "".join(f"== {path.relative_to(folder)}\n{end}" for path, end in ends.items() if end)


class Runner:
    """Runs tasks within their limits and the whole run's, and reports each as it ends."""

    def __init__(self, report: Path, seconds: float) -> None:
        self._report = report.open("w")
        self._lock = threading.Lock()
        self._end = time.monotonic() + seconds - CLOSING_SECONDS

    def say(self, line: str, details: str = "") -> None:
        """Only the report gets the details."""
        with self._lock:
            print(line, flush=True)
            print(f"{line}\n{details}", end="", file=self._report, flush=True)

    def run(self, task: Task) -> str:
        start = time.monotonic()
        seconds = min(task.seconds, self._end - start)
        outcome, output = self._execute(task, seconds) if seconds > 0 else ("not reached", "")
        line = f"{outcome:12}{time.monotonic() - start:5.0f} s  {task.name}"
        indented = "".join(f"    {row}\n" for row in output.splitlines())
        if outcome != "passed":
            self.say(line, indented)
        else:
            self.say(f"{line}\n{indented}".rstrip() if task.shows_output else line)
        return outcome

    def _execute(self, task: Task, seconds: float) -> tuple[str, str]:
        with tempfile.TemporaryDirectory(prefix="kit-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            stacks, output = folder / "stacks", folder / "output"
            own = {"TMPDIR": name, "TROUPE_STACKS": str(stacks), "LD_PRELOAD": str(STACK_PRINTER)}
            with output.open("w") as file:
                process = subprocess.Popen(
                    task.command, cwd=KIT, env=os.environ | own, stdout=file, stderr=file
                )
            marker, details = f"TROUPE_STACKS={stacks}", ""
            try:
                outcome = "FAILED" if process.wait(seconds) else "passed"
            except subprocess.TimeoutExpired:
                outcome = "HUNG" if seconds == task.seconds else "not reached"
                details = take_stacks(processes_with(marker), stacks) if outcome == "HUNG" else ""
            finally:
                for _ in range(2):  # a supervisor may have replaced a worker meanwhile
                    for pid in processes_with(marker):
                        with suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)
            logs = "" if outcome == "passed" else logs_in(folder)
            return outcome, output.read_text(errors="replace") + logs + details


def output_of(*command: str) -> list[str]:
    done = subprocess.run(command, cwd=KIT, capture_output=True, text=True)
    if done.returncode != 0:
        refuse(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.splitlines()


def list_cases(device: str, seconds: float) -> list[Task]:
    ids = [row for row in output_of(*PYTEST, "--collect-only", "tests/gpu/cases.py") if "::" in row]
    commands: dict[str, tuple[str, ...]] = {one.split("::test_")[1]: (*PYTEST, one) for one in ids}
    listed = output_of(HARDWARE_TESTS, "--list-test-cases", "--order-by=file")
    names = [row for row in listed if not row.startswith(("[doctest]", "="))]
    for number, name in enumerate(names if device == "cuda" else [], 1):
        command = (HARDWARE_TESTS, "--order-by=file", f"--first={number}", f"--last={number}")
        commands[f"nccl: {name}"] = command
    return [
        Task(name, command, seconds * (3 if any(part in name for part in LONG_CASES) else 1))
        for name, command in commands.items()
    ]


def list_timings(device: str, seconds: float) -> list[Task]:
    def task(model: str, peer: str) -> Task:
        options = (f"--build={TROUPE}", f"--device={device}", f"--only={model}", f"--peers={peer}")
        command = (sys.executable, "-m", "bench.gpu.compare", "--rounds=1", *options)
        limit = seconds * (3 if peer == "eager" else 8)
        return Task(f"timing: {model}, {peer}", command, limit, shows_output=True)

    # A CPU would need a compiler for the others.
    return [task(model, peer) for model, peer in TIMINGS if device == "cuda" or peer == "eager"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses the GPU's code")
    add("--only", nargs="+", metavar="TEXT", help="what has one of these in its name")
    add("--report", type=Path, default=KIT / "report.txt", help="default: report.txt, beside this")
    add("--minutes", type=float, default=8, help="for the whole run (8)")
    add("--seconds", type=float, default=30, help="after which a case counts as hung (30)")
    add("--jobs", type=int, help="cases at a time (one for every 4 cores, up to 4)")
    given = parser.parse_args()
    if given.jobs is None:
        given.jobs = min(4, max(1, len(os.sched_getaffinity(0)) // 4))
    if not (given.minutes > 0 and given.seconds > 0 and given.jobs > 0):
        parser.error("--minutes, --seconds and --jobs must be above 0")
    return given


def main() -> None:
    given = parse_arguments()
    if {" ", ":"} & set(str(KIT)):
        refuse(f"{KIT} has a space or a colon, which LD_PRELOAD cannot take; move the kit")
    try:
        runner = Runner(given.report, 60 * given.minutes)
        link_libtorch()
    except OSError as error:
        refuse(str(error))
    os.environ.update(TROUPE_BUILD=str(TROUPE), TROUPE_DEVICE=given.device, HF_HUB_OFFLINE="1")
    os.environ.update(TROUPE_PATIENCE=str(6 * given.seconds), PYTHONUNBUFFERED="1")
    os.environ.setdefault("NCCL_DEBUG", "WARN")

    (version,) = output_of(str(TROUPE / "bin/cluster-node"), "--version")
    runner.say(f"{version}, commit {(KIT / 'commit').read_text().strip()}, on {given.device}")
    runner.say(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    packages = ("torch", "transformers", "pytest")
    runner.say(", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages))
    if given.device == "cuda":
        with suppress(OSError):
            runner.say(Path("/proc/driver/nvidia/version").read_text().splitlines()[0])
        gpus = Task("PyTorch's GPUs", (sys.executable, "-c", DESCRIBE_GPUS), 120, shows_output=True)
        if runner.run(gpus) != "passed":
            refuse(f"PyTorch can use no GPU here (see {given.report}); --device cpu needs none")

    cases, timings = (
        [task for task in tasks if any(text in task.name for text in given.only or [""])]
        for tasks in (
            list_cases(given.device, given.seconds),
            list_timings(given.device, given.seconds),
        )
    )
    if not cases and not timings:
        refuse(f"nothing has {' or '.join(given.only)} in its name")
    with ThreadPoolExecutor(given.jobs) as pool:
        tested = Counter(pool.map(runner.run, cases))
    timed = Counter(map(runner.run, timings))
    for kind, counts in (("cases", tested), ("timings", timed)):
        runner.say(f"{kind}: " + (", ".join(f"{n} {word}" for word, n in counts.items()) or "none"))
    print(f"The report is {given.report}")
    sys.exit(bool(tested.keys() - {"passed"} or timed.keys() - {"passed", "not reached"}))


if __name__ == "__main__":
    main()
