"""A language model, built on the `meta` device or not: `script.py [meta] [recompute] [save]`."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import troupe
from tests.python.cases import NoisyTexts, hold_back, save

SIZES = {"vocab_size": 30, "hidden_size": 16, "intermediate_size": 40, "num_hidden_layers": 3}
CONFIG = LlamaConfig(
    **SIZES, num_attention_heads=2, attention_dropout=0.1, tie_word_embeddings=True, use_cache=False
)

if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.device("meta" if "meta" in sys.argv else "cpu"):
        model = LlamaForCausalLM(CONFIG)
    if "save" in sys.argv:
        model.save_pretrained("model", max_shard_size="10KB")
        sys.exit()
    model.model.layers[1].mlp.requires_grad_(False)
    if "recompute" in sys.argv:
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
    run = troupe.Run(model, optimizer, scheduler, clip_norm=1.0)
    texts = NoisyTexts()
    run.evaluate_with(lambda tokens: {"loss": model(**tokens).loss}, texts, batch=20)
    for tokens in run.batches(texts, batch=10, micro_batch=2, steps=12):
        if run.step(model(**tokens).loss):
            hold_back(run)
    save(model, f"after-loop-{run.rank}")
