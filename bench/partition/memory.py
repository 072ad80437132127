"""How a worker's memory is read."""

import re
from pathlib import Path


def peak_bytes(pid: int) -> int:
    """The most that a process has had resident, mapped files included. 0 once it is ending."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0
