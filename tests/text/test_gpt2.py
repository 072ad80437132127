"""GPT-2 trains and writes as `transformers`' does, however it is cut up."""

import numpy
import pytest
import torch
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel

from tests.end_to_end.cases import SCHEDULES, pipeline
from tests.end_to_end.harness import BAD_INPUT, Job, Troupe
from tests.end_to_end.reference import assert_same_weights, largest_difference
from tests.text.language import ALPHABET, CONTEXT, Language, Logits, samples_of


@pytest.mark.parametrize(("stages", "replicas"), [(2, 1), (4, 1), (2, 2)])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_every_schedule_matches_transformers(
    troupe: Troupe, schedule: str, stages: int, replicas: int
) -> None:
    Language(troupe, n_layer=6).check(pipeline(schedule, stages, replicas))


TWO_SHARDS = {"cluster.shards": 2, "cluster.workers": 2}
FOUR = {"cluster.workers": 4}


@pytest.mark.parametrize(
    "layout",
    [
        {},
        pipeline("1f1b", 2) | FOUR,
        pipeline("zero_bubble", 2) | FOUR | {"cluster.recompute": True},
        {"cluster.partition": "parameters", "train.reproducible": True} | FOUR,
        {"report.check_nan": ["*"]},
        {"cluster.shards": 4} | FOUR,
    ],
    ids=["alone", "two-stages", "zero-bubble", "partition", "whole-scores", "four"],
)
def test_shards_match_transformers(troupe: Troupe, layout: Job) -> None:
    """The vocabulary is odd, as GPT-2's own is."""
    Language(troupe, n_head=4, vocab_size=len(ALPHABET) | 1).check(TWO_SHARDS | layout)


def test_shards_in_bfloat16(troupe: Troupe) -> None:
    Language(troupe).check(TWO_SHARDS | {"train.precision": "bfloat16"}, tolerance=3e-3)


def test_a_run_with_dropout_goes_on_under_other_shards(troupe: Troupe) -> None:
    language = Language(troupe, n_head=4, vocab_size=len(ALPHABET) | 1)
    job = language.job({"model.dropout": 0.2, "optimizer.momentum": 0.9})
    whole = troupe.train(job, name="whole").weights()
    troupe.train(job | TWO_SHARDS | {"train.steps": 4})
    assert_same_weights(troupe.train(job | {"cluster.shards": 4} | FOUR).weights(), whole)


def test_shards_must_divide_the_heads(troupe: Troupe) -> None:
    job = Language(troupe).job({"cluster.shards": 4} | FOUR)
    assert "must divide the model's 2 heads" in troupe.ctl("check", job).expect(BAD_INPUT).stderr


@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_one_stage_with_other_options(troupe: Troupe, activation: str) -> None:
    options = {"activation_function": activation, "n_inner": 24, "layer_norm_epsilon": 0.01}
    Language(troupe, **options).check({})


def test_a_frozen_table_stays_as_it_was(troupe: Troupe) -> None:
    Language(troupe).check(pipeline("zero_bubble", 2) | {"model.freeze": ["*.wte.*"]})


def test_bfloat16(troupe: Troupe) -> None:
    Language(troupe).check(pipeline("1f1b", 2) | {"train.precision": "bfloat16"}, tolerance=3e-3)


def test_attention_with_vanishing_dropout_is_the_fused_one(troupe: Troupe) -> None:
    Language(troupe).check({"model.dropout": 1e-12})


def test_dropout_survives_splitting_and_recomputation(troupe: Troupe) -> None:
    language = Language(troupe)
    job = language.job({"model.dropout": 0.2})
    whole = troupe.train(job, name="whole").weights()
    split = job | pipeline("zero_bubble", 2) | {"cluster.recompute": True}
    assert_same_weights(troupe.train(split).weights(), whole)
    assert largest_difference(troupe.train(language.job(), name="plain").weights(), whole) > 1e-3


def test_token_files_train_as_their_text_does(troupe: Troupe) -> None:
    language = Language(troupe)
    files = [troupe.folder / "a.bin", troupe.folder / "b.bin"]
    numpy.array(language.tokens[:21], numpy.uint16).tofile(files[0])
    numpy.array(language.tokens[21:], numpy.uint16).tofile(files[1])
    assert language.check({"data.train": files}).events("sample") == []


def test_tokens_may_come_as_tensors(troupe: Troupe) -> None:
    language = Language(troupe)
    split = int(len(language.tokens) * 0.9)
    train = troupe.save("train", samples_of(language.tokens[:split]))
    test = troupe.save("test", samples_of(language.tokens[split:]))
    language.check({"data.kind": "tensors", "data.train": train, "data.test": test})


def test_initial_weights_have_the_distributions_of_transformers(troupe: Troupe) -> None:
    job = Language(troupe).job_from_sizes({"model.width": 128, "optimizer.lr": 0})
    run = troupe.train(job | {"train.steps": 1})
    expected = Logits(GPT2LMHeadModel(GPT2Config.from_pretrained(run.folder))).state_dict()
    assert run.weights().keys() == expected.keys()
    for name, value in run.weights().items():
        assert value.std().item() == pytest.approx(expected[name].std().item(), rel=0.1), name
        assert value.mean().item() == pytest.approx(expected[name].mean().item(), abs=0.003), name


def test_a_greedy_sample_is_what_transformers_predicts(troupe: Troupe) -> None:
    """It outgrows the positions, and so goes on from the last half of them."""
    sample = {"sample.prompt": "the 日", "sample.length": 30, "sample.temperature": 0}
    job = Language(troupe, n_positions=CONTEXT, initializer_range=1.0).job(sample)
    run = troupe.train(job | {"train.steps": 1})

    model = AutoModelForCausalLM.from_pretrained(run.folder)
    tokens, start = [ALPHABET.index(character) for character in "the 日"], 0
    for _ in range(30):
        if len(tokens) - start > CONTEXT:
            start = len(tokens) - CONTEXT // 2
        tokens.append(model(torch.tensor([tokens[start:]])).logits[0, -1].argmax().item())
    assert len(set(tokens[5:])) > 2, "a model that repeats itself proves little"
    assert run.column("sample", "text") == ["".join(ALPHABET[token] for token in tokens)]


def test_a_test_token_beyond_the_vocabulary_is_found_before_training(troupe: Troupe) -> None:
    language = Language(troupe)
    samples = samples_of(language.tokens)
    train = troupe.save("train", samples)
    samples["input"][-1, 0] = 999
    data = {"data.kind": "tensors", "data.train": train, "data.test": troupe.save("test", samples)}
    refusal = troupe.ctl("check", language.job(data)).expect(BAD_INPUT).stderr
    assert "test.safetensors: holds the token 999" in refusal
