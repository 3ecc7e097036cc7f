"""Tell our files from the user's by what they hold. A name alone proves nothing."""

import contextlib
import hashlib
import json
import re
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors

from replaybench.errors import ReplaybenchError
from replaybench.util.files import write_bytes, write_json

STORE_FILES = {
    f"{s}_{kind}.npy" for s in ("train", "test") for kind in ("images", "labels", "times")
}
KEYS = {
    "run": {"format", "run_id", "code_hash", "settings"},
    "store": {"format", "content", "class_names"},
    "features": {"format", "encoder", "rows"},
}
ARRAYS = {"stream": "segment_ends.npy", "predictions": "log_probabilities.npy"}
BESIDE = {"store.json": {*STORE_FILES, "train_held.npy"}, "features.json": {"features.npy"}}
"""The arrays that each of these files describes."""
NAMES = re.compile(r"(result|store|features)\.json|predictions\.npz|(weights|task\d+)\.safetensors")
"""Those that we give within a folder. The user's copy of such a file has our mark too."""


def read_metadata(file: Path) -> dict[str, Any] | None:
    """What a file of ours says of itself; None for any other file."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        if file.suffix == ".json":
            content = json.loads(file.read_bytes())
            return content if any(keys <= content.keys() for keys in KEYS.values()) else None
        if file.suffix == ".npz":
            with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
                names = set(archive.namelist())
                return {} if "format.npy" in names and names & {*ARRAYS.values()} else None
        if file.suffix == ".safetensors":
            with (
                contextlib.suppress(safetensors.SafetensorError),
                safetensors.safe_open(file, "numpy") as opened,
            ):
                return json.loads(opened.metadata()["replaybench"])["about"]
    return None


def our_files(path: Path) -> list[Path]:
    """The file itself; or those of a run's, a store's or features' folder."""
    if path.is_symlink() or not path.is_dir():
        return [path] if not path.is_symlink() and read_metadata(path) is not None else []
    named = (file for file in sorted(path.iterdir()) if NAMES.fullmatch(file.name))
    marked = [file for file in named if file.is_file() and read_metadata(file) is not None]
    arrays = (path / name for file in marked for name in sorted(BESIDE.get(file.name, ())))
    return [*filter(Path.exists, arrays), *marked]


MANIFEST = ".replaybench.json"


def overwrite_error(file: Path) -> ReplaybenchError:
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
            raise overwrite_error(folder / name)


def replace_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """They take the place of those that were written last, unless the user has changed one."""
    require_free(folder, files)
    for name in _unchanged(folder):
        (folder / name).unlink()
    write_json(folder / MANIFEST, {name: _hash(content) for name, content in files.items()})
    for name, content in files.items():
        write_bytes(folder / name, content)
