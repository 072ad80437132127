"""Where the package's programs and libraries are, and the PyTorch that they need."""

import importlib.util
import os
import re
import sys
from pathlib import Path

RUNTIME = Path(__file__).parent / "runtime"


def _pytorch_folder() -> Path | None:
    found = importlib.util.find_spec("torch")
    return Path(found.origin).parent if found and found.origin else None


def check_pytorch() -> None:
    """LibTorch's interface changes with each minor version, and a mismatch would crash."""
    needed = (RUNTIME / "lib/troupe/torch-version").read_text().strip()
    folder = _pytorch_folder()
    own = folder and re.search(r"__version__ = .([\w.+]+)", (folder / "version.py").read_text())
    if not own or not own[1].startswith(needed + "."):
        raise ImportError(
            f"this build of Troupe needs PyTorch {needed}, but {sys.executable} has "
            f"{own[1] if own else 'none'}; run: pip install 'torch=={needed}.*'"
        )


def program(name: str) -> str:
    return str(RUNTIME / "bin" / name)


def program_environment() -> dict[str, str]:
    """This process's, in which the programs find the LibTorch and the CUDA of this Python."""
    own = ("lib", "../nvidia/cu13/lib", "../nvidia/nccl/lib")
    folders = [*(f"{_pytorch_folder()}/{name}" for name in own), os.environ.get("LD_LIBRARY_PATH")]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}
