"""Reads what the options for watching leave in a run's folder."""

import json
import re
from collections import defaultdict

import torch

from tests.end_to_end.harness import Record, Run, Tensors


def numbers(text: str, separator: str = ",") -> torch.Tensor:
    return torch.tensor([float(word) for word in text.split(separator)])


def dumped_lines(run: Run) -> list[str]:
    parts = sorted((run.folder / "dumps").iterdir())
    return [line for part in parts for line in part.read_text().splitlines()]


def dumped_fields(run: Run) -> list[tuple[str, Tensors]]:
    """Each instance's id and fields, in the order of the files."""
    instances = []
    for line in dumped_lines(run):
        if line.startswith("("):
            continue
        identity, *columns = line.split("\t")
        fields = {}
        for name, count, values in (column.split(":") for column in columns):
            fields[name] = numbers(values)
            assert len(fields[name]) == int(count)
        instances.append((identity, fields))
    return instances


def dumped_parameters(run: Run) -> dict[tuple[int, int, str], torch.Tensor]:
    """By rank, step and name."""
    found = (re.fullmatch(r"\((\d+),(\d+),(\S+)\)(.*)", line) for line in dumped_lines(run))
    return {(int(one[1]), int(one[2]), one[3]): numbers(one[4]) for one in found if one}


def predictions(run: Run) -> tuple[list[str], torch.Tensor]:
    heading, *lines = (run.folder / "predictions.tsv").read_text().splitlines()
    assert heading == "id\toutput"
    rows = [line.split("\t") for line in lines]
    return [row[0] for row in rows], torch.stack([numbers(row[1]) for row in rows])


def fetched(run: Run) -> dict[tuple[int, str], list[float]]:
    """By step and label, of which no pair comes twice."""
    records = run.events("fetch")
    values = {(record["step"], record["label"]): record["values"] for record in records}
    assert len(values) == len(records)
    return values


def tracks(run: Run) -> dict[tuple[str, str], list[Record]]:
    """The trace's spans, by process and track. Those of a track do not overlap."""
    events = json.loads((run.folder / "trace.json").read_text())["traceEvents"]
    names = {(one["pid"], one["tid"]): one["args"]["name"] for one in events if one["ph"] == "M"}
    spans = defaultdict(list)
    for span in sorted((one for one in events if one["ph"] == "X"), key=lambda one: one["ts"]):
        spans[names[span["pid"], span["pid"]], names[span["pid"], span["tid"]]].append(span)
    for track in spans.values():
        ends = [span["ts"] + span["dur"] for span in track]
        assert all(0 <= span["ts"] <= end for span, end in zip(track, ends, strict=True))
        assert all(end <= span["ts"] for end, span in zip(ends, track[1:], strict=False))
    return dict(spans)
