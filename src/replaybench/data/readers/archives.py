"""Unpack a zip or tar archive into a folder of its own, and nowhere else."""

import contextlib
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from replaybench.errors import ReplaybenchError


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Unpack an archive into a temporary folder, and yield that folder."""
    with tempfile.TemporaryDirectory() as folder:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                _check(path, folder, ((m.filename, m.file_size) for m in zipped.infolist()))
                if any(member.flag_bits & 1 for member in zipped.infolist()):
                    raise ReplaybenchError(f"{path} needs a password. Unpack it yourself.")
                zipped.extractall(folder)
        elif tarfile.is_tarfile(path):
            with tarfile.open(path) as archive:
                _check(path, folder, ((member.name, member.size) for member in archive))
                archive.extractall(folder, filter="data")  # which refuses links that lead outside
        else:
            raise ReplaybenchError(
                f"cannot read {path}: it is neither a folder, a whole zip or tar archive, nor "
                "named .npz, .csv or .parquet."
            )
        yield Path(folder)


def _check(path: Path, folder: str, members: Iterable[tuple[str, int]]) -> None:
    """Refuse members, given as names and sizes, that would leave the folder or fill its disk."""
    total = 0
    for name, size in members:
        if ".." in PurePosixPath(name).parts:
            raise ReplaybenchError(
                f"{path} holds {name}, outside its own folder. Use another copy."
            )
        total += size
    if total > shutil.disk_usage(folder).free:
        raise ReplaybenchError(
            f"{path} unpacks to {total / 1e9:.1f} GB, more than is free in {Path(folder).parent}. "
            "Set TMPDIR to a larger disk, or unpack it yourself."
        )
