"""The form of a snapshot.

A snapshot is a flat dictionary, whose keys are paths such as "method/buffer/ids". Each tensor
stands under its path, and a NumPy array as a tensor under its path and "[]". Each attribute of a
plain object stands under its path too, as a *node* in JSON. If a tensor has taken that path, the
node's ends in "#".

A node is a JSON value that stands for itself, or a dictionary whose key "#" says what it stands
for: "tensor", "array", "object", "same" for an object that another path has described, and so on.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import torch

State = dict[str, Any]
"""A snapshot. Each value is a tensor or a JSON string."""
Node = Any
KEPT = {"#": "kept"}
"""The node of a value that is not saved, since a new run has it once it has been set up."""


def below(path: str, key: str) -> str:
    """Return the path of a dictionary's item, with any slash in its key escaped."""
    return f"{path}/{key.replace('%', '%25').replace('/', '%2F')}"


def checksum(state: Mapping[str, Any], total: int = 0) -> int:
    """Return the CRC-32 of a snapshot's keys and values, continuing from `total`."""
    for key, value in sorted(state.items()):
        total = zlib.crc32(key.encode(), total)
        if isinstance(value, str):
            total = zlib.crc32(value.encode(), total)
        elif value.numel():
            total = zlib.crc32(value.flatten().view(torch.uint8).numpy().data, total)
    return total
