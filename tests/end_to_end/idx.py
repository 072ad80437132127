"""The IDX format of the MNIST files."""

import gzip
import struct
from pathlib import Path

import torch


def idx_bytes(values: torch.Tensor) -> bytes:
    header = struct.pack(f">HBB{values.dim()}I", 0, 0x08, values.dim(), *values.shape)
    return header + values.to(torch.uint8).numpy().tobytes()


def read_gzipped_idx(path: Path) -> torch.Tensor:
    content = bytearray(gzip.decompress(path.read_bytes()))
    dimensions = content[3]
    shape = struct.unpack_from(f">{dimensions}I", content, 4)
    return torch.frombuffer(content, dtype=torch.uint8, offset=4 + 4 * dimensions).view(shape)
