"""Read any copy of a dataset into the one store that all its copies share."""

import contextlib
import hashlib
import logging
import pickle
import tarfile
import tempfile
import zipfile
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from replaybench.data import near_copies
from replaybench.data.cache import FORMAT, HELD, SPLITS
from replaybench.data.download import passes_checksum
from replaybench.data.drawing import Row, Splitter, last_tenth
from replaybench.data.image_hashes import trace
from replaybench.data.integrity import fingerprint, moments, with_held
from replaybench.data.readers.archives import unpacked
from replaybench.data.readers.groups import open_question
from replaybench.data.readers.layouts import SINGLE_FILES, read_digits, read_file, read_layout
from replaybench.data.readers.pictures import BadPictureError, DatasetCopy, place_of, squares
from replaybench.data.variations import with_domains
from replaybench.errors import ReplaybenchError, is_disk_full
from replaybench.settings.datasets import DATASETS, MOST_CLASSES, Source
from replaybench.util.files import replacing, write_json

log = logging.getLogger(__name__)
DARKEST = 16  # of 255: a copy with no brighter pixel is on some other scale
MOST_DUPLICATES = 0.01  # of the test images, before the user is asked about them
LISTED = 12  # classes or faults in one message
UNREADABLE = (
    *(ValueError, KeyError, IndexError, EOFError, OSError, zlib.error),
    *(pickle.UnpicklingError, tarfile.TarError, zipfile.BadZipFile),
)


@dataclass(frozen=True)
class Images:
    """What is known of a dataset's images once all have been decoded."""

    copy: DatasetCopy
    rows: dict[str | None, list[Row]]
    """Sorted, by split; under None if a split is still to be drawn."""
    names: list[str]
    hashes: list[bytes]
    """Of the stored pixels. This and `names` are in the order of reading."""
    sizes: Counter[tuple[int, int]]
    near: dict[int, int]
    """See `Splitter`."""


@dataclass(frozen=True)
class Index:
    """A copy in store order: per split, each image's label and its place in reading order."""

    layout: str
    class_names: list[str]
    labels: dict[str, list[int]]
    places: dict[str, list[int]]
    times: dict[str, list[float]]
    fingerprint: str
    understood: str
    scaling: str
    notes: list[str]
    twins: list[tuple[str, str]]
    """Each test image whose pixels a training image also has, and that image."""
    held: list[int] | None
    """The training rows for validation, if the last tenth of each class would leak."""
    suspect: str | None
    largest_side: int
    drawn: bool
    scored: dict[str, list[str]]
    """The traces of the images that test, and of those that validate, less those of twins."""


def scored_traces(source: Source) -> dict[str, list[str]]:
    return _index(source, Path(str(source.path)), lambda pixels: None).scored


def survey(source: Source) -> tuple[Source, list[str], list[tuple[str, str]]]:
    """A local copy with its fingerprint, counts and variant; what was left out; and its twins."""
    path = Path(str(source.path))
    if _is_official(source.dataset, path):
        return source, [], []
    index = _index(source, path, lambda pixels: None)
    log.info("%s", index.understood)
    variant = None
    if source.dataset in DATASETS and index.fingerprint != source.fingerprint:
        variant = f"{index.layout}-{index.fingerprint[:8]}"
    is_users = variant or source.dataset not in DATASETS
    twins = index.twins if is_users else []
    surveyed = replace(
        source,
        fingerprint=index.fingerprint,
        classes=len(index.class_names),
        train_images=len(index.labels["train"]),
        variant=variant,
        timed=bool(index.times),
        domains=len(set(index.times.get("train", ()))),
        twins=len(twins),
        suspect=index.suspect if is_users else None,
        largest_side=index.largest_side,
        scaling=index.scaling,
        class_names=() if source.dataset in DATASETS else index.class_names,
        drawn=index.drawn,
    )
    return surveyed, index.notes, twins


