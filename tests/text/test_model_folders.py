"""What a job takes from a Hugging Face folder, and what it leaves in its own."""

import json
from typing import Any

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.end_to_end import reference
from tests.end_to_end.cases import pipeline
from tests.end_to_end.harness import BAD_INPUT, DONE, NODE, ROOT, Job, Run, Troupe
from tests.text.language import ALPHABET, TEXT, Language, Logits, samples_of, save_bpe


@pytest.fixture
def language(troupe: Troupe) -> Language:
    return Language(troupe)


def assert_transformers_agrees(run: Run, tokens: list[int]) -> None:
    """It loads the whole model, and finds the validation loss that the run reported."""
    model, loading = AutoModelForCausalLM.from_pretrained(run.folder, output_loading_info=True)
    assert not any(loading.values()), loading
    test = samples_of(tokens[int(len(tokens) * 0.9) :])
    loss = reference.evaluate({}, Logits(model), test)["loss"]
    assert run.column("eval", "loss")[-1] == pytest.approx(loss, abs=1e-5)


def refusal(language: Language, changes: Job) -> str:
    return language.troupe.launch(language.job(changes)).expect(BAD_INPUT).stderr


@pytest.mark.parametrize("tokenizer", ["characters", "bytes"])
def test_an_output_loads_and_starts_a_later_job(language: Language, tokenizer: str) -> None:
    def tokens_of(text: str) -> list[int]:
        return list(text.encode() if tokenizer == "bytes" else map(ALPHABET.index, text))

    job = language.job_from_sizes(pipeline("1f1b", 2) | {"data.tokenizer": tokenizer})
    first = language.troupe.train(job, name="first")
    assert_transformers_agrees(first, tokens_of(TEXT))
    assert first.column("sample", "text")[0]

    fewer_characters = "the fool sings and dies. " * 9
    language.text.write_text(fewer_characters)
    later = language.troupe.train(language.job({"model.path": first.folder, "optimizer.lr": 0}))
    reference.assert_same_weights(later.weights(), first.weights(), tolerance=0)
    assert_transformers_agrees(later, tokens_of(fewer_characters))


def test_a_bpe_goes_with_the_model(language: Language) -> None:
    folder = language.troupe.folder / "bpe"
    save_bpe(folder, TEXT, 280)
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    changes = {"data.tokenizer_path": folder, "model.vocabulary": 320, "sample.prompt": "naïve"}
    run = language.troupe.train(language.job_from_sizes(changes))
    assert_transformers_agrees(run, AutoTokenizer.from_pretrained(run.folder).encode(TEXT))
    assert run.column("sample", "text")[0].startswith("naïve")
    assert AutoTokenizer.from_pretrained(run.folder).chat_template == "{{ messages }}"


def test_weights_in_several_files_and_sizes_by_their_common_names(language: Language) -> None:
    (language.folder / "model.safetensors").unlink()
    language.model.save_pretrained(language.folder, max_shard_size="5KB")
    assert len(list(language.folder.glob("model-*.safetensors"))) > 1
    config = json.loads((language.folder / "config.json").read_text())
    for common, own in language.model.config.attribute_map.items():
        config[common], config[own] = config[own], 1
    (language.folder / "config.json").write_text(json.dumps(config))
    loaded = AutoModelForCausalLM.from_pretrained(language.folder).config
    assert loaded.n_head == language.model.config.n_head
    language.check({})


def test_the_published_layout(language: Language) -> None:
    """It has no prefix on its names, holds the attention masks, and is not aligned."""
    file = language.folder / "model.safetensors"
    stored = {name.removeprefix("transformer."): value for name, value in load_file(file).items()}
    masks = {"h.0.attn.bias": torch.ones(1, 1, 12, 12), "h.1.attn.masked_bias": torch.tensor(-1e4)}
    aligned = language.troupe.save("aligned", stored | masks).read_bytes()
    end = 8 + int.from_bytes(aligned[:8], "little")
    file.unlink()
    file.write_bytes((end - 7).to_bytes(8, "little") + aligned[8:end] + b" " + aligned[end:])
    language.check({})


def test_an_untied_head_is_refused(language: Language) -> None:
    file = language.folder / "model.safetensors"
    stored = {name: value.clone() for name, value in load_file(file).items()}
    save_file(stored | {"lm_head.weight": stored["transformer.wte.weight"] + 1}, file)
    assert "'lm_head.weight' and 'transformer.wte.weight' differ" in refusal(language, {})


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model_type", "llama"),
        ("tie_word_embeddings", False),
        ("scale_attn_by_inverse_layer_idx", True),
        ("activation_function", "silu"),
        ("n_head", 3),
        ("n_layer", "two"),
    ],
)
def test_unsupported_options_are_named(language: Language, key: str, value: Any) -> None:
    file = language.folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {key: value}))
    assert f"config.json: {key}: " in refusal(language, {})


@pytest.mark.parametrize(
    ("key", "value"), [("model.layers", 3), ("model.context", 13), ("model.path", "gpt2")]
)
def test_keys_that_contradict_the_folder(language: Language, key: str, value: Any) -> None:
    assert f": {key}: " in refusal(language, {key: value})


def test_only_a_runs_own_companions_are_replaced(language: Language) -> None:
    troupe, folder = language.troupe, language.troupe.run().folder
    folder.mkdir()
    (folder / "config.json").write_text("mine")
    assert "holds a config.json that no run wrote" in refusal(language, {})
    assert (folder / "config.json").read_text() == "mine"

    (folder / "config.json").rename(folder / "vocab.json")
    troupe.train(language.job())
    for key in ("model.path", "data.tokenizer_path"):
        process = troupe.launch(language.job({key: folder}), "--overwrite")
        assert "replace its own input" in process.expect(BAD_INPUT).stderr

    tokens = troupe.folder / "tokens.bin"
    tokens.write_bytes(bytes([1, 0, 2, 0] * 50))
    troupe.train(language.job({"data.train": tokens}), "--overwrite")
    assert not (folder / "alphabet.json").exists()
    assert (folder / "vocab.json").read_text() == "mine"


@pytest.mark.parametrize("example", ["shakespeare", "fine_tune"])
def test_the_examples_run(troupe: Troupe, example: str) -> None:
    language = Language(troupe, n_positions=128)
    settings = [f"data.train={language.text}", "train.steps=2", "optimizer.warmup_steps=1"]
    if example == "fine_tune":
        settings.append(f"model.path={language.folder}")
    options = [word for setting in settings for word in ("--set", setting)]
    troupe.start(NODE, "--job", ROOT / f"examples/{example}.toml", *options).expect(DONE)
    assert troupe.run(f"runs/{example}").events("sample")
