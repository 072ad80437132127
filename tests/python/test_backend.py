"""The backend `troupe` of torch.distributed, beside Gloo."""

import torch

from tests.end_to_end.harness import DONE
from tests.python.scripts import python, write

SCRIPT = """
import torch.distributed as dist
backend, rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group(backend, f"file://{os.getcwd()}/{backend}", rank=rank, world_size=3)
net = nn.Sequential(model, nn.BatchNorm1d(3))
parallel = nn.parallel.DistributedDataParallel(net, find_unused_parameters=True)
for step in range(8):
    x, y = data[rank * 8 + step : rank * 8 + step + 8]
    optimizer.zero_grad()
    F.cross_entropy(parallel(x), y).backward()
    optimizer.step()

own = torch.arange(6.0) + 10 * rank
results = {k: torch.zeros(n) for k, n in dict(all=18, part=2, each=6, one=6, dealt=2).items()}
dist.all_gather_into_tensor(results["all"], own)
dist.reduce_scatter_tensor(results["part"], own)
dist.all_to_all_single(results["each"], own)
dist.all_reduce(results.setdefault("most", own.clone().view(2, 3).t()), dist.ReduceOp.MAX)
dist.scatter(results["dealt"], list(own.chunk(3)) if rank == 1 else None, 1)
sending = dist.isend(own, (rank + 1) % 3)
dist.recv(results["one"], (rank - 1) % 3)
sending.wait()
objects, gathered = [None] * 3, [None] * 3
dist.all_gather_object(objects, "x" * rank)
dist.gather_object(rank, gathered if rank == 0 else None)
assert objects == ["", "x", "xx"] and (rank or gathered == [0, 1, 2])
pair = dist.new_group([0, 2])
if rank != 1:
    dist.broadcast(results.setdefault("pair", own.clone()), 2, pair, async_op=True).wait()
dist.barrier()
torch.save(net.state_dict() | results, f"{backend}-{rank}.pt")
dist.destroy_process_group()
"""


def test_an_unchanged_ddp_script_gives_gloos_results(troupe):
    script = write(troupe, SCRIPT)
    for backend in ("gloo", "troupe"):
        ranks = [python(troupe, script, backend, n, GLOO_SOCKET_IFNAME="lo") for n in range(3)]
        for process in ranks:
            process.expect(DONE)
    for rank in range(3):
        own, gloos = (torch.load(troupe.folder / f"{one}-{rank}.pt") for one in ("troupe", "gloo"))
        torch.testing.assert_close(own, gloos, atol=1e-6, rtol=0)
