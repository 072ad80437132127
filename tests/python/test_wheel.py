"""The wheel, in a new environment outside the checkout, and the examples."""

import shutil
import site
import subprocess
import sys
import zipfile

import torch

from tests.end_to_end.harness import BUILD, DONE, ROOT
from tests.python.scripts import train

EXAMPLES = ROOT / "examples/python"


def test_the_wheel_trains_the_first_example(troupe):
    subprocess.run([ROOT / "tools/wheel.sh", BUILD, troupe.folder], check=True)
    (wheel,) = troupe.folder.glob("troupe_train-*.whl")
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "libtorch" in name]
    home = troupe.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    # It borrows this environment's PyTorch, which is too large to install for each test run.
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    subprocess.run([home / "bin/pip", "install", "--quiet", "--no-index", wheel], check=True)
    shutil.copy(EXAMPLES / "fashion.py", troupe.folder)

    command = [home / "bin/troupe", "run", "--workers=2", "fashion.py", "--epochs=1"]
    troupe.start(*command).expect(DONE)
    assert troupe.run("runs/fashion-conv").column("eval", "accuracy")[-1] > 0.85
    status = troupe.start(home / "bin/cluster-ctl", "status", "runs/fashion-conv").expect(DONE)
    assert status.stdout.startswith("done")
    unchanged = (
        "import torch.distributed as d; d.init_process_group('troupe', 'file://%s', None, 1, 0)"
    )
    troupe.start(home / "bin/python", "-c", unchanged % (troupe.folder / "store")).expect(DONE)


def test_the_pipeline_example_learns(troupe):
    run = train(troupe, 2, EXAMPLES / "pipeline.py", settings={"cluster.stages": 2})
    assert run.column("eval", "accuracy")[-1] > 0.8


def test_the_lora_example_leaves_a_model_that_transformers_loads(troupe):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate("_abcd")}, "_"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="_").save_pretrained(
        troupe.folder / "base"
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=5, num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    base = AutoModelForCausalLM.from_config(config)
    base.save_pretrained(troupe.folder / "base")
    (troupe.folder / "text").write_text("\n\n".join("a b c d " * (1 + n % 3) for n in range(20)))

    train(troupe, 2, EXAMPLES / "lora.py", "text", "--model=base", "--output=run", "--steps=20")
    tuned = AutoModelForCausalLM.from_pretrained(troupe.folder / "run/merged")
    tokens = torch.tensor([[1, 2, 3, 4] * 2])
    assert tuned(tokens, labels=tokens).loss < base(tokens, labels=tokens).loss
