"""Checks Troupe against PyTorch on timm's published ResNet-18, which it downloads (47 MB).

.venv/bin/python -m tests.data.check_published FOLDER

FOLDER holds train/ and test/, each with a folder of images for each class.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from bench.resnet import ResNet
from tests.data.pictures import center, normalised, pixels_in, resized
from tests.end_to_end.harness import DONE, NODE, ROOT, Run, Tensors, Troupe

MODEL = "timm/resnet18.a1_in1k"


def run_example(troupe: Troupe, name: str, *settings: str) -> Run:
    settings += (f"output={name}", "cluster.device=cpu", "cluster.threads=1")
    options = [part for setting in settings for part in ("--set", setting)]
    troupe.start(NODE, "--job", ROOT / "examples/images.toml", *options).expect(DONE)
    return troupe.run(name)


def logits_in_pytorch(weights: Tensors, paths: list[Path]) -> torch.Tensor:
    model = ResNet(18, 64, 3, len(weights["fc.bias"])).eval()
    model.load_state_dict(weights)
    with torch.no_grad():
        images = (normalised(center(resized(pixels_in(path), 256), 224, 224)) for path in paths)
        return torch.cat([model(image[None]) for image in images])


def checks(troupe: Troupe, folder: Path, epochs: int) -> Iterator[tuple[bool, str]]:
    start, test = hf_hub_download(MODEL, "model.safetensors"), folder / "test"
    published = load_file(start)
    as_published = [f"model.init={start}", "model.reinit=[]", "model.classes=1000"]
    run = run_example(troupe, "published", *as_published, "train.infer=true", f"data.train={test}")
    lines = (run.folder / "predictions.tsv").read_text().splitlines()[1:]
    names, values = zip(*(line.split("\t") for line in lines), strict=True)
    paths = [test / name for name in names]
    ours = torch.tensor([[float(value) for value in row.split(",")] for row in values])
    gap = (ours - logits_in_pytorch(published, paths)).abs().max().item()
    yield gap < 1e-3, f"the logits of {len(paths)} images are within {gap:.1e} of PyTorch's"

    sets = [f"data.train={folder / 'train'}", f"data.test={test}"]
    run = run_example(troupe, "tuned", f"model.init={start}", *sets, f"train.epochs={epochs}")
    tuned, accuracy = run.weights(), run.column("eval", "accuracy")[-1]
    classes = sorted(path.name for path in (folder / "train").iterdir() if path.is_dir())
    targets = torch.tensor([classes.index(name.split("/")[0]) for name in names])
    theirs = (logits_in_pytorch(tuned, paths).argmax(1) == targets).float().mean().item()
    yield (
        abs(accuracy - theirs) < 1e-3,
        f"fine-tuned accuracy: {accuracy:.3f}; PyTorch: {theirs:.3f}",
    )
    guessing = targets.bincount().max().item() / len(targets)
    yield accuracy > (1 + guessing) / 2, f"always guessing one class gives {guessing:.3f}"

    changed = {
        name.split(".")[0]
        for name, value in published.items()
        if name.endswith(("weight", "bias")) and not torch.equal(value, tuned[name])
    }
    yield changed == {"layer4", "fc"}, f"parameters changed in {sorted(changed)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=6, help="of fine-tuning")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    all_passed = True
    with tempfile.TemporaryDirectory() as folder, closing(Troupe(Path(folder))) as troupe:
        for passed, report in checks(troupe, arguments.folder.resolve(), arguments.epochs):
            print("ok    " if passed else "FAILED", report, flush=True)
            all_passed &= passed
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
