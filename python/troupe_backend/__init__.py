"""Registers the backend `troupe` with torch.distributed.

PyTorch imports this when it is imported itself, in any program. So it is apart from the package
`troupe`, which is loaded only when the backend is used.
"""

from datetime import timedelta
from typing import Any


def register() -> None:
    import torch.distributed as dist

    if dist.is_available() and not hasattr(dist.Backend, "TROUPE"):
        dist.Backend.register_backend("troupe", _make_group, devices=["cpu", "cuda"])


def _make_group(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    import torch.distributed as dist
    from torch._C._distributed_c10d import _register_process_group, _unregister_process_group

    from troupe._native import ops

    group = dist.ProcessGroup(store, rank, size)
    # An operator cannot take a group, but it can find one by name.
    name = f"troupe-{id(group)}"
    _register_process_group(name, group)
    try:
        ops.attach_backend(name, timeout // timedelta(milliseconds=1))
    finally:
        _unregister_process_group(name)
    return group
