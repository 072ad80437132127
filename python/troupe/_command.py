"""The command `troupe`, and the programs that it stands for."""

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import NoReturn

from troupe._install import program, program_environment
from troupe._options import add_options, node_arguments

_USAGE = """Usage:
  troupe run [--workers N] [--set KEY=VALUE]... [--overwrite] SCRIPT [ARGUMENT]...
      Trains with a Python script or a job file. See troupe run --help.
  troupe check|plan SCRIPT [ARGUMENT]...
      Checks it, or draws its stages, and trains nothing.
  troupe status|checkpoint|scale|stop|export|predict|keygen ...
      As cluster-ctl does. See troupe status --help.

Example:
  troupe run --workers 4 --set checkpoint.every=500 train.py --your --flags

Exit status: 0 done, 1 the job failed, 2 bad input, 75 stopped early."""


def _become(name: str, arguments: list[str]) -> NoReturn:
    os.execve(program(name), [program(name), *arguments], program_environment())


def run_program() -> NoReturn:
    """Is cluster-node, or whichever program it was started as."""
    _become(Path(sys.argv[0]).name, sys.argv[1:])


def _run(words: list[str]) -> NoReturn:
    parser = argparse.ArgumentParser("troupe run", allow_abbrev=False)
    add_options(parser)
    parser.add_argument("-m", action="store_true", help="SCRIPT is a module, as in python -m")
    parser.add_argument("script", metavar="SCRIPT", help="a Python script, or a job file")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")
    given = parser.parse_args(words)
    if not given.m and not os.path.exists(given.script):
        parser.error(f"there is no file {given.script!r}")
    if given.script.endswith(".toml"):
        late = argparse.ArgumentParser("troupe run JOB", allow_abbrev=False)
        add_options(late)
        late.parse_args(given.arguments, given)
        _become("cluster-node", [f"--job={given.script}", *node_arguments(given)])
    # The script runs up to its loop, describes its job, and then becomes cluster-node.
    earlier = os.environ.get("TROUPE_OPTIONS", "")
    own = {"TROUPE_OPTIONS": f"{earlier} {shlex.join(node_arguments(given))}"}
    own["TROUPE_RUN_IN"] = os.getcwd()
    command = [sys.executable, *["-m"] * given.m, given.script, *given.arguments]
    os.execve(sys.executable, command, os.environ | own)


def main() -> None:
    verb, *words = sys.argv[1:] or ["--help"]
    if verb in ("-h", "--help", "help"):
        print(_USAGE)
    elif verb in ("run", "check", "plan"):
        _run(words if verb == "run" else [f"--{verb}", *words])
    else:
        _become("cluster-ctl", [verb, *words])
