"""Every command explains itself."""

import re
from pathlib import Path

import pytest

from tests.end_to_end.harness import BAD_INPUT, BENCH, BUILD, CTL, DONE, ROOT, Troupe

VERSION = re.search(r"project\(troupe VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
FOLDERS = sorted(path.parent.name for path in ROOT.glob("apps/*/main.cpp"))
COMMANDS = [BUILD / f"bin/cluster-{folder}" for folder in FOLDERS] + [ROOT / "dev"]

each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)


@each_command
def test_help_has_examples(troupe: Troupe, command: Path) -> None:
    process = troupe.start(command, "--help").expect(DONE)
    assert process.stdout.startswith("Usage:") and process.stderr == ""
    assert re.search(rf"^Examples:\n  (\./)?{command.name} ", process.stdout, re.MULTILINE)


@each_command
def test_version(troupe: Troupe, command: Path) -> None:
    process = troupe.start(command, "--version").expect(DONE)
    assert process.output == f"{command.name} (Troupe) {VERSION}\n"


@each_command
def test_an_unknown_option_leads_to_the_help(troupe: Troupe, command: Path) -> None:
    assert re.search("--help|Usage", troupe.start(command, "--no-such").expect(BAD_INPUT).stderr)


@pytest.mark.parametrize(
    ("command", "subcommand"), [(CTL, "scale"), (BENCH, "verify"), (ROOT / "dev", "package")]
)
def test_a_subcommand_has_help_too(troupe: Troupe, command: Path, subcommand: str) -> None:
    assert "Examples:" in troupe.start(command, subcommand, "--help").expect(DONE).stdout
