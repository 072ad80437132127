"""Fine-tunes a language model on the paragraphs of a text file, with LoRA.

pip install transformers peft
troupe run --workers 2 lora.py my.txt

It leaves runs/lora/merged, which `AutoModelForCausalLM.from_pretrained` loads.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import troupe

NO_LABEL = -100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--output", type=Path, default=Path("runs/lora"))
    parser.add_argument("--steps", type=int, default=100)
    given = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(given.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    paragraphs = given.text.read_text(encoding="utf-8-sig").split("\n\n")

    def collate(texts: list[str]) -> Any:
        tokens = tokenizer(
            texts, padding=True, truncation=True, max_length=128, return_tensors="pt"
        )
        return {**tokens, "labels": tokens.input_ids.where(tokens.attention_mask == 1, NO_LABEL)}

    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32)
    lora = LoraConfig(task_type="CAUSAL_LM", r=8, target_modules=["q_proj", "v_proj"])
    model = get_peft_model(base, lora).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)

    run = troupe.Run(model, optimizer, output=given.output, clip_norm=1.0)
    texts = [paragraph for paragraph in paragraphs if paragraph.strip()]
    for tokens in run.batches(texts, batch=8, micro_batch=2, steps=given.steps, collate_fn=collate):
        # The loss is a mean over the tokens that are predicted, not over the paragraphs.
        run.step(model(**tokens).loss, count=(tokens["labels"][:, 1:] != NO_LABEL).sum())

    if run.rank == 0:
        model.merge_and_unload().save_pretrained(given.output / "merged")
        tokenizer.save_pretrained(given.output / "merged")


if __name__ == "__main__":
    main()
