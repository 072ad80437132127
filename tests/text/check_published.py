"""Checks Troupe against `transformers` on the published GPT-2, which it downloads (550 MB).

.venv/bin/python -m tests.text.check_published TEXT_FILE
"""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.end_to_end.harness import DONE, Job, Run, Troupe
from tests.text.language import samples_of, troupes_tokens

MODEL = "openai-community/gpt2"
FILES = ["config.json", "model.safetensors", "vocab.json", "merges.txt", "tokenizer.json"]
CONTEXT = 128
SETTINGS: Job = {
    "model.kind": "gpt2",
    "model.context": CONTEXT,
    "data.kind": "text",
    "train.batch": 2,
    "train.micro_batch": 1,
    "train.clip_norm": 1.0,
    "optimizer.kind": "adamw",
    "optimizer.lr": 5e-5,
    "cluster.device": "cpu",
    "cluster.threads": 1,
    "cluster.balance": "parameters",
    "sample.length": 20,
}
TWO_STAGES: Job = {"cluster.stages": 2, "cluster.workers": 2}


def loss_in_transformers(folder: Path, tokens: list[int]) -> float:
    model, loading = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values()), loading
    samples, total = samples_of(tokens, CONTEXT), 0.0
    with torch.no_grad():
        for row, targets in zip(samples["input"], samples["target"], strict=True):
            logits = model(row[None]).logits[0]
            total += functional.cross_entropy(logits, targets, reduction="sum").item()
    return total / (len(tokens) - 1)


def train_and_watch(troupe: Troupe, job: Job, name: str) -> tuple[Run, list[float]]:
    """Also gives each stage's peak resident memory in MiB, as the kernel last reported it."""
    process, run = troupe.launch(job, name=name), troupe.run(name)
    peaks: dict[int, float] = {}
    while not process.has_ended():
        with suppress(OSError):
            for worker in run.members("worker"):
                status = Path(f"/proc/{worker['pid']}/status").read_text()
                if peak := re.search(r"VmHWM:\s*(\d+) kB", status):
                    peaks[worker["stage"]] = int(peak[1]) / 1024
        time.sleep(0.05)
    process.expect(DONE)
    return run, [peaks[stage] for stage in range(job.get("cluster.stages", 1))]


def checks(troupe: Troupe, text: Path, steps: int, share: float) -> Iterator[tuple[bool, str]]:
    folder = Path(snapshot_download(MODEL, allow_patterns=FILES))
    tokens = AutoTokenizer.from_pretrained(folder).encode(text.read_text(), verbose=False)
    yield troupes_tokens(folder, text) == tokens, f"the same {len(tokens)} token ids"

    held_out = tokens[int(len(tokens) * (1 - share)) :]
    job = SETTINGS | {"model.path": folder, "data.train": text, "data.validation": share}

    def agreement(run: Run, model: Path, what: str) -> tuple[bool, str]:
        ours, theirs = run.column("eval", "loss")[-1], loss_in_transformers(model, held_out)
        return abs(ours - theirs) < 1e-3, f"{what}: {ours:.6f}; transformers: {theirs:.6f}"

    standstill = {"train.steps": 1, "optimizer.lr": 0, "sample.length": 0}
    published, _ = train_and_watch(troupe, job | TWO_STAGES | standstill, "published")
    yield agreement(published, folder, f"loss on {len(held_out)} tokens")

    tuned, peaks = train_and_watch(troupe, job | TWO_STAGES | {"train.steps": steps}, "tuned")
    yield agreement(tuned, tuned.folder, f"loss after {steps} steps")
    change = tuned.column("eval", "loss")[-1] - published.column("eval", "loss")[-1]
    yield change < 0, f"fine-tuning moved it by {change:.3f}; {tuned.column('sample', 'text')}"

    _, (whole,) = train_and_watch(troupe, job | standstill | {"train.steps": 2}, "whole")
    for stage, peak in enumerate(peaks):
        report = f"stage {stage} peaks at {peak:.0f} MiB, {peak / whole:.0%} of {whole:.0f} MiB"
        yield peak < 0.85 * whole, report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=5, help="of fine-tuning")
    parser.add_argument("--validation", type=float, default=0.004, help="the share held out")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    all_passed = True
    with tempfile.TemporaryDirectory() as folder, closing(Troupe(Path(folder))) as troupe:
        text = arguments.text.resolve()
        for passed, report in checks(troupe, text, arguments.steps, arguments.validation):
            print("ok    " if passed else "FAILED", report, flush=True)
            all_passed &= passed
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
