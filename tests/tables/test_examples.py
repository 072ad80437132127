"""The example jobs, on files in the form of UCI Adult."""

import random
from pathlib import Path

import pytest

from tests.end_to_end.harness import DONE, NODE, ROOT, Troupe


def write_people(path: Path, count: int, title: str = "", full_stop: str = "") -> None:
    """Income follows one categorical column and one dense one, and needs both."""
    draw = random.Random(count)
    lines = [title]
    for _ in range(count):
        age, job = draw.randrange(18, 70), draw.randrange(12)
        income = ">50K" if age + 30 * (job % 2) > 60 else "<=50K"
        work = draw.choice(["Private", "State-gov", "?"])
        cells = [age, work, 77516, "HS-grad", 9, "Divorced", f"Job-{job}", "Wife", "Other", "Male"]
        lines.append(", ".join(map(str, [*cells, 0, 0, 40, "Cuba", income])) + full_stop + "\n")
    path.write_text("".join(lines) + "\n")


@pytest.mark.parametrize(
    ("trainer", "mode"),
    [(name, None) for name in ("hogwild", "device_cache", "offload", "hetero_pipeline")]
    + [("parameter_server", mode) for mode in ("async", "half_async", "geo")],
)
def test_it_learns(troupe: Troupe, trainer: str, mode: str | None) -> None:
    write_people(troupe.folder / "adult.data", 12000)
    write_people(troupe.folder / "adult.test", 1000, "|1x3 Cross validator\n", ".")
    settings = ["output=run", "data.train=adult.data", "data.test=adult.test"]
    settings += [f"train.mode={mode}"] if mode else []
    job = ROOT / f"examples/adult/{trainer}.toml"
    troupe.start(NODE, "--job", job, *(f"--set={one}" for one in settings)).expect(DONE)
    assert troupe.run().events("eval")[-1]["auc"] > 0.97  # either column alone gives under 0.87
