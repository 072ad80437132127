"""Mistakes, and the lines of the script that they are in."""

import inspect
from pathlib import Path

DONE, FAILED, BAD_INPUT, STOPPED = 0, 1, 2, 75


class InputError(ValueError):
    """A mistake in a script or its settings. The message names the line to change."""


def callers_line(outside: str = "troupe") -> str:
    """The place that called into this package or that one, as in "train.py:12"."""
    frame = inspect.currentframe()
    while frame and frame.f_globals["__name__"].partition(".")[0] in ("troupe", outside):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "the script"
