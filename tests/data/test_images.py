"""The data kind `images`, against Pillow and PyTorch."""

import json
import struct
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from bench.resnet import ResNet
from tests.data.pictures import IMAGENET, center, noise, normalised, pixels_in, resized, save
from tests.data.samples import ids_in, refusal_of, samples_of
from tests.end_to_end.harness import BAD_INPUT, DONE, NODE, ROOT, Job, Troupe

IMAGES: Job = {"data.kind": "images", "data.train": "train", "data.size": 8}
TRAINING: Job = IMAGES | {
    "model.kind": "mlp",
    "model.sizes": [192, 2],
    "train.epochs": 2,
    "train.batch": 4,
    "cluster.device": "cpu",
}


def levels(samples: torch.Tensor) -> torch.Tensor:
    return (samples * 255).round().to(torch.uint8)


def save_classes(folder: Path, count: int = 4) -> None:
    """Class "blue" has no red, and class "red" has no blue."""
    for name, lacking in (("blue", 0), ("red", 2)):
        for index in range(count):
            pixels = np.array(noise(40, 48))
            pixels[..., lacking] = 0
            save(Image.fromarray(pixels), folder / name / f"{index}.{('jpg', 'png')[index % 2]}")


def rotation(code: int) -> Image.Exif:
    exif = Image.Exif()
    exif.endian = "<>"[code % 2]
    exif[0x100], exif[0x112] = 1, code
    return exif


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_every_kind_of_jpeg_and_png_gives_pillows_pixels(troupe: Troupe, mode: str) -> None:
    folder, image = troupe.folder / "train/all", noise(17, 23)
    for kind in ("RGB", "L", "CMYK"):
        save(image.convert(kind), folder / f"{kind}.jpg")
    for kind in ("RGB", "RGBA", "L", "LA", "P", "1"):
        save(image.convert(kind), folder / f"{kind}.png")
    save(image.quantize(4), folder / "few colours.png", bits=2, transparency=1)
    save(image, folder / "progressive.JPEG", progressive=True, subsampling=0)
    save(image, folder / "misnamed.jpg", format="PNG")
    for code in range(1, 9):
        stored = noise(23, 17) if code >= 5 else image
        save(stored, folder / f"turned-{code}.jpg", exif=rotation(code))
    whole = (folder / "RGB.jpg").read_bytes()
    (folder / "stray bytes.jpg").write_bytes(whole.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1) + b"x")

    samples = samples_of(troupe, IMAGES | {"data.size": [17, 23], "data.channels": len(mode)})
    assert len(ids_in(samples)) == 21
    for name, sample in zip(ids_in(samples), levels(samples["train.input"]), strict=True):
        assert torch.equal(sample, pixels_in(folder.parent / name, mode)), name


def test_a_png_of_sixteen_bits_keeps_its_upper_eight(troupe: Troupe) -> None:
    deep = np.arange(64, dtype=np.uint16).reshape(8, 8) * 1000
    save(Image.fromarray(deep), troupe.folder / "train/a/deep.png")
    sample = levels(samples_of(troupe, IMAGES)["train.input"])[0]
    assert sample.tolist() == [(deep >> 8).tolist()] * 3


def test_images_are_resized_cropped_and_normalised_as_by_torchvision(troupe: Troupe) -> None:
    shapes = [(20, 20), (50, 77), (91, 33), (5, 7), (1, 1)]
    paths = [
        save(noise(*shape), troupe.folder / f"train/a/{n}.png") for n, shape in enumerate(shapes)
    ]
    paths.append(save(noise(45, 30).convert("L"), troupe.folder / "train/a/grey.jpg"))
    save(noise(30, 47), troupe.folder / "train/a/turned.jpg", exif=rotation(6))

    samples = samples_of(troupe, IMAGES | IMAGENET | {"data.size": [16, 15], "data.resize": 20})
    paths.append(troupe.folder / "train/a/turned.jpg")
    for path, sample in zip(paths, samples["train.input"], strict=True):
        wanted = normalised(center(resized(pixels_in(path), 20), 16, 15))
        # A photo is resized before it is turned, which may round a level the other way.
        tolerance = 1.01 / 255 / 0.224 if path.stem == "turned" else 1e-6
        torch.testing.assert_close(sample, wanted, rtol=0, atol=tolerance)


