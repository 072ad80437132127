"""The tutorial's commands work as they are written, in a folder that looks like a built clone."""

import re
import shutil

from tests.end_to_end import harness
from tests.end_to_end.harness import BUILD, DONE, ROOT, Troupe


def test_the_tutorial(troupe: Troupe, monkeypatch) -> None:
    shutil.copytree(ROOT / "examples", troupe.folder / "examples")
    (troupe.folder / "build").symlink_to(BUILD)
    (troupe.folder / ".venv").symlink_to((ROOT / ".venv").resolve())
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    commands = re.sub(r"^\./dev .*$", "", "".join(blocks), flags=re.MULTILINE)

    monkeypatch.setattr(harness, "PATIENCE_SECONDS", 4 * harness.PATIENCE_SECONDS)
    output = troupe.start("bash", "-e", "-c", commands).expect(DONE).stdout
    rough, calm = re.findall(r"^([0-9a-f]{64})  runs/", output, re.MULTILINE)
    assert rough == calm
    assert '"from":"memory"' in output
    assert "All keys matched successfully" in output
