"""The job of loops.cpp, and the same training in one plain PyTorch process."""

import torch

from tests.end_to_end.harness import BUILD, Job, Tensors

LOOPS = BUILD / "test-bin/test-loops"
RATE = 0.05


def loop_job(workers: int, steps: int = 10, batch: int = 7, **options: object) -> Job:
    return {
        "model.kind": "regress",
        "model.options": {"batch": batch} | options,
        "data.kind": "loop",
        "train.steps": steps,
        "train.batch": batch,
        "optimizer.lr": RATE,
        "cluster.workers": workers,
        "cluster.threads": 1,
        "cluster.device": "cpu",
    }


def wave(size: int, frequency: float) -> torch.Tensor:
    return (torch.arange(size, dtype=torch.double) * frequency).sin().float()


def train_alone(job: Job) -> tuple[Tensors, dict[str, list[float]]]:
    """The model, and each step's figures."""
    batch = job["train.batch"]
    trained = {
        "weight": wave(12, 0.7).view(3, 4),
        "rare": torch.ones(4),
        "never": torch.ones(2),
        "bias": torch.zeros(4),
    }
    parameters = [tensor.requires_grad_() for tensor in trained.values()]
    optimizer = torch.optim.Adam(parameters, RATE, weight_decay=0.1)
    frozen, baseline = wave(4, 1.3), torch.zeros(())
    figures = {"loss": [], "target": []}
    for step in range(1, job["train.steps"] + 1):
        warmed_up = min(1, step / job.get("optimizer.warmup_steps", 1))
        optimizer.param_groups[0]["lr"] = RATE * warmed_up
        inputs = wave(batch * 3, step).view(batch, 3)
        target = inputs.sum(1, keepdim=True).cos()
        output = inputs @ trained["weight"] + frozen + trained["bias"] + baseline
        if step % 3 == 0:
            output = torch.cat([output[:1] * trained["rare"], output[1:]])
        loss = (output - target).square().mean()
        optimizer.zero_grad()
        loss.backward()
        if "train.clip_norm" in job:
            torch.nn.utils.clip_grad_norm_(parameters, job["train.clip_norm"])
        optimizer.step()
        baseline.lerp_(target.mean(), 0.1)
        figures["loss"].append(loss.item())
        figures["target"].append(target.mean().item())
    model = {name: tensor.detach() for name, tensor in trained.items()}
    return model | {"frozen": frozen, "passes": torch.tensor(job["train.steps"])}, figures