def build_cache(source: Source, path: Path, target: Path, staging: Path) -> None:
    with replacing(target, staging) as folder:
        folder.mkdir()
        with tempfile.TemporaryFile(dir=folder) as unsorted:
            index = _index(source, path, lambda pixels: unsorted.write(pixels.data))
            _check_fingerprint(source, path, index)
            for split in SPLITS:
                np.save(folder / f"{split}_labels.npy", np.array(index.labels[split], np.int64))
                if index.times:
                    np.save(folder / f"{split}_times.npy", np.array(index.times[split]))
            if index.held is not None:
                np.save(folder / HELD, np.array(index.held, np.int64))
            mean, std = moments(
                _written(unsorted, index.places["train"], source.side, folder, "train")
            )
            deque(_written(unsorted, index.places["test"], source.side, folder, "test"), 0)
        about = {
            "format": 1 if index.held is None else FORMAT,
            "fingerprint": source.fingerprint,
            "content": index.fingerprint,
        }
        about |= {"class_names": index.class_names, "mean": mean, "std": std}
        about["timed"] = bool(index.times)
        write_json(folder / "store.json", about)


def _check_fingerprint(source: Source, path: Path, index: Index) -> None:
    """Official files are accepted whatever the JPEG decoder makes of them."""
    named = DATASETS.get(source.dataset)
    if named and named.checksums and not source.path:  # checked file by file when downloaded
        if len(set(index.class_names)) != named.classes:
            raise ReplaybenchError(
                f"{path} has {len(set(index.class_names))} classes, but {source.dataset} has "
                f"{named.classes}. Delete that folder, and run again."
            )
        return
    resized = named and source.sides != (named.side,)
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
def _opened(source: Source, path: Path) -> Iterator[DatasetCopy]:
    name = source.dataset
    dataset = DATASETS.get(name)
    class_names = dataset.class_names if dataset else ()
    if source.path is None and name == "digits":
        yield read_digits()
        return
    if dataset and len(dataset.checksums) == 1 and (path / min(dataset.checksums)).is_file():
        path = path / min(dataset.checksums)
    if path.is_dir():
        yield read_layout(path, source, class_names)
    elif path.suffix.lower() in SINGLE_FILES:
        yield read_file(path, source, class_names)
    else:
        with unpacked(path) as folder:
            yield read_layout(folder, source, class_names)


def _read(source: Source, path: Path, keep: Callable[[np.ndarray], object]) -> Images:
    """Decode every image once, and hand its pixels to `keep`."""
    named = DATASETS.get(source.dataset)
    rows: dict[str | None, list[Row]] = {"train": [], "test": [], None: []}
    names, hashes, faults, blank, brightest = [], [], [], [], 0
    sizes = Counter[tuple[int, int]]()
    with _opened(source, path) as copy, tempfile.TemporaryFile() as scratch:
        thumbnails = near_copies.Thumbnails(scratch)
        if named and named.variation:
            copy = with_domains(copy, named)
        if len(copy.class_names) > MOST_CLASSES:
            raise ReplaybenchError(
                f"{path} has {len(copy.class_names):,} classes; the limit is {MOST_CLASSES:,}. "
                "Check that its labels are classes, and not ids."
            )
        for place, (split, label, picture) in enumerate(copy.items):
            if copy.question and split is None and not named:
                raise open_question(path, copy.question)
            is_drawn_from = split is None or (split == "train" and source.validating)
            compared = is_drawn_from and source.near_copies and not named
            sides = (*source.sides, near_copies.SIDE) if compared else source.sides
            try:
                at_side, size = squares(picture, sides)
            except BadPictureError as error:
                faults.append(error.fault)
                continue
            keep(pixels := at_side[source.side])
            sizes[size] += 1
            if compared:
                thumbnails.add(place, at_side[near_copies.SIDE])
            brightest = max(brightest, lightest := int(pixels.max()))
            if lightest - int(pixels.min()) < 3:
                blank.append(place_of(picture, place))
            digests = [hashlib.sha256(at_side[side].data).digest() for side in source.sides]
            time = copy.times[place] if copy.times else 0.0
            rows[split].append(Row(label, digests[-1], time, place))
            hashes.append(digests[0])
            names.append(place_of(picture, place))
        _check_pictures(path, faults, brightest if names else DARKEST)
        for own in rows.values():
            own.sort()
        near = thumbnails.groups((row.place, row.label) for row in rows[None] or rows["train"])
    if blank:
        copy.notes.append(f"{len(blank)} images are blank at {source.side} px, such as {blank[0]}")
    return Images(copy, rows, names, hashes, sizes, near)


