"""What is timed on a GPU: each a job for Troupe, and the same training in PyTorch."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch.nn import functional

from bench.workload import SGD, SMALL, Settings, make_optimizer, make_samples

BATCHES = 8  # in a data set


@dataclass(frozen=True)
class Training:
    title: str
    target: float  # Troupe's speed over eager PyTorch's
    batch: int
    settings: Settings
    inputs: torch.Tensor
    targets: torch.Tensor
    make_model: Callable[[], Any]
    make_optimizer: Callable[[Any], Any] = make_optimizer
    scores_of: Callable[[Any], torch.Tensor] = lambda outputs: outputs

    def loss(self, model: Any, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        in_bfloat16 = self.settings.get("train.precision") == "bfloat16"
        with torch.autocast(inputs.device.type, torch.bfloat16, in_bfloat16):
            scores = self.scores_of(model(inputs))
            return functional.cross_entropy(scores.flatten(0, -2), targets.flatten())


def as_tensors(folder: Path, inputs: torch.Tensor, targets: torch.Tensor) -> Settings:
    save_file({"input": inputs, "target": targets}, folder / "tensors.safetensors")
    return {"data.kind": "tensors", "data.train": str(folder / "tensors.safetensors")}


def as_idx(folder: Path, pixels: torch.Tensor, labels: torch.Tensor) -> Settings:
    files = [folder / "images.idx", folder / "labels.idx"]
    for file, values, code, layout in zip(
        files, (pixels, labels), (8, 12), ("u1", ">i4"), strict=True
    ):
        header = struct.pack(f">HBB{values.dim()}I", 0, code, values.dim(), *values.shape)
        file.write_bytes(header + values.numpy().astype(layout).tobytes())
    return {"data.kind": "idx", "data.train": list(map(str, files))}


def mlp(folder: Path, is_full_size: bool) -> Training:
    samples = make_samples()
    settings = {**SMALL.settings(), **as_tensors(folder, *samples)}
    return Training(str(SMALL), 2.0, SMALL.batch, settings, *samples, SMALL.model)


def gpt2(folder: Path, is_full_size: bool) -> Training:
    from transformers import AttentionInterface, GPT2Config, GPT2LMHeadModel
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    # Under a name of its own it gets no mask, which would cost a wait or flash attention.
    AttentionInterface.register("causal", sdpa_attention_forward)
    # The vocabulary is a multiple of 64, so that PyTorch's head is as aligned as Troupe's.
    layers, width, context, vocabulary = (12, 768, 1024, 50304) if is_full_size else (1, 64, 8, 99)
    batch, rate = 8, 1e-4
    config = GPT2Config(
        n_layer=layers,
        n_embd=width,
        n_head=width // 64,
        n_positions=context,
        vocab_size=vocabulary,
        activation_function="gelu_pytorch_tanh",  # the default does the same in five kernels
        use_cache=False,
        attn_implementation="causal",
    )
    inputs, targets = (torch.randint(vocabulary, (BATCHES * batch, context)) for _ in range(2))
    settings = {
        "model.kind": "gpt2",
        "model.layers": layers,
        "model.width": width,
        "model.heads": config.n_head,
        "model.context": context,
        "model.vocabulary": vocabulary,
        "model.dropout": config.attn_pdrop,
        "train.precision": "bfloat16",
        "optimizer.kind": "adamw",
        "optimizer.lr": rate,
        "optimizer.weight_decay": 0.01,
        **as_tensors(folder, inputs, targets),
    }
    return Training(
        f"GPT-2 of {layers} x {width}, {batch} x {context} tokens, dropout, bfloat16",
        1.0,
        batch,
        settings,
        inputs,
        targets,
        lambda: GPT2LMHeadModel(config),
        lambda model: torch.optim.AdamW(model.parameters(), rate, weight_decay=0.01, fused=True),
        lambda outputs: outputs.logits,
    )


def resnet(folder: Path, is_full_size: bool) -> Training:
    from transformers import ResNetConfig, ResNetForImageClassification

    width, side, batch, classes = (64, 224, 128, 1000) if is_full_size else (2, 32, 4, 10)
    sizes = [4 * width << level for level in range(4)]
    config = ResNetConfig(embedding_size=width, hidden_sizes=sizes, num_labels=classes)
    pixels = torch.randint(256, (BATCHES * batch, 3, side, side), dtype=torch.uint8)
    labels = torch.randint(classes, (BATCHES * batch,))
    settings = {
        "model.kind": "resnet",
        "model.depth": 50,
        "model.width": width,
        "model.classes": classes,
        "train.precision": "bfloat16",
        **SGD,
        **as_idx(folder, pixels, labels),
    }
    return Training(
        f"ResNet-50 of width {width}, {batch} images of {side} x {side}, bfloat16",
        1.0,
        batch,
        settings,
        (pixels / 255).contiguous(memory_format=torch.channels_last),
        labels,
        lambda: ResNetForImageClassification(config).to(memory_format=torch.channels_last),
        scores_of=lambda outputs: outputs.logits,
    )


TRAININGS = {"mlp": mlp, "gpt2": gpt2, "resnet": resnet}
