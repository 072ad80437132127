"""A byte-level BPE gives the ids that `transformers` gives, from each form of its files."""

import json
import random
from pathlib import Path

import pytest
from transformers import GPT2Tokenizer

from tests.text.language import save_bpe, troupes_tokens

PIECES = [
    *["the", "The", "é", "e\u0301", "Ελλάς", "мир", "日本語", "한글", "سلام", "हिन्दी", "😀"],
    *["'s", "'S", "'ll", "'re", "'", "12", "½", "٣", "Ⅷ", "...", "-", "€", "_", "#"],
    *[" ", " ", " ", "  ", "\n", "\t", "\v", "\f", "\x1c", "\x7f", "\x85", "\xa0", "\xad"],
    *["\u180e", "\u2003", "\u200d", "\u2028", "\u3000", "\ufeff", "\U0010ffff"],
    *["<|endoftext|>", "<|endoftext", "<|pad|>", "<|pad|>!", "new word"],
]
TEXT = "".join(["start", *random.Random(0).choices(PIECES, k=20_000)])


@pytest.mark.parametrize("form", ["vocab.json", "tokenizer.json", "added tokens", "BOS", "roles"])
def test_same_ids(tmp_path: Path, form: str) -> None:
    folder = tmp_path / "learnt"
    save_bpe(folder, TEXT, 900)
    if form != "vocab.json":
        tokenizer = GPT2Tokenizer.from_pretrained(folder)
        if form == "added tokens":
            tokenizer.add_special_tokens({"pad_token": "<|pad|>"})
            tokenizer.add_tokens(["new word", "<|pad|>!"])
        tokenizer.add_bos_token = form == "BOS"
        folder = tmp_path / "saved"
        tokenizer.save_pretrained(folder)
        assert (folder / "tokenizer.json").exists()

    if form == "roles":
        roles = {"sep_token": "the", "additional_special_tokens": ["12"]}
        (folder / "tokenizer_config.json").write_text(json.dumps(roles))

    file = tmp_path / "text.txt"
    file.write_text(TEXT)
    assert troupes_tokens(folder, file) == GPT2Tokenizer.from_pretrained(folder).encode(TEXT)
