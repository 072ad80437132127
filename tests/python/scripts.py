"""Runs Python scripts on the package of the build folder."""

import os
import signal
import sys
import textwrap
from pathlib import Path

import torch
from safetensors.torch import load_file

from tests.end_to_end.harness import BUILD, DONE

CASES = Path(__file__).with_name("cases.py")
HEAD = """\
import os, sys, torch, troupe
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset
torch.manual_seed(0)
data = TensorDataset(torch.randn(40, 4), torch.randint(3, (40,)))
model = nn.Linear(4, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
"""


def environment(**variables):
    paths = filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": ":".join(paths), "OMP_NUM_THREADS": "1", **variables}


def python(troupe, *arguments, **variables):
    return troupe.start(sys.executable, *arguments, env=environment(**variables))


def launch(troupe, workers, script, *arguments, name="run", settings=None, **variables):
    """Through `troupe run`, or with no `workers` as a plain script."""
    keys = {"output": name, "cluster.threads": 1, "cluster.device": "cpu"} | (settings or {})
    options = [f"--set={key}={str(value).lower()}" for key, value in keys.items()]
    if workers is None:
        return python(troupe, script, *arguments, TROUPE_OPTIONS=" ".join(options), **variables)
    command = ["-m", "troupe", "run", f"--workers={workers}", *options]
    return python(troupe, *command, script, *arguments, **variables)


def train(troupe, workers, script, *arguments, name="run", settings=None):
    launch(troupe, workers, script, *arguments, name=name, settings=settings).expect(DONE)
    return troupe.run(name)


def write(troupe, body):
    """A script whose own lines begin with number 9."""
    path = troupe.folder / "train.py"
    path.write_text(HEAD + textwrap.dedent(body).lstrip("\n"))
    return path.name


def assert_like_one_process(troupe, workers, case, settings=None):
    device = (settings or {}).get("cluster.device", "cpu")
    alone = python(troupe, CASES, case, "--alone", device)
    run = train(troupe, workers, CASES, case, settings=settings)
    alone.expect(DONE)
    expected = load_file(troupe.folder / "alone.safetensors")
    torch.testing.assert_close(run.weights(), expected, atol=1e-5, rtol=0)
    tails = sorted(troupe.folder.glob("after-loop-*"))
    assert len(tails) == (workers or 1)
    for tail in tails:
        torch.testing.assert_close(load_file(tail), run.weights(), atol=0, rtol=0)
    return run


def kill(pid):
    os.kill(pid, signal.SIGKILL)