def test_an_image_is_enlarged_until_it_covers_a_sample_that_is_not_square(troupe: Troupe) -> None:
    path = save(noise(30, 20), troupe.folder / "train/a/tall.png")
    sample = levels(samples_of(troupe, IMAGES | {"data.size": [4, 12]})["train.input"])[0]
    assert torch.equal(sample, center(resized(pixels_in(path), 12), 4, 12))


def test_crops_and_flips_follow_the_seed_the_epoch_and_the_sample(troupe: Troupe) -> None:
    image = noise(10, 11)
    for index in range(300):
        path = save(image, troupe.folder / f"train/a/{index}.png")
    windows = [pixels_in(path)[:, y : y + 8, x : x + 8] for y in range(3) for x in range(4)]
    views = torch.stack(windows + [window.flip(2) for window in windows])
    job = IMAGES | {"data.test": "train", "data.crop": "random", "data.flip": True}

    def views_in(samples: torch.Tensor) -> list[int]:
        matches = (levels(samples)[:, None] == views).flatten(2).all(2)
        assert matches.any(1).all()
        return matches.int().argmax(1).tolist()

    samples = samples_of(troupe, job)
    first = views_in(samples["train.input"])
    assert set(first) == set(range(24))
    assert set(views_in(samples["test.input"])) == {6}  # the centre
    assert views_in(samples_of(troupe, job)["train.input"]) == first
    assert views_in(samples_of(troupe, job, epoch=1)["train.input"]) != first
    assert views_in(samples_of(troupe, job | {"seed": 1})["train.input"]) != first


def test_classes_are_numbered_by_name_and_clutter_is_left_out(troupe: Troupe) -> None:
    names = ["train/dog/b.png", "train/dog/a/c.png", "train/Ägäis/d.png", "more/cat/e.png"]
    clutter = ["train/dog/._b.png", "train/.cache/f.png", "train/__MACOSX/g.png", "train/cover.png"]
    for name in [*names, *clutter, "test/dog/h.png"]:
        save(noise(8, 8), troupe.folder / name)
    (troupe.folder / "train/dog/Thumbs.db").write_text("")

    samples = samples_of(troupe, IMAGES | {"data.train": ["train/", "more"], "data.test": "test"})
    assert ids_in(samples) == ["dog/a/c.png", "dog/b.png", "Ägäis/d.png", "cat/e.png"]
    assert samples["train.target"].tolist() == [1, 1, 2, 0]
    assert samples["test.target"].tolist() == [1]


def test_folders_that_are_not_a_set_of_classes_are_named(troupe: Troupe) -> None:
    for name in ("train/dog/a.png", "test/dogs/a.png", "other/dog/a.bmp"):
        save(noise(8, 8), troupe.folder / name)
    (troupe.folder / "hollow/cat").mkdir(parents=True)
    for change, words in [
        ({"data.test": "test"}, "test/dogs: is not a class of data.train; did you mean 'dog'?"),
        ({"data.train": "train/dog"}, "must hold a folder of images for each class"),
        ({"data.train": "other"}, "other/dog/a.bmp: is neither JPEG nor PNG"),
        ({"data.train": "hollow"}, "hollow: holds no JPEG or PNG files"),
        ({"data.train": "absent"}, "absent: cannot be read as a folder of images"),
    ]:
        assert words in refusal_of(troupe, IMAGES | change)
    (troupe.folder / "train/cat").mkdir()
    assert "train/cat: is a class, but holds no" in refusal_of(troupe, IMAGES)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("data.resize", 7, "must be at least data.size (8), not 7"),
        ("data.size", [3, 8, 8], "must be one side, or [height, width]"),
        ("data.std", [1, 1], "has 2 values, but data.channels is 3"),
        ("data.mean", 127.5, "applies to pixels from 0 to 1"),
        ("data.channels", 2, "must be 1 or 3"),
    ],
)
def test_keys_that_make_no_sense_are_refused(
    troupe: Troupe, key: str, value: object, words: str
) -> None:
    assert f"{key}: {words}" in refusal_of(troupe, IMAGES | {key: value})


