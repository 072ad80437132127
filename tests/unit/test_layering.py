"""The rules for what may include what, checked on the sources themselves."""

import graphlib
import re
from pathlib import Path

import pytest

from tools.tidy import ROOT, direct_includes, files_reached

RUNTIME = ROOT / "runtime"
LAYERS = ["include", "messages", "runtime", "actors", "apps"]
SYSTEM_INCLUDE = re.compile(r"^\s*#\s*include\s+<([^>]+)>", re.MULTILINE)
LIBTORCH = ("ATen/", "c10/", "torch/")


def sources(*folders):
    found = [list((ROOT / folder).rglob("*.?pp")) for folder in folders]
    assert all(found)
    return [path for paths in found for path in paths]


def libraries_reached(source):
    return {
        name for path in files_reached(source) for name in SYSTEM_INCLUDE.findall(path.read_text())
    }


def uses(source, prefixes):
    return any(name.startswith(prefixes) for name in libraries_reached(source))


def layer_of(path: Path):
    return LAYERS.index(path.relative_to(ROOT).parts[0])


def test_no_file_includes_both_caf_and_libtorch():
    everything = sources(*LAYERS, "tests")
    with_caf = {source for source in everything if uses(source, "caf/")}
    with_libtorch = {source for source in everything if uses(source, LIBTORCH)}
    assert with_caf and with_libtorch
    assert not with_caf & with_libtorch


def test_includes_point_one_way():
    for source in sources(*LAYERS):
        assert all(layer_of(path) <= layer_of(source) for path in files_reached(source)), source


@pytest.mark.parametrize("depth", [2, 3])
def test_no_folders_include_each_other(depth):
    def folder_of(path):
        return path.parent.relative_to(ROOT).parts[:depth]

    uses = {}
    for source in sources(*LAYERS):
        used = {folder_of(header) for header in direct_includes(source)}
        uses.setdefault(folder_of(source), set()).update(used - {folder_of(source)})
    graphlib.TopologicalSorter(uses).prepare()  # raises, and names the cycle


def test_caf_stays_out_of_the_runtime():
    assert not [source for source in sources("messages", "runtime") if uses(source, "caf/")]


def test_decisions_need_only_the_standard_library():
    deciders = list((RUNTIME / "scheduler").glob("*.?pp"))
    deciders += [
        RUNTIME / "worker" / name for name in ("synchronous_trainer.cpp", "stage_planner.hpp")
    ]
    for source in sources("messages", "runtime/plan") + deciders:
        assert not [name for name in libraries_reached(source) if "." in name], source


def test_tables_and_record_parsers_need_no_libtorch():
    for source in sources("runtime/tables", "runtime/data/records", "runtime/job"):
        assert not uses(source, LIBTORCH), source


def test_public_headers_need_only_libtorch_and_each_other():
    for source in sources("include"):
        assert '#include "' not in source.read_text(), source
        libraries = {name for name in libraries_reached(source) if "." in name}
        assert all(name.startswith((*LIBTORCH, "troupe/")) for name in libraries), source


def test_examples_use_only_the_public_headers():
    for source in sources("examples"):
        reached = files_reached(source) - {source}
        assert all(path.is_relative_to(ROOT / "include") for path in reached), source
