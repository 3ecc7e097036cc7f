"""Tell the files that replaybench wrote from the user's, so that no user's file is ever lost.

A file's name proves nothing. A file is ours if its content shows it (our metadata, a seal in a zip
file, a trailer in a PDF), or if a manifest lists it with its present hash.
"""

import contextlib
import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors

from replaybench.errors import ReplaybenchError
from replaybench.util.files import digest, write_bytes

Manifest = dict[str, str | None]
"""The hash of each file as it was written, by its path in the folder. None if it is not known."""

FOLDER_MANIFEST = ".replaybench.json"
PDF_TRAILER = b"% Written by replaybench\n"
JSON_KEYS = (
    {"format", "run_id", "code_hash", "settings"},  # a record
    {"format", "content", "class_names"},  # a dataset cache
    {"format", "encoder", "rows"},  # features
)
NPZ_ARRAYS = {"segment_ends.npy", "log_probabilities.npy"}  # of a stream; of predictions
OUR_NAMES = r"(result|store|features)\.json|predictions\.npz|(weights|task\d+)\.safetensors"
ARRAY_NAMES = {
    "store.json": r"(train|test)_(images|labels|times)\.npy|train_held\.npy",
    "features.json": r"features\.npy",
}
"""Plain arrays have no metadata, so they count as ours beside the JSON file that describes them."""


def overwrite_error(file: Path) -> ReplaybenchError:
    """Return the error that refuses to overwrite a user's file."""
    return ReplaybenchError(
        f"{file} would be overwritten, and is not as replaybench wrote it. Move it away, or write "
        "somewhere else."
    )


def read_metadata(file: Path) -> dict[str, Any] | None:
    """Return the metadata of a JSON, `.npz` or safetensors file of ours; None for any other file.

    An `.npz` file of ours gives an empty dict.
    """
    unreadable = OSError, ValueError, LookupError, TypeError, AttributeError
    with contextlib.suppress(*unreadable, zipfile.BadZipFile, safetensors.SafetensorError):
        if file.suffix == ".json":
            content = json.loads(file.read_bytes())
            return content if any(keys <= content.keys() for keys in JSON_KEYS) else None
        if file.suffix == ".npz":
            with zipfile.ZipFile(file) as archive:
                names = set(archive.namelist())
            return {} if "format.npy" in names and names & NPZ_ARRAYS else None
        if file.suffix == ".safetensors":
            with safetensors.safe_open(file, "numpy") as opened:
                return json.loads(opened.metadata()["replaybench"])["about"]
    return None


def our_files(path: Path) -> list[Path]:
    """Return our files in a folder of a run, dataset cache or features; or a lone file of ours.

    In a folder, a file must also have one of our names, since a user's copy has our metadata too.
    """
    if path.is_symlink():
        return []
    if not path.is_dir():
        return [] if read_metadata(path) is None else [path]
    files, found = sorted(path.iterdir()), []
    for file in files:
        if re.fullmatch(OUR_NAMES, file.name) and read_metadata(file) is not None:
            arrays = ARRAY_NAMES.get(file.name, "")
            found += [each for each in files if re.fullmatch(arrays, each.name)]
            found.append(file)
    return found


def is_our_pdf(file: Path) -> bool:
    """Return whether a PDF still ends with the trailer that we add. Annotating it removes that."""
    return file.is_file() and file.read_bytes().endswith(PDF_TRAILER)


def sealed_zip(files: Mapping[str, bytes]) -> bytes:
    """Return a zip file with no dates or owners, whose comment is a hash of its contents."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16  # a regular file that all may read
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
        archive.comment = _seal(archive)
    return content.getvalue()


def is_sealed_zip(file: Path) -> bool:
    """Return whether `sealed_zip` made this file, and its contents have not changed since."""
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return archive.comment == _seal(archive)


def _seal(archive: zipfile.ZipFile) -> bytes:
    return digest([(member.filename, member.CRC) for member in archive.infolist()]).encode()


def manifest_hash(content: bytes) -> str:
    """Return the hash that a manifest lists. It ignores line ends, which Git may change."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def has_hash(file: Path, *hashes: str | None) -> bool:
    """Return whether a file exists, and has one of these hashes from manifests."""
    if not file.is_file():
        return False
    content = file.read_bytes()
    whole_hash = hashlib.sha256(content).hexdigest()  # as older selection folders list it
    return manifest_hash(content) in hashes or whole_hash in hashes


def read_manifest(file: Path) -> Manifest:
    """Read a manifest, less any path that leaves its folder. A missing or damaged one is empty."""
    try:
        listed = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    hashes = listed if isinstance(listed, dict) else dict.fromkeys(listed)  # a list has only names
    inside = [name for name in hashes if not {"/", ".."} & set(Path(name).parts)]
    return {name: hashes[name] for name in inside}


def write_manifest(file: Path, manifest: Manifest) -> None:
    """Write a manifest as JSON, with a line for each file."""
    write_bytes(file, f"{json.dumps(manifest, indent=1, sort_keys=True)}\n".encode())


def require_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Raise an error if any of these files exists, and is not as `replace_files` wrote it."""
    written = read_manifest(folder / FOLDER_MANIFEST)
    for name in sorted(names):
        if (folder / name).exists() and not has_hash(folder / name, written.get(name)):
            raise overwrite_error(folder / name)


def replace_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write files into a user's folder, and delete the unchanged ones of the previous call."""
    require_replaceable(folder, files)
    for name, written in read_manifest(folder / FOLDER_MANIFEST).items():
        if has_hash(folder / name, written):
            (folder / name).unlink()
    hashes: Manifest = {name: manifest_hash(content) for name, content in files.items()}
    write_manifest(folder / FOLDER_MANIFEST, hashes)
    for name, content in files.items():
        write_bytes(folder / name, content)
