"""Write a set of files into a folder that the user may also keep files in."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.util.files import write_bytes, write_json

MANIFEST = ".replaybench.json"


def not_ours(file: Path) -> ReplaybenchError:
    return ReplaybenchError(
        f"{file} would be overwritten, and is not as replaybench wrote it. Move it away, or write "
        "somewhere else."
    )


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _unchanged(folder: Path) -> set[str]:
    listed = json.loads((folder / MANIFEST).read_bytes()) if (folder / MANIFEST).exists() else {}
    present = (file for file in folder.iterdir() if file.name in listed) if listed else ()
    return {file.name for file in present if _hash(file.read_bytes()) == listed[file.name]}


def require_free(folder: Path, names: Iterable[str]) -> None:
    for name in sorted(set(names) - _unchanged(folder)):
        if (folder / name).exists():
            raise not_ours(folder / name)


def replace_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """They take the place of those that were written last, unless the user has changed one."""
    require_free(folder, files)
    for name in _unchanged(folder):
        (folder / name).unlink()
    write_json(folder / MANIFEST, {name: _hash(content) for name, content in files.items()})
    for name, content in files.items():
        write_bytes(folder / name, content)
