"""The package works wherever it is unpacked, and the example of a loop builds against it."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.end_to_end.cases import mlp_case
from tests.end_to_end.harness import BUILD, DONE, ROOT, STOPPED, Troupe


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def configure(prefix: Path, example: str, folder: Path) -> list[object]:
    source = prefix / "share/troupe/examples" / example
    return ["cmake", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    archive = output_of(ROOT / "tools/package.sh", BUILD).strip()
    folder = tmp_path_factory.mktemp("package") / "some where"
    folder.mkdir()
    output_of("tar", "--extract", "--file", archive, "--strip-components=1", "--directory", folder)
    return folder


def test_nothing_in_it_leads_to_the_checkout(prefix: Path) -> None:
    programs = list(prefix.glob("bin/*"))
    assert len(programs) == len(list(ROOT.glob("apps/*/main.cpp")))
    texts = [path.read_text() for path in prefix.glob("lib/cmake/troupe/*")]
    texts += [str(path.resolve()) for path in prefix.rglob("*")]
    texts += [output_of("objdump", "-p", path) for path in [*programs, *prefix.glob("lib/*.so")]]
    assert not [text for text in texts if f"{ROOT}/" in text or f"{BUILD}/" in text]


@pytest.mark.parametrize("file", ["bin/cluster-node", "lib/libtroupe.so"])
def test_it_brings_its_libraries(prefix: Path, file: str) -> None:
    found = dict(re.findall(r"(\w+)\S* => (.*) \(", output_of("ldd", prefix / file)))
    for library in ["libcaf_core", "libboost_program_options", "libtorch_cpu"]:
        assert found[library].startswith(str(prefix))
    for part_of_glibc in found.keys() & {"libc", "libm", "libdl", "libutil", "libpthread"}:
        assert not found[part_of_glibc].startswith(str(prefix))


def test_it_trains(troupe: Troupe, prefix: Path) -> None:
    job = mlp_case(troupe).job({"cluster.workers": 2})
    installed = troupe.train(job, name="installed", node=prefix / "bin/cluster-node")
    assert installed.model_hash() == troupe.train(job).model_hash()


def test_cmake_says_how_to_mend_the_link_to_libtorch(troupe: Troupe, prefix: Path) -> None:
    copy = troupe.folder / "copy"
    output_of("cp", "--archive", "--link", prefix, copy)
    link = copy / "lib/troupe/libtorch"
    libtorch = link.resolve()
    link.unlink()
    refusal = troupe.start(*configure(copy, "plugin", troupe.folder / "build")).expect(1)
    assert "ln -sfn FOLDER" in refusal.stderr

    link.symlink_to(libtorch)
    output_of(*configure(copy, "plugin", troupe.folder / "build"))


def test_the_example_learns_through_a_death_and_a_stop(troupe: Troupe, prefix: Path) -> None:
    output_of(*configure(prefix, "own_loop", troupe.folder / "build"))
    output_of("cmake", "--build", troupe.folder / "build")
    job = prefix / "share/troupe/examples/own_loop/job.toml"
    command = [troupe.folder / "build/own-loop", "--job", job, "--set", "output=run"]

    process, run = troupe.start(*command, "--set", "train.steps=1000000"), troupe.run()
    process.wait_for(lambda: run.last_step() >= 5, "some steps")
    os.kill(run.pids()[0], signal.SIGKILL)
    recovered = process.wait_for(lambda: run.events("recovered"), "its recovery")[0]
    assert recovered["from"] == "memory"
    process.wait_for(lambda: run.last_step() > recovered["step"], "another step")
    os.kill(process.pid, signal.SIGINT)
    process.expect(STOPPED)

    steps = max(60, run.last_step() + 10)
    troupe.start(*command, "--set", f"train.steps={steps}").expect(DONE)
    assert run.column("step", "step") == list(range(1, steps + 1))
    lengths = [figures["length"] for figures in run.column("step", "losses")]
    assert lengths[0] < 40 and max(lengths) > 100


def test_a_project_that_fetches_troupe_configures(tmp_path: Path) -> None:
    output_of(ROOT / "tests/loop/as_a_user.sh", "configure", tmp_path / "user")
    targets = output_of("ninja", "-C", tmp_path / "user/build", "-t", "targets", "all")
    assert re.search("^own-loop:", targets, re.MULTILINE)
    assert not re.search("^test-", targets, re.MULTILINE)
