"""The script that torchrun starts, and starts again: DDP on the small MLP, with checkpoints.

Each rank appends its pid and the time to a file of its own after every step. It imports nothing
that it can do without, since that would count against its restart.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from bench.workload import CLASSES, PIXELS, SMALL, make_optimizer

CHECKPOINT_EVERY = 50


def main(folder: Path) -> None:
    dist.init_process_group("gloo")
    rank, checkpoint = dist.get_rank(), folder / "checkpoint.pt"
    model = SMALL.model()
    optimizer = make_optimizer(model)
    step = 0
    if checkpoint.exists():
        step, weights, state = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(state)
    parallel = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    share = SMALL.batch // dist.get_world_size()
    inputs, targets = torch.randn(share, PIXELS), torch.randint(CLASSES, (share,))
    with (folder / f"steps-{rank}").open("a", buffering=1) as log:
        while True:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(parallel(inputs), targets).backward()
            optimizer.step()
            step += 1
            log.write(f"{os.getpid()} {time.time()}\n")
            if rank == 0 and step % CHECKPOINT_EVERY == 0:
                torch.save((step, model.state_dict(), optimizer.state_dict()), folder / "aside")
                (folder / "aside").replace(checkpoint)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