def enormous_jpeg(whole: bytes) -> bytes:
    sides = whole.index(b"\xff\xc0") + 5
    return whole[:sides] + struct.pack(">HH", 60_000, 60_000) + whole[sides + 4 :]


def enormous_png(whole: bytes) -> bytes:
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + whole[24:29]
    return whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]


def endless_jpeg(whole: bytes) -> bytes:
    first_scan = whole[whole.index(b"\xff\xda") :].split(b"\xff\xc4")[0]
    return whole.replace(first_scan, first_scan * 501)


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("a.jpg", lambda whole: b"", "is empty"),
        ("a.jpg", lambda whole: b"<html>404</html>", "holds neither a JPEG nor a PNG image"),
        ("a.jpg", lambda whole: whole[:-300], "is a broken JPEG image: Premature end"),
        ("a.jpg", lambda whole: whole[:-300] + whole[-2:], "is a broken JPEG image: Corrupt"),
        ("a.jpg", enormous_jpeg, "has 60000 x 60000 pixels, which is more than the limit"),
        ("scans.jpg", endless_jpeg, "has more than the limit of 500 progressive scans"),
        ("a.png", lambda whole: whole[:-300], "is a broken PNG image: the file is cut short"),
        ("a.png", lambda whole: whole[:300] + b"????" + whole[304:], "is a broken PNG image"),
        ("a.png", enormous_png, "has 60000 x 60000 pixels, which is more than the limit"),
    ],
)
def test_a_broken_image_is_named(
    troupe: Troupe, name: str, spoil: Callable[[bytes], bytes], words: str
) -> None:
    save_classes(troupe.folder / "train")
    path = save(noise(48, 48), troupe.folder / "train/red" / name, progressive=name == "scans.jpg")
    path.write_bytes(spoil(path.read_bytes()))
    assert f"{path}: {words}" in refusal_of(troupe, IMAGES)


def test_a_sliver_is_not_enlarged_past_the_limit(troupe: Troupe) -> None:
    path = save(noise(1, 9000), troupe.folder / "train/a/line.png")
    assert f"{path}: would be resized" in refusal_of(troupe, IMAGES | {"data.size": 224})


def test_images_that_are_cut_short_are_named_together_before_a_job_starts(troupe: Troupe) -> None:
    save_classes(troupe.folder / "train")
    paths = [troupe.folder / "train/blue/3.png", troupe.folder / "train/red/2.jpg"]
    for path in paths:
        path.write_bytes(path.read_bytes()[:-200])
    error = troupe.ctl("check", TRAINING).expect(BAD_INPUT).stderr
    assert all(f"{path}: is a broken" in error for path in paths)


def test_an_image_that_is_damaged_within_ends_a_job_with_one_message(troupe: Troupe) -> None:
    save_classes(troupe.folder / "train")
    path = troupe.folder / "train/red/2.jpg"
    path.write_bytes(path.read_bytes()[:-200] + b"\xff\xd9")
    process = troupe.launch(TRAINING | {"cluster.workers": 2}).expect(BAD_INPUT)
    assert process.stderr.count(f"{path}: is a broken JPEG image") == 1


def test_a_run_depends_on_its_images_but_not_on_its_worker_count(troupe: Troupe) -> None:
    save_classes(troupe.folder / "train")
    varied = {"data.crop": "random", "data.flip": True}
    job = TRAINING | varied | {"train.reproducible": True, "train.micro_batch": 2}
    alone = troupe.train(job, name="alone")
    assert troupe.train(job | {"cluster.workers": 2}).model_hash() == alone.model_hash()

    (troupe.folder / "train/red/3.png").rename(troupe.folder / "train/blue/4.png")
    assert "data.train" in troupe.launch(job | {"train.epochs": 3}).expect(BAD_INPUT).stderr


