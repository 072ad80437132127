"""This process's part in a job: it starts the job, or is one of its workers, or both."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from troupe._description import Description
from troupe._errors import BAD_INPUT, DONE, FAILED, STOPPED, InputError
from troupe._install import program, program_environment
from troupe._native import checked, ops
from troupe._options import node_arguments, own_options


class Process:
    def __init__(self) -> None:
        self._options = options = own_options()
        self._member = options.member_arguments
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._scratch: Path | None = None
        self._is_closed = threading.Event()
        self.is_in_loop = True
        is_launched = self._member is None and not options.is_supervised
        launch = _read_launch(options.given.scheduler or "") if is_launched else []
        self._has_launcher = bool(launch)
        place: list[int] = launch or [0, 1, 0, -1]
        self.rank, self.workers, self._local_index, self._gpu = place
        for word in self._member or ():
            if word.startswith("--local-index="):
                self.rank = self._local_index = int(word.partition("=")[2])

    @property
    def is_started_by_troupe(self) -> bool:
        return self._member is not None

    @property
    def is_supervised(self) -> bool:
        return self._options.is_supervised

    @property
    def starts_job(self) -> bool:
        return self._member is None and self.rank == 0

    @property
    def only_checks(self) -> bool:
        return bool(self._options.given.check or self._options.given.plan)

    @property
    def becomes_worker(self) -> bool:
        return not (self._options.is_supervised or self.only_checks or self._member == [])

    @property
    def is_plain_script(self) -> bool:
        return not (self._options.is_supervised or self.is_started_by_troupe or self._has_launcher)

    def choose_device(self, job: dict[str, Any], place: str) -> torch.device:
        """A script needs its device before it joins, so the scheduler does not choose it."""
        name = job["device"][self._local_index % len(job["device"])]
        if name == "cpu" or (name == "auto" and not job["may_use_gpus"]):
            return torch.device("cpu")
        if not torch.cuda.is_available():
            if name != "auto":
                raise InputError(f"{place}: cluster.device is {name}, but PyTorch sees no GPU")
            return torch.device("cpu")
        own = self._gpu if self._gpu >= 0 else self._local_index % torch.cuda.device_count()
        device = torch.device(name if ":" in name else f"cuda:{own}")
        torch.cuda.set_device(device)
        return device

    def make_start_folder(self, output: Path) -> Path | None:
        """For the checkpoint of step 0, if the run needs one."""
        if self.only_checks:
            return None
        if not self._options.given.overwrite and any(output.glob("checkpoints/step-*")):
            return None
        try:
            # There, so that the scheduler can take the files without copying them.
            output.mkdir(parents=True, exist_ok=True)
            self._scratch = Path(tempfile.mkdtemp(prefix=".start-", dir=output))
        except OSError as error:
            raise InputError(f"output: {output} cannot be made: {error.strerror}") from None
        return self._scratch / "checkpoint"

    def join(self, description: Description, job: dict[str, Any]) -> bool:
        """False if the run has no step left. The process ends here unless it `becomes_worker`."""
        if self._member is not None:
            if self._member:
                ops.catch_signals(0)
                ops.join(self._member, "")
            return bool(self._member)
        arguments = [f"--job={self._write(description, job)}", "--job-is-script"]
        arguments += node_arguments(self._options.given)
        if self._has_launcher:
            arguments.append("--role=auto")
            if not self._options.given.key:
                arguments.append(f"--key={_launchers_key(Path(job['output']))}")
        if not self.starts_job:
            ops.catch_signals(0)
            ops.join(arguments, "")
            return True
        sys.stdout.flush()
        sys.stderr.flush()
        command = [program("cluster-node"), *arguments]
        if self.only_checks:
            status = subprocess.call(command, env=program_environment())
            self.clean_up()
            raise SystemExit(status)
        if self._options.is_supervised:
            os.execve(command[0], command, program_environment())
        return self._start_supervisor(command)

    def _write(self, description: Description, job: dict[str, Any]) -> Path:
        self._scratch = self._scratch or Path(tempfile.mkdtemp(prefix="troupe-"))
        description.fields["scratch"] = str(self._scratch)
        if self._options.is_supervised or not (job["is_alone"] or self._has_launcher):
            if not description.has_file:
                raise InputError("several workers need a script in a file, which each can run")
            description.fields["command"] = {
                "words": [sys.executable, *sys.orig_argv[1:]],
                "folder": self._options.folder,
                "variables": [f"TROUPE_OPTIONS={self._options.text}"],
            }
        file = self._scratch / "script.json"
        file.write_text(description.to_json())
        return file

    def _start_supervisor(self, command: list[str]) -> bool:
        reading, writing = os.pipe()
        self._supervisor = subprocess.Popen(
            [*command, f"--parent-is-worker={writing}"],
            pass_fds=[writing],
            stdin=subprocess.DEVNULL,
            env=program_environment(),
        )
        os.close(writing)
        ops.catch_signals(self._supervisor.pid)
        with open(reading, encoding="utf-8") as pipe:
            line = pipe.readline()
        if line:
            told = json.loads(line)
            ops.join(told["arguments"], told["log"])
            threading.Thread(target=self._follow_supervisor, daemon=True).start()
        return bool(line)

    def _follow_supervisor(self) -> None:
        """If that is killed, or ends at a second Ctrl-C, the worker would wait in vain."""
        status = self._supervisors_status()
        while not self._is_closed.wait(3):
            if self.is_in_loop:
                sys.stdout.flush()
                os._exit(status)

    def _supervisors_status(self) -> int:
        status = self._supervisor.wait() if self._supervisor else DONE
        return status if status >= 0 else FAILED

    def close(self) -> int:
        """Once the worker has ended. Gives the job's exit status."""
        self._is_closed.set()
        status: int = ops.status()
        if self._supervisor:
            if status in (FAILED, BAD_INPUT):
                with suppress(subprocess.TimeoutExpired):
                    self._supervisor.wait(10)
                self._supervisor.terminate()
            own_status, status = status, self._supervisors_status()
            status = own_status if own_status in (FAILED, BAD_INPUT) else status
        ops.close()
        self.clean_up()
        return status

    def leave_unless_needed(self) -> None:
        """For a worker that lacks the final weights. One process must go on with the script."""
        if self._member:
            raise SystemExit(STOPPED)  # which tells its supervisor that it has not
        if not self.starts_job and self._member is None:
            raise SystemExit(DONE)

    def clean_up(self) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


def _read_launch(scheduler: str) -> list[int]:
    try:
        return list(checked(ops.read_launch, scheduler))
    except InputError as error:
        option = "--scheduler HOST:PORT"
        raise InputError(str(error).replace(option, f"TROUPE_OPTIONS='{option}'")) from None


def _launchers_key(output: Path) -> Path:
    """Whichever rank comes first makes it."""
    key = output / "launcher.key"
    if not key.exists():
        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".key-", dir=output) as folder:
            own = Path(folder) / "key"
            subprocess.run([program("cluster-ctl"), "keygen", own], capture_output=True, check=True)
            with suppress(FileExistsError):
                key.hardlink_to(own)
    return key
