"""Assign each decoded image to training, validation or test, and take the data's fingerprint."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from replaybench.data.cache import SPLITS
from replaybench.data.decode import Images, decode_images
from replaybench.data.integrity import fingerprint, with_held
from replaybench.data.readers.questions import open_question, question_of_near_copies
from replaybench.data.splitting import Draw, Splitter
from replaybench.errors import ReplaybenchError
from replaybench.settings.datasets import DATASETS, Source

MAX_DUPLICATES = 0.01  # the share of test images that may be training images before we ask


@dataclass(frozen=True)
class Index:
    """A dataset's images, split and in the order of the dataset cache."""

    images: Images
    """Its `rows` are now all under "train" and "test"."""
    fingerprint: str
    drawn: bool
    """Whether we drew the test split."""
    held: list[int] | None
    """The training rows for validation, if the last tenth of each class would leak."""
    question: str | None
    """What the user must answer before the validation split can be used."""


def build_index(source: Source, path: Path, pixel_file: BinaryIO | None = None) -> Index:
    """Decode and split the dataset at `path`. Any `pixel_file` gets its pixels in reading order."""
    images = decode_images(source, path, pixel_file)
    copy, rows, named = images.copy, images.rows, DATASETS.get(source.dataset)
    unsplit, moved = rows.pop(None), False
    if unsplit:
        draw = Splitter(copy.groups, images.near_copies).test(unsplit)
        if question := _question(draw, copy.class_names):
            raise open_question(path, question)
        for number, row in enumerate(unsplit):
            rows["test" if number in draw.held_out else "train"].append(row)
        moved = draw.moved
    elif source.duplicates or not named:
        _settle_duplicates(images, source, path)
    _check_classes(images, path)

    content = fingerprint(
        labels={split: [row.label for row in rows[split]] for split in SPLITS},
        hashes={split: [images.hashes[row.position] for row in rows[split]] for split in SPLITS},
        times={split: [row.time for row in rows[split]] for split in SPLITS if copy.times},
    )
    is_resized = named and source.sides != (named.side,)
    is_official = named and (content == named.fingerprint or (is_resized and not source.variant))
    if copy.question and unsplit and source.path and not (is_official or is_resized):
        raise open_question(path, copy.question)  # for a named dataset; a user's has asked already

    held, question = None, copy.question
    if not is_official:  # whose validation split is part of a protocol
        # Near-duplicates change it only for runs that use it, or whose ids have changed anyway.
        near_copies = images.near_copies if moved or source.validating else {}
        if validation := Splitter(copy.groups, near_copies).validation(rows["train"]):
            held = sorted(validation.held_out)
            question = question or _question(validation, copy.class_names)
    return Index(images, with_held(content, held), bool(unsplit), held, question)


def leaked_images(images: Images) -> list[tuple[str, str]]:
    """Return the name of each test image that equals a training image, with that image's name."""
    names, hashes = images.names, images.hashes
    trained = {hashes[row.position]: names[row.position] for row in images.rows["train"]}
    tested = (row.position for row in images.rows["test"])
    return [(names[n], trained[hashes[n]]) for n in tested if hashes[n] in trained]


def _question(draw: Draw, class_names: list[str]) -> str | None:
    label = draw.unsplit_label
    return None if label is None else question_of_near_copies(class_names[label])


def _settle_duplicates(images: Images, source: Source, path: Path) -> None:
    """Drop the training images that are also test images, or ask if there are many."""
    train, test = images.rows["train"], images.rows["test"]
    if source.duplicates == "drop":
        tested = {images.hashes[row.position] for row in test}
        images.rows["train"] = [row for row in train if images.hashes[row.position] not in tested]
        if dropped := len(train) - len(images.rows["train"]):
            images.copy.notes.append(
                f"Left out {dropped} training images that are also test images"
            )
    leaked = leaked_images(images)
    if not source.duplicates and len(leaked) > MAX_DUPLICATES * len(test):
        raise ReplaybenchError(
            f"{len(leaked)} of the {len(test)} test images of {path} are also training images at "
            f"{source.side} px, such as {leaked[0][0]}. To train without them, put "
            "'reading: {DATASET: {duplicates: drop}}' in local.yaml; or else 'duplicates: keep'."
        )


def _check_classes(images: Images, path: Path) -> None:
    names = images.copy.class_names
    if len(names) < 2:
        raise ReplaybenchError(f"{path} has only the class {names}. Give it two or more.")
    for split in SPLITS:
        present = {row.label for row in images.rows[split]}
        if split == "test" and images.copy.times and present:
            continue  # where tasks are spans of time, a rare class may go untested
        if missing := [name for label, name in enumerate(names) if label not in present]:
            raise ReplaybenchError(
                f"{path} has no {split} image of {', '.join(missing[:8])}. Add some (5 per class "
                "if there is no ready split, not all alike or of one group), or remove those "
                "classes."
            )
