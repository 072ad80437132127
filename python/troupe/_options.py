"""The options of a run that do not come from its script."""

import argparse
import functools
import json
import os
import shlex
from dataclasses import dataclass

_FOLDER_AT_IMPORT = os.getcwd()
_PASSED_ON = ("overwrite", "key", "listen", "scheduler", "check", "plan")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workers", type=int, metavar="N", help="default: one for each GPU, or else one")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="set one job key")
    add("--overwrite", action="store_true", help="destroy the run that is in the output folder")
    add("--key", metavar="FILE", help="the cluster's, from troupe keygen")
    add("--listen", metavar="HOST:PORT", help="where the scheduler does")
    add("--check", action="store_true", help="check the job, and train nothing")
    add("--plan", action="store_true", help="draw its stages, and train nothing")


def overrides_in(given: argparse.Namespace) -> list[str]:
    return ([] if given.workers is None else [f"cluster.workers={given.workers}"]) + list(given.set)


def node_arguments(given: argparse.Namespace) -> list[str]:
    """The same options, as cluster-node takes them."""
    values = {name: getattr(given, name, None) for name in _PASSED_ON}
    flags = [f"--{name}" if v is True else f"--{name}={v}" for name, v in values.items() if v]
    return flags + [f"--set={override}" for override in overrides_in(given)]


@dataclass(frozen=True)
class Options:
    given: argparse.Namespace
    text: str
    folder: str  # in which the script's command was given
    is_supervised: bool  # `troupe run` has started it, and it is to start the job's workers
    # Of a worker that Troupe has started. Empty where the run has no step left for it.
    member_arguments: list[str] | None


@functools.cache
def own_options() -> Options:
    """Takes them out of the environment, so that the script's children do not get them."""
    parser = argparse.ArgumentParser("TROUPE_OPTIONS", allow_abbrev=False)
    add_options(parser)
    parser.add_argument("--scheduler", metavar="HOST:PORT", help="where a launcher's ranks meet")
    text = os.environ.pop("TROUPE_OPTIONS", "")
    folder = os.environ.pop("TROUPE_RUN_IN", None)
    member = json.loads(os.environ.pop("TROUPE_MEMBER", "null"))
    given = parser.parse_args(shlex.split(text))
    return Options(given, text, folder or _FOLDER_AT_IMPORT, folder is not None, member)
