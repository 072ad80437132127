"""The GPU kit runs on CPUs with no network, checkout or data set, and with PyTorch elsewhere."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.end_to_end.harness import BUILD, ROOT

# Makes the packages those of the new environment, hides the folders before "--", and runs the rest.
BARE_MACHINE = """
set -e
ip link set lo up
mount --bind "$1" "$2"
shift 2
until [ "$1" = -- ]; do mount -t tmpfs hidden "$1"; shift; done
shift
exec "$@"
"""
UNSHARE = ("unshare", "--map-root-user", "--mount", "--net")


@pytest.fixture(scope="module")
def run_kit(tmp_path_factory: pytest.TempPathFactory):
    if subprocess.run([*UNSHARE, "true"]).returncode != 0:
        pytest.skip("NOT TESTED: this user may not make namespaces")
    folder = tmp_path_factory.mktemp("kit")
    archive = subprocess.check_output([ROOT / "tools/gpu_kit.sh", BUILD], text=True).strip()
    subprocess.run(["tar", "--extract", "--file", archive, "--directory", folder], check=True)
    venv.create(folder / "python", symlinks=True)
    (packages,) = folder.glob("python/lib/*/site-packages")
    hidden = [ROOT, Path(sys.prefix).resolve(), "/usr/share/datasets/fashion-mnist"]
    own_packages = Path(sysconfig.get_path("purelib")).resolve()
    command = [*UNSHARE, "sh", "-c", BARE_MACHINE, "sh", own_packages, packages, *hidden, "--"]

    def run(*arguments: str) -> tuple[int, str]:
        done = subprocess.run(
            [*command, folder / "gpu-kit/run", "--device=cpu", *arguments],
            env={"PATH": f"{folder}/python/bin:{os.defpath}:/usr/sbin:/sbin"},
            cwd=folder,
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stderr + (folder / "gpu-kit/report.txt").read_text()

    run.folder = folder / "gpu-kit"
    return run


def test_every_case_and_timing_passes(run_kit) -> None:
    status, report = run_kit("--seconds=300", "--minutes=28")
    assert status == 0, report
    assert re.search(r"^passed .* the_demo_reaches_88_percent", report, re.MULTILINE)
    assert report.count("times the speed of eager PyTorch") == 3
    assert "torch 2." in report


HANGS = """
def test_hangs(troupe):
    mlp_case(troupe).run(ONE | {"train.steps": 10**9})

def test_hangs_not():
    assert DEVICE == "cpu"
"""


def test_a_case_that_hangs_leaves_stacks_and_the_rest_go_on(run_kit) -> None:
    with (run_kit.folder / "tests/gpu/cases.py").open("a") as file:
        file.write(HANGS)
    # The limit is what is tested. On a busy machine it may come before the job has started.
    for seconds in (10, 30, 90, 270):
        status, report = run_kit("--only=hangs", f"--seconds={seconds}", "--minutes=20")
        if "1 passed" in report and "troupe::actors::" in report:
            break
    assert status == 1
    assert "cases: 1 HUNG, 1 passed" in report, report
    assert "--role=worker" in report and "troupe::actors::" in report, report
    assert "in test_hangs" in report, report
