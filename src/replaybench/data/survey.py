"""Read a local dataset through for the planner, without storing its images."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from replaybench.data.cache import SPLITS
from replaybench.data.decode import MAX_LISTED
from replaybench.data.download import is_official_copy
from replaybench.data.image_hashes import short_hash
from replaybench.data.index import Index, build_index, leaked_images
from replaybench.data.splitting import default_validation
from replaybench.settings.datasets import DATASETS, Source


class Survey(NamedTuple):
    """What reading a dataset has shown."""

    source: Source
    """With its fingerprint and counts filled in."""
    summary: str
    """Its classes and split, in words."""
    notes: list[str]
    """Warnings, such as of files that were left out."""
    leaked: list[tuple[str, str]]
    """Each test image that equals a training image, with that image."""


def survey(source: Source) -> Survey:
    """Read the local copy at `source.path`, unless it passes the official files' checksums."""
    path = Path(str(source.path))
    if is_official_copy(source.dataset, path):
        return Survey(source, f"{path} is the official copy of {source.dataset}.", [], [])
    index = build_index(source, path)
    copy, train = index.images.copy, index.images.rows["train"]
    is_named, variant = source.dataset in DATASETS, None
    if is_named and index.fingerprint != source.fingerprint:
        variant = f"{copy.layout}-{index.fingerprint[:8]}"
    is_official = is_named and not variant
    leaked = [] if is_official else leaked_images(index.images)
    surveyed = replace(
        source,
        fingerprint=index.fingerprint,
        classes=len(copy.class_names),
        class_names=() if is_named else copy.class_names,
        train_images=len(train),
        variant=variant,
        timed=bool(copy.times),
        domains=len({row.time for row in train}) if copy.times else 0,
        twins=len(leaked),
        suspect=None if is_official else index.question,
        largest_side=max(map(min, index.images.sizes)),
        scaling=_describe_scaling(index.images.sizes, source.side),
        drawn=index.drawn,
    )
    return Survey(surveyed, _summary(path, index), copy.notes, leaked)


def scored_hashes(source: Source) -> dict[str, list[str]]:
    """Return short hashes of the test and of the validation images, by the split's name.

    Test images that are also training images are left out, since the user has accepted those.
    """
    index = build_index(source, Path(str(source.path)))
    rows, hashes = index.images.rows, index.images.hashes
    train, test = ([short_hash(hashes[row.position]) for row in rows[split]] for split in SPLITS)
    held = default_validation(rows["train"]) if index.held is None else index.held
    return {"test": sorted(set(test) - set(train)), "validation": [train[n] for n in held]}


def _summary(path: Path, index: Index) -> str:
    images, names = index.images, index.images.copy.class_names
    train, test = (Counter(row.label for row in images.rows[split]) for split in SPLITS)
    classes = [f"{name} {train[n]} + {test[n]}" for n, name in enumerate(names[:MAX_LISTED])]
    if len(names) > MAX_LISTED:
        classes.append("...")
    split = "drawn here: a fifth of each class" if index.drawn else f"from {images.copy.split_from}"
    if near := images.near_copies:
        split += f". {len(near)} near-copies, in {len(set(near.values()))} groups, stay together"
    return (
        f"{path} has {len(names)} classes, with {train.total()} training + {test.total()} test "
        f"images: {', '.join(classes)}. The split is {split}."
    )


def _describe_scaling(sizes: Counter[tuple[int, int]], side: int) -> str:
    least, most = min(map(min, sizes)), max(map(min, sizes))
    span = str(least) if least == most else f"{least} to {most}"
    text = f"Images of {span} px are stored at {side} px."
    if oblong := {size: count for size, count in sizes.items() if size[0] != size[1]}:
        lost = max(1 - min(size) / max(size) for size in oblong)
        count = sum(oblong.values())
        text += f" {count} are not square, and lose their ends: up to {lost:.0%} of one."
    return text
