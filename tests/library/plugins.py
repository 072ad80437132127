"""What this folder builds, and the jobs for it."""

import tomllib
from typing import Any

from tests.end_to_end.harness import BUILD, ROOT, Job

OWN_PROGRAM = BUILD / "test-bin/example-own-model"
EXAMPLE_PLUGIN = BUILD / "test-bin/libexample-plugin.so"
ODD_PLUGIN = BUILD / "test-bin/libtest-plugin.so"
ONE_THREAD: Job = {"cluster.device": "cpu", "cluster.threads": 1}


def example_job(name: str) -> Job:
    """An example's job file, without its output folder."""
    tables = tomllib.loads((ROOT / "examples" / name / "job.toml").read_text())
    del tables["output"]
    job = {f"{table}.{key}": tables[table][key] for table in tables for key in tables[table]}
    return job | ONE_THREAD | ({"model.plugin": EXAMPLE_PLUGIN} if "model.plugin" in job else {})


def faulty_job(fault: Any = "none") -> Job:
    """On two workers, worker 1 gets the bad sample in step 3."""
    return ONE_THREAD | {
        "model.plugin": ODD_PLUGIN,
        "model.kind": "faulty",
        "model.options": {"fault": fault},
        "data.kind": "faulty",
        "data.shuffle": False,
        "train.loss": "faulty",
        "train.hooks": ["diary"],
        "train.batch": 8,
        "train.steps": 5,
        "cluster.workers": 2,
    }