def _index(source: Source, path: Path, keep: Callable[[np.ndarray], object]) -> Index:
    try:
        read = _read(source, path, keep)
    except UNREADABLE as error:
        if is_disk_full(error):
            raise
        raise ReplaybenchError(f"cannot read {path}: {error}. Use a whole copy.") from error
    copy, rows, names, named = read.copy, read.rows, read.names, DATASETS.get(source.dataset)
    was_split, moved = not rows[None], False
    if drawn_from := rows.pop(None):
        tested, moved, question = Splitter(copy, read.near).test(drawn_from)
        if question:
            raise open_question(path, question)
        for number, row in enumerate(drawn_from):
            rows["test" if number in tested else "train"].append(row)
    elif source.duplicates or not named:
        copy.notes.extend(_settle_duplicates(source, path, read))
    for split in SPLITS:
        _check_classes(copy, {row.label for row in rows[split]}, split, path)

    def column(place: int) -> dict[str, list[Any]]:
        return {split: [row[place] for row in rows[split]] for split in SPLITS}

    def stored(row: Row) -> bytes:
        return read.hashes[row.place]

    def content(split: str) -> Iterator[tuple[int, bytes, float | None]]:
        return ((row.label, stored(row), row.time if copy.times else None) for row in rows[split])

    trained = {stored(row): names[row.place] for row in rows["train"]}
    twins = [
        (names[row.place], trained[stored(row)]) for row in rows["test"] if stored(row) in trained
    ]
    whole = fingerprint((split, len(rows[split]), content(split)) for split in SPLITS)
    held, question = None, copy.question
    resized = named and source.sides != (named.side,)
    if question and named and source.path and not (was_split or resized):
        if whole != named.fingerprint:  # the official data needs no answer
            raise open_question(path, question)
    if not (named and (whole == named.fingerprint or (resized and not source.variant))):
        # The official data's validation split is a protocol, and is left as it is.
        # Near-copies change it only for runs that use it, or whose ids have changed already.
        splitter = Splitter(copy, read.near if moved or source.validating else {})
        if drawn := splitter.validation(rows["train"]):
            held, question = sorted(drawn.held_out), question or drawn.question
    whole = with_held(whole, held)
    validating = last_tenth(rows["train"]) if held is None else held
    times = column(2) if copy.times else {}
    return Index(
        layout=copy.layout,
        class_names=copy.class_names,
        labels=column(0),
        places=column(3),
        times=times,
        fingerprint=whole,
        understood=_understood(path, copy, column(0), was_split, read.near),
        scaling=_scaling(read.sizes, source.side),
        notes=copy.notes,
        twins=twins,
        held=held,
        suspect=question,
        largest_side=max(map(min, read.sizes)),
        drawn=not was_split,
        scored={
            "test": [trace(stored(row)) for row in rows["test"] if stored(row) not in trained],
            "validation": [trace(stored(rows["train"][n])) for n in validating],
        },
    )


