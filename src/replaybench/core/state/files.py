"""Write and read a snapshot as a safetensors file, with no pickle."""

import json
import zlib
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from replaybench.core.state.layout import State, checksum
from replaybench.errors import ReplaybenchError
from replaybench.util.files import check_format, replacing

FORMAT = 3
"""A model's weights alone have format 1. Format 2 held a method's state in an earlier form."""
DAMAGE = safetensors.SafetensorError, ValueError, KeyError, TypeError
"""What `load` raises for a damaged file."""


def save(state: State, about: dict[str, Any], file: Path, version: int = FORMAT) -> None:
    """Write a snapshot and its metadata, `about`, to a file, atomically and with a checksum."""
    tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
    plain = {key: value for key, value in state.items() if key not in tensors}
    described = {"format": version, "about": about, "plain": plain}
    header = json.dumps(described | {"checksum": _checksum(tensors, described)})
    with replacing(file) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, {"replaybench": header}))


def load(file: Path) -> tuple[State, dict[str, Any]]:
    """Return a file's snapshot, and its metadata with the file's `format` added."""
    with safetensors.safe_open(file, "pt") as opened:
        header = json.loads(opened.metadata()["replaybench"])
        check_format(header["format"], FORMAT, str(file))
        tensors = {key: opened.get_tensor(key) for key in opened.keys()}
    stated = header.pop("checksum", None)
    if stated is not None and stated != _checksum(tensors, header):
        raise ValueError("it fails its checksum")
    return tensors | header["plain"], header["about"] | {"format": header["format"]}


def load_weights(file: Path) -> tuple[State, dict[str, Any]]:
    """Return a weights file's snapshot and metadata, with a plain error if it is damaged."""
    try:
        return load(file)
    except DAMAGE as error:
        raise ReplaybenchError(
            f"{file} is damaged, or holds no run's weights ({error}). Delete it to have it "
            "trained again, or name another file."
        ) from error


def _checksum(tensors: State, header: dict[str, Any]) -> int:
    return checksum(tensors, zlib.crc32(json.dumps(header).encode()))