def test_the_example_trains_a_new_head_and_then_labels_loose_images(troupe: Troupe) -> None:
    save_classes(troupe.folder / "train", count=8)
    save_classes(troupe.folder / "test")
    before = ResNet(18, 8, 3, 1000).state_dict()
    small = ["model.width=8", "data.size=32", "data.resize=36", "cluster.device=cpu"]

    def run_example(*settings: str) -> None:
        options = [part for setting in (*small, *settings) for part in ("--set", setting)]
        troupe.start(NODE, "--job", ROOT / "examples/images.toml", *options).expect(DONE)

    start = f"model.init={troupe.save('published', before)}"
    run_example(start, "data.train=train", "data.test=test", "train.epochs=1", "output=run")
    after = troupe.run().weights()
    assert after["fc.weight"].shape == (2, 64)
    assert torch.equal(after["layer3.1.conv2.weight"], before["layer3.1.conv2.weight"])
    assert not torch.equal(after["layer4.1.conv2.weight"], before["layer4.1.conv2.weight"])

    trained = ["model.init=run/model.safetensors", "model.reinit=[]", "model.classes=2"]
    run_example(*trained, "train.infer=true", "data.train=test/red", "output=labels")
    model = ResNet(18, 8, 3, 2).eval()
    model.load_state_dict(after)
    rows = (troupe.folder / "labels/predictions.tsv").read_text().splitlines()[1:]
    assert [row.split("\t")[0] for row in rows] == ["0.jpg", "1.png", "2.jpg", "3.png"]
    for name, logits in (row.split("\t") for row in rows):
        image = normalised(
            center(resized(pixels_in(troupe.folder / "test/red" / name), 36), 32, 32)
        )
        assert list(map(float, logits.split(","))) == pytest.approx(
            model(image[None])[0].tolist(), abs=1e-4
        )


def test_inference_takes_every_image_and_only_the_classes_of_its_model(troupe: Troupe) -> None:
    save_classes(troupe.folder / "train")
    trained = troupe.train(TRAINING, name="trained").folder
    assert json.loads((trained / "training_set.json").read_text())["classes"] == ["blue", "red"]
    inferring = IMAGES | {"data.train": "new", "train.infer": True, "checkpoint.from": trained}

    save(noise(8, 8), troupe.folder / "new/red/a.png")
    assert samples_of(troupe, inferring)["train.target"].tolist() == [1]
    assert "train.target" not in samples_of(troupe, inferring | {"checkpoint.from": None})
    for other, ids in ("b.png", ["b.png", "red/a.png"]), ("x/b.png", ["red/a.png", "x/b.png"]):
        save(noise(8, 8), troupe.folder / "new" / other)
        samples = samples_of(troupe, inferring)
        assert ids_in(samples) == ids
        assert "train.target" not in samples
        (troupe.folder / "new" / other).unlink()


def test_a_cut_jpeg_is_found_among_many_with_trailers(troupe: Troupe) -> None:
    folder = troupe.folder / "photos"
    for number in range(20):
        path = save(noise(16, 16), folder / f"cat/{number:02}.jpe", format="JPEG")
        path.write_bytes(path.read_bytes() + b"a camera's own data")
    path.write_bytes(path.read_bytes()[:-60])
    job = {"data.kind": "images", "data.train": folder, "data.size": 8}
    assert "19.jpe: is a broken JPEG" in refusal_of(troupe, job)
    path.rename(path.with_suffix(".jxl"))
    assert "19.jxl: is neither JPEG nor PNG" in refusal_of(troupe, job)


def test_samples_beyond_the_hosts_memory_are_refused_unread(troupe: Troupe) -> None:
    folder = troupe.folder / "photos"
    first = save(noise(4, 4), folder / "cat/0.png")
    for number in range(1, 2000):
        first.with_stem(str(number)).hardlink_to(first)
    job = {"model.kind": "resnet", "model.classes": 2, "data.kind": "images", "data.train": folder}
    job |= {"data.size": 15_000, "train.steps": 1, "train.batch": 2000}
    assert "lower data.size" in troupe.ctl("check", job).expect(BAD_INPUT).stderr
