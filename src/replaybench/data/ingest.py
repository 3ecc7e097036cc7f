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

from replaybench.data import near_copies, splitting
from replaybench.data.download import passes_checksum
from replaybench.data.integrity import fingerprint, moments, with_held
from replaybench.data.readers.archives import unpacked
from replaybench.data.readers.groups import open_question, question_of_near_copies
from replaybench.data.readers.layouts import SINGLE_FILES, read_digits, read_file, read_layout
from replaybench.data.readers.pictures import BadPictureError, DatasetCopy, place_of, squares
from replaybench.data.store import FORMAT, HELD, SPLITS
from replaybench.data.traces import trace
from replaybench.data.variations import with_domains
from replaybench.errors import ReplaybenchError, is_disk_full
from replaybench.spec.catalog import DATASETS, MOST_CLASSES, Source
from replaybench.util.files import replacing, write_json

log = logging.getLogger(__name__)
DARKEST = 16  # of 255: a copy with no brighter pixel is on some other scale
LISTED = 12  # classes or faults in one message
UNREADABLE = (
    *(ValueError, KeyError, IndexError, EOFError, OSError, zlib.error),
    *(pickle.UnpicklingError, tarfile.TarError, zipfile.BadZipFile),
)
Row = tuple[int, bytes, float, int]
"""Label, pixel hash at the side of the split, time and place in reading order."""
Near = dict[int, int]
"""For each image that has near-copies, its place and that of one of its group."""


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
    is_own = variant or source.dataset not in DATASETS
    twins = index.twins if is_own else []
    surveyed = replace(
        source,
        fingerprint=index.fingerprint,
        classes=len(index.class_names),
        train_images=len(index.labels["train"]),
        variant=variant,
        timed=bool(index.times),
        domains=len(set(index.times.get("train", ()))),
        twins=len(twins),
        suspect=index.suspect if is_own else None,
        largest_side=index.largest_side,
        scaling=index.scaling,
        drawn=index.drawn,
    )
    return surveyed, index.notes, twins


def build_store(source: Source, path: Path, target: Path, staging: Path) -> None:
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


def _index(source: Source, path: Path, keep: Callable[[np.ndarray], object]) -> Index:
    with tempfile.TemporaryFile() as file:
        return _index_with(source, path, keep, near_copies.Thumbnails(file))


