"""A small GPT-2 from `transformers`, a text, and the samples that the text should become."""

import random
import subprocess
from pathlib import Path
from typing import Any

import torch
from tokenizers import ByteLevelBPETokenizer
from torch import nn
from torch.nn import functional
from transformers import GPT2Config, GPT2LMHeadModel

from tests.end_to_end import reference
from tests.end_to_end.harness import BUILD, Job, Run, Tensors, Troupe

CONTEXT = 8
WORDS = ["the", "king's", "naïve", "fool", "sings", "日本", "42", "and,", "dies.\n", "😀"]
TEXT = " ".join(random.Random(0).choices(WORDS, k=130))
ALPHABET = sorted(set(TEXT))

SETTINGS: Job = {
    "model.kind": "gpt2",
    "model.context": CONTEXT,
    "data.kind": "text",
    "data.shuffle": False,
    "train.steps": 10,
    "train.batch": 10,
    "train.micro_batch": 2,
    "train.clip_norm": 0.8,
    "optimizer.kind": "sgd",
    "optimizer.lr": 0.1,
    "cluster.device": "cpu",
    "cluster.threads": 1,
}
SIZES: Job = {"model.layers": 2, "model.heads": 2, "model.width": 16}


def samples_of(tokens: list[int], context: int = CONTEXT) -> Tensors:
    ids = torch.tensor(tokens)
    padding = (0, -(len(tokens) - 1) % context)
    return {
        "input": functional.pad(ids[:-1], padding).view(-1, context),
        "target": functional.pad(ids[1:], padding, value=-100).view(-1, context),
    }


def save_bpe(folder: Path, text: str, size: int) -> None:
    """Learns a BPE, and writes its vocab.json and merges.txt."""
    folder.mkdir(exist_ok=True)
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator([text], size, show_progress=False, special_tokens=["<|endoftext|>"])
    bpe.save_model(str(folder))


def troupes_tokens(folder: Path, file: Path) -> list[int]:
    command = [BUILD / "test-bin/print-tokens", folder, file]
    return list(map(int, subprocess.check_output(command, timeout=600).split()))


class Logits(nn.Module):  # type: ignore[misc]
    """The model as a plain module, whose `state_dict` has the tied table once."""

    def __init__(self, model: GPT2LMHeadModel) -> None:
        super().__init__()
        self.transformer = model.transformer
        self._whole = [model]  # in a list, so that it is not a child

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self._whole[0](tokens, use_cache=False).logits


class Language:
    """A model folder and a text in a test's folder."""

    def __init__(self, troupe: Troupe, **options: Any) -> None:
        self.troupe = troupe
        self.folder = troupe.folder / "pretrained"
        self.text = troupe.folder / "text.txt"
        self.text.write_text(TEXT)
        self.tokens = [ALPHABET.index(character) for character in TEXT]

        sizes = {"vocab_size": len(ALPHABET), "n_positions": 12, "n_embd": 16, "n_head": 2}
        unused = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
        unused_tokens = {"bos_token_id": None, "eos_token_id": None}
        config = GPT2Config(**sizes | unused | unused_tokens | {"n_layer": 2} | options)
        self.model = GPT2LMHeadModel(config)
        # GPT-2's own start is so near to linear that a wrong attention would barely show.
        for parameter in self.model.parameters():
            parameter.data += 0.15 * torch.randn_like(parameter)
        self.model.save_pretrained(self.folder)

    def job(self, changes: Job | None = None) -> Job:
        return SETTINGS | {"model.path": self.folder, "data.train": self.text} | (changes or {})

    def job_from_sizes(self, changes: Job | None = None) -> Job:
        return self.job(SIZES | {"model.path": None} | (changes or {}))

    def check(self, changes: Job, tolerance: float = 1e-5) -> Run:
        """Asserts that the job does what `transformers` does in one process."""
        job = self.job(changes)
        process = self.troupe.launch(job)
        split = int(len(self.tokens) * 0.9)
        train, test = samples_of(self.tokens[:split]), samples_of(self.tokens[split:])
        expected = reference.train(job, Logits(self.model), train, test)
        assert max(step["gradient_norm"] for step in expected.steps) > job["train.clip_norm"]
        process.expect(0)
        reference.assert_matches(self.troupe.run(), expected, tolerance)
        return self.troupe.run()
