"""Read any copy of a dataset into the one store that all its copies share."""

import contextlib
import hashlib
import pickle
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from replaybench.data.catalog import DATASETS, Source
from replaybench.data.download import passes_checksum
from replaybench.data.layouts import read_digits, read_layout
from replaybench.data.pictures import Copy, square
from replaybench.data.store import FORMAT, SPLITS
from replaybench.errors import ReplaybenchError
from replaybench.files import replacing, write_json

UNREADABLE = (
    *(ValueError, KeyError, IndexError, EOFError, OSError, zlib.error),
    *(pickle.UnpicklingError, tarfile.TarError, zipfile.BadZipFile),
)


@dataclass(frozen=True)
class Index:
    """A copy in store order: per split, each image's label and its place in reading order."""

    layout: str
    class_names: list[str]
    labels: dict[str, list[int]]
    places: dict[str, list[int]]
    fingerprint: str


def survey(source: Source) -> Source:
    """Fill in the fingerprint, counts and variant of a local copy."""
    path = Path(str(source.path))
    if _is_official(source.dataset, path):
        return source
    index = _index(source, path, lambda pixels: None)
    variant = None
    if source.dataset in DATASETS and index.fingerprint != source.fingerprint:
        variant = f"{index.layout}-{index.fingerprint[:8]}"
    return replace(
        source,
        fingerprint=index.fingerprint,
        classes=len(index.class_names),
        train_images=len(index.labels["train"]),
        variant=variant,
    )


def build_store(source: Source, path: Path, target: Path, staging: Path) -> None:
    with replacing(target, staging) as folder:
        folder.mkdir()
        with tempfile.TemporaryFile(dir=folder) as unsorted:
            index = _index(source, path, lambda pixels: unsorted.write(pixels.data))
            _check_fingerprint(source, path, index)
            for split in SPLITS:
                np.save(folder / f"{split}_labels.npy", np.array(index.labels[split], np.int64))
            mean, std = _write(unsorted, index.places["train"], source.side, folder, "train")
            _write(unsorted, index.places["test"], source.side, folder, "test")
        about = {"format": FORMAT, "fingerprint": source.fingerprint, "content": index.fingerprint}
        about |= {"class_names": index.class_names, "mean": mean, "std": std}
        write_json(folder / "store.json", about)


def _check_fingerprint(source: Source, path: Path, index: Index) -> None:
    """Official files are accepted whatever the JPEG decoder makes of them."""
    resized = source.dataset in DATASETS and source.side != DATASETS[source.dataset].side
    if index.fingerprint != source.fingerprint and not resized:
        if not _is_official(source.dataset, path):
            raise ReplaybenchError(f"{path} changed after the runs were planned. Run again.")


def _is_official(name: str, path: Path) -> bool:
    checksums = DATASETS[name].checksums if name in DATASETS else {}
    return bool(checksums) and all(
        passes_checksum(path if path.is_file() else path / file, md5)
        for file, md5 in checksums.items()
    )


@contextlib.contextmanager
def _opened(source: Source, path: Path) -> Iterator[Copy]:
    name = source.dataset
    dataset = DATASETS.get(name)
    class_names = dataset.class_names if dataset else ()
    if source.path is None and name == "digits":
        yield read_digits()
        return
    if dataset and len(dataset.checksums) == 1 and (path / min(dataset.checksums)).is_file():
        path = path / min(dataset.checksums)
    if path.is_dir():
        yield read_layout(path, class_names)
        return
    with tempfile.TemporaryDirectory() as unpacked:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                zipped.extractall(unpacked)
        elif tarfile.is_tarfile(path):
            with tarfile.open(path) as archive:
                archive.extractall(unpacked, filter="data")
        else:
            raise ValueError("it is neither a folder nor a whole zip or tar archive")
        yield read_layout(Path(unpacked), class_names)


def _index(source: Source, path: Path, keep: Callable[[np.ndarray], object]) -> Index:
    rows: dict[str | None, list[tuple[int, bytes, int]]] = {"train": [], "test": [], None: []}
    try:
        with _opened(source, path) as copy:
            for place, (split, label, picture) in enumerate(copy.items):
                keep(pixels := square(picture, source.side))
                rows[split].append((label, hashlib.sha256(pixels.data).digest(), place))
    except UNREADABLE as error:
        raise ReplaybenchError(f"cannot read {path}: {error}. Use a whole copy.") from error

    rank = [0] * len(copy.class_names)
    for row in sorted(rows.pop(None)):  # no ready split: every fifth of a class is for testing
        rank[row[0]] += 1
        rows["test" if rank[row[0]] % 5 == 0 else "train"].append(row)

    whole = hashlib.sha256()
    for split in SPLITS:
        rows[split].sort()
        present = {label for label, _, _ in rows[split]}
        if empty := [name for label, name in enumerate(copy.class_names) if label not in present]:
            raise ReplaybenchError(
                f"{path} has no {split} image of {', '.join(empty[:8])}. Add some (5 per class "
                "if there is no ready split), or remove those classes."
            )
        whole.update(f"{split} {len(rows[split])}".encode())
        for label, pixel_hash, _ in rows[split]:
            whole.update(int(label).to_bytes(4, "little") + pixel_hash)
    labels = {split: [row[0] for row in rows[split]] for split in SPLITS}
    places = {split: [row[2] for row in rows[split]] for split in SPLITS}
    return Index(copy.layout, copy.class_names, labels, places, whole.hexdigest()[:16])


def _write(
    unsorted: BinaryIO, places: list[int], side: int, folder: Path, split: str
) -> tuple[list[float], list[float]]:
    """Copy one split's images in store order; return their channels' mean and deviation."""
    size = side * side * 3
    sums = np.zeros((2, 3))
    with (folder / f"{split}_images.npy").open("wb") as out:
        header = {"descr": "|u1", "fortran_order": False, "shape": (len(places), side, side, 3)}
        np.lib.format.write_array_header_1_0(out, header)
        for place in places:
            unsorted.seek(place * size)
            out.write(raw := unsorted.read(size))
            values = np.frombuffer(raw, np.uint8).reshape(-1, 3).T.astype(float, order="C")
            sums += values.sum(1), np.square(values).sum(1)
    mean, square_mean = sums / (len(places) * side * side)
    return (mean / 255).tolist(), (np.sqrt(square_mean - mean**2) / 255).tolist()