def _index_with(
    source: Source,
    path: Path,
    keep: Callable[[np.ndarray], object],
    thumbnails: near_copies.Thumbnails,
) -> Index:
    named = DATASETS.get(source.dataset)
    rows: dict[str | None, list[Row]] = {"train": [], "test": [], None: []}
    names, faults, blank, brightest = [], [], [], 0
    sizes, hashes = Counter[tuple[int, int]](), dict[int, bytes]()
    try:
        with _opened(source, path) as copy:
            if named and named.variation:
                copy = with_domains(copy, named)
            if len(copy.class_names) > MOST_CLASSES:
                raise ReplaybenchError(
                    f"{path} has {len(copy.class_names):,} classes; the limit is {MOST_CLASSES:,}. "
                    "Check that its labels are classes, and not ids."
                )
            for place, (split, label, picture) in enumerate(copy.items):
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
                time = copy.times[place] if copy.times else 0.0
                if source.split_side:
                    hashes[place] = hashlib.sha256(pixels.data).digest()
                    pixels = at_side[source.split_side]
                rows[split].append((label, hashlib.sha256(pixels.data).digest(), time, place))
                names.append(place_of(picture, place))
    except UNREADABLE as error:
        if is_disk_full(error):
            raise
        raise ReplaybenchError(f"cannot read {path}: {error}. Use a whole copy.") from error
    _check_pictures(path, faults, brightest if names else DARKEST)
    if blank:
        copy.notes.append(f"{len(blank)} images are blank at {source.side} px, such as {blank[0]}")

    if copy.question and rows[None] and not named:
        raise open_question(path, copy.question)
    near = thumbnails.groups([(row[3], row[0]) for row in sorted(rows[None] or rows["train"])])
    was_split, moved = not rows[None], False
    if drawn := sorted(rows.pop(None)):
        tested, moved = _draw(splitting.for_testing, drawn, copy, near)
        if moved and (name := _unsplit_class(drawn, tested, copy, near)):
            raise open_question(path, question_of_near_copies(name))
        for number, row in enumerate(drawn):
            rows["test" if number in tested else "train"].append(row)
    for split in SPLITS:
        rows[split].sort()
        _check_classes(copy, {row[0] for row in rows[split]}, split, path)

    def column(place: int) -> dict[str, list[Any]]:
        return {split: [row[place] for row in rows[split]] for split in SPLITS}

    def stored(row: Row) -> bytes:
        return hashes.get(row[3], row[1])

    def content(split: str) -> Iterator[tuple[int, bytes, float | None]]:
        return ((row[0], stored(row), row[2] if copy.times else None) for row in rows[split])

    trained = {stored(row): names[row[3]] for row in rows["train"]}
    twins = [
        (names[row[3]], trained[stored(row)]) for row in rows["test"] if stored(row) in trained
    ]
    whole = fingerprint((split, len(rows[split]), content(split)) for split in SPLITS)
    held, question = None, copy.question
    resized = named and source.sides != (named.side,)
    if question and named and source.path and not (was_split or resized):
        if whole != named.fingerprint:  # the official data needs no answer
            raise open_question(path, question)
    if not (named and (whole == named.fingerprint or (resized and not source.variant))):
        # The official data's validation split is a protocol, and is left as it is.
        held = _held(rows["train"], copy, near if moved or source.validating else {})
        if held is not None and (name := _unsplit_class(rows["train"], set(held), copy, near)):
            question = question or question_of_near_copies(name)
    whole = with_held(whole, held)
    validating = _usual_validation(rows["train"]) if held is None else held
    times = column(2) if copy.times else {}
    return Index(
        layout=copy.layout,
        class_names=copy.class_names,
        labels=column(0),
        places=column(3),
        times=times,
        fingerprint=whole,
        understood=_understood(path, copy, column(0), was_split, near),
        scaling=_scaling(sizes, source.side),
        notes=copy.notes,
        twins=twins,
        held=held,
        suspect=question,
        largest_side=max(map(min, sizes)),
        drawn=not was_split,
        scored={
            "test": [trace(stored(row)) for row in rows["test"] if stored(row) not in trained],
            "validation": [trace(stored(rows["train"][n])) for n in validating],
        },
    )


def _units(rows: list[Row], copy: DatasetCopy, near: Near) -> list[list[int]]:
    """Return the sets of rows that must stay together: equal, near-copies or of one group."""
    columns: list[list[Any]] = [[row[1] for row in rows]]
    if copy.groups:
        columns.append([copy.groups[row[3]] for row in rows])
    if near:
        columns.append([near.get(row[3], row[3]) for row in rows])
    return splitting.units(*columns)


def _is_whole(chosen: set[int], units: list[list[int]]) -> bool:
    return all(len(chosen.intersection(unit)) in (0, len(unit)) for unit in units)


def _draw(
    choose: Callable[[list[int], list[list[int]]], set[int]],
    rows: list[Row],
    copy: DatasetCopy,
    near: Near,
) -> tuple[set[int], bool]:
    """Return the rows to hold out, and whether near-copies made any difference to them."""
    labels, together = [row[0] for row in rows], _units(rows, copy, near)
    chosen = choose(labels, _units(rows, copy, {}))
    return (chosen, False) if _is_whole(chosen, together) else (choose(labels, together), True)


def _unsplit_class(rows: list[Row], chosen: set[int], copy: DatasetCopy, near: Near) -> str | None:
    """Return the name of a class that has near-copies and lies wholly on one side."""
    sides = {(row[0], number in chosen) for number, row in enumerate(rows)}
    for label, *_, place in rows:
        if place in near and not {(label, True), (label, False)} <= sides:
            return copy.class_names[label]
    return None


def _usual_validation(rows: list[Row]) -> set[int]:
    return splitting.for_validation([row[0] for row in rows], [[n] for n in range(len(rows))])


def _held(rows: list[Row], copy: DatasetCopy, near: Near) -> list[int] | None:
    if _is_whole(_usual_validation(rows), _units(rows, copy, near)):
        return None
    return sorted(_draw(splitting.for_validation, rows, copy, near)[0])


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
    path: Path, copy: DatasetCopy, labels: dict[str, list[int]], split: bool, near: Near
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
