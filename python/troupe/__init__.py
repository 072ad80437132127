"""Trains a PyTorch model on several workers, and through the loss of any of them.

run = troupe.Run(model, optimizer, output="runs/mine")
for x, y in run.batches(dataset, batch=128, epochs=5):
    run.step(F.cross_entropy(model(x), y))
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

import troupe_backend
from troupe._errors import InputError
from troupe._install import check_pytorch

if TYPE_CHECKING:
    from troupe._layers import Layers
    from troupe._run import Run

__all__ = ["InputError", "Layers", "Run"]

check_pytorch()
if "torch" in sys.modules:
    troupe_backend.register()


def __getattr__(name: str) -> Any:
    # These import PyTorch, which takes seconds, and which the commands do not need.
    if name in ("Layers", "Run"):
        return getattr(importlib.import_module(f"troupe._{name.lower()}"), name)
    raise AttributeError(f"module 'troupe' has no attribute {name!r}")
