"""What a job's data gives, with no training."""

from pathlib import Path

from safetensors.torch import load_file

from tests.end_to_end.harness import BAD_INPUT, BUILD, DONE, Job, Process, Tensors, Troupe

ANY_MODEL: Job = {"model.kind": "mlp", "model.sizes": [1, 1], "train.epochs": 1}


def start_saving(troupe: Troupe, job: Job, epoch: int) -> tuple[Process, Path]:
    file = troupe.folder / "samples.safetensors"
    file.unlink(missing_ok=True)  # earlier tensors may still map it
    program = BUILD / "test-bin/save-samples"
    return troupe.start(program, troupe.write(ANY_MODEL | job, "samples"), epoch, file), file


def samples_of(troupe: Troupe, job: Job, epoch: int = 0) -> Tensors:
    """Named as in "train.input"."""
    process, file = start_saving(troupe, job, epoch)
    process.expect(DONE)
    return load_file(file)


def refusal_of(troupe: Troupe, job: Job) -> str:
    return start_saving(troupe, job, 0)[0].expect(BAD_INPUT).stderr


def ids_in(samples: Tensors, name: str = "train") -> list[str]:
    return [bytes(row.tolist()).rstrip(b"\0").decode() for row in samples[f"{name}.id"]]