def _settle_duplicates(source: Source, path: Path, read: Images) -> list[str]:
    """Ask about test images that are also training images, or drop those, and return notes."""
    rows = read.rows
    both = {read.hashes[row.place] for row in rows["train"]}
    both &= {read.hashes[row.place] for row in rows["test"]}
    if source.duplicates == "drop":
        kept = [row for row in rows["train"] if read.hashes[row.place] not in both]
        dropped, rows["train"] = len(rows["train"]) - len(kept), kept
        return [f"Left out {dropped} training images that are also test images"] if dropped else []
    leaked = [read.names[row.place] for row in rows["test"] if read.hashes[row.place] in both]
    if not source.duplicates and len(leaked) > MOST_DUPLICATES * len(rows["test"]):
        raise ReplaybenchError(
            f"{len(leaked)} of the {len(rows['test'])} test images of {path} are also training "
            f"images at {source.side} px, such as {leaked[0]}. To train without them, put "
            "'reading: {DATASET: {duplicates: drop}}' in local.yaml; or else 'duplicates: keep'."
        )
    return []


def _scaling(sizes: Counter[tuple[int, int]], side: int) -> str:
    shorter = sorted(map(min, sizes))
    own = " to ".join(map(str, dict.fromkeys([shorter[0], shorter[-1]])))
    words = f"Images of {own} px are stored at {side} px."
    if cut := {size: count for size, count in sizes.items() if size[0] != size[1]}:
        most = max(1 - min(size) / max(size) for size in cut)
        words += (
            f" {sum(cut.values())} are not square, and lose their ends: up to {most:.0%} of one."
        )
    return words


def _check_pictures(path: Path, faults: list[str], brightest: int) -> None:
    if len(faults) == 1:
        raise BadPictureError(faults[0])
    if faults:
        lines = [f"{len(faults)} images cannot be used. Replace or remove them.", *faults[:LISTED]]
        raise ReplaybenchError("\n  ".join(lines))
    if brightest < DARKEST:
        raise ReplaybenchError(
            f"the images of {path} come out blank: the brightest pixel is {brightest} of 255. "
            "Scale them to fill the range of their 8 or 16 bits."
        )


def _understood(
    path: Path, copy: DatasetCopy, labels: dict[str, list[int]], split: bool, near: dict[int, int]
) -> str:
    train, test = (np.bincount(labels[name], minlength=len(copy.class_names)) for name in SPLITS)
    classes = [f"{name} {train[n]} + {test[n]}" for n, name in enumerate(copy.class_names[:LISTED])]
    more = ", ..." if len(train) > LISTED else ""
    origin = f"is from {copy.split_from}" if split else "is drawn here: a fifth of each class"
    if near:
        origin += f". {len(near)} near-copies, in {len(set(near.values()))} groups, stay together"
    return (
        f"{path} has {len(train)} classes, with {train.sum()} training + {test.sum()} test images: "
        f"{', '.join(classes)}{more}. The split {origin}."
    )


def _check_classes(copy: DatasetCopy, present: set[int], split: str, path: Path) -> None:
    """Where tasks are spans of time, a rare class may go untested."""
    if len(copy.class_names) < 2:
        raise ReplaybenchError(
            f"{path} has only the class {copy.class_names}. Give it two or more."
        )
    empty = [name for label, name in enumerate(copy.class_names) if label not in present]
    if empty and not (copy.times and split == "test" and present):
        raise ReplaybenchError(
            f"{path} has no {split} image of {', '.join(empty[:8])}. Add some (5 per class "
            "if there is no ready split, not all alike or of one group), or remove those classes."
        )


def _written(
    unsorted: BinaryIO, places: list[int], side: int, folder: Path, split: str
) -> Iterator[np.ndarray]:
    """Copy one split's images in store order, yielding each."""
    size = side * side * 3
    with (folder / f"{split}_images.npy").open("wb") as out:
        header = {"descr": "|u1", "fortran_order": False, "shape": (len(places), side, side, 3)}
        np.lib.format.write_array_header_1_0(out, header)
        for place in places:
            unsorted.seek(place * size)
            out.write(raw := unsorted.read(size))
            yield np.frombuffer(raw, np.uint8)
