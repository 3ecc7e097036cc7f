"""Cache what reading a local dataset has shown, until any of its files changes."""

import csv
import io
import itertools
import json
import logging
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from replaybench.config.project import Project
from replaybench.data.readers.spreadsheet import SUFFIXES, ImageList, located, tables_beside
from replaybench.errors import ReplaybenchError
from replaybench.settings.datasets import DATASETS, OWN_SIDE, Source
from replaybench.util.files import (
    digest,
    escape_formula,
    read_json,
    stat_digest,
    walk,
    write_bytes,
    write_json,
)

log = logging.getLogger(__name__)
READERS_REVISION = 12  # raise it when some copy would be read differently


class Surveys:
    """Reads local datasets on first need, and keeps the results in the project's `.work/`."""

    def __init__(self, project: Project):
        self.project = project
        self._file_states: dict[str | None, str] = {}
        self._scored: dict[Path, dict[str, list[str]]] = {}

    def read(self, source: Source) -> tuple[Source, list[str]]:
        """Return the source with its fingerprint and counts filled in, and any warnings."""
        if not (file := self._cache_file(source)).exists():
            from replaybench.data.survey import survey  # only this path needs NumPy and Pillow

            purpose = "draw its validation split" if source.validating else "take its fingerprint"
            log.info("Reading %s at %d px, to %s", source.path, source.side, purpose)
            try:
                found, summary, notes, leaked = survey(source)
            except ReplaybenchError as error:
                raise with_dataset_name(error, source) from error.__cause__
            if _is_first_reading(source):
                log.info("%s", summary)
            if leaked:
                notes.append(self._list_leaked(found, leaked))
            write_json(file, {"format": 1, "source": asdict(found), "notes": notes})
        saved = read_json(file, "cache", 1, "Delete it.")
        return Source(**saved["source"]), saved["notes"]

    def scored_hashes(self, source: Source, split: str) -> list[str]:
        """Return short hashes of the images that a split scores."""
        if not (file := self._cache_file(source, "-scored")).exists():
            from replaybench.data.survey import scored_hashes

            write_json(file, {"format": 1} | scored_hashes(source))
        if file not in self._scored:
            self._scored[file] = read_json(file, "cache", 1, "Delete it.")
        return self._scored[file][split]

    def _cache_file(self, source: Source, suffix: str = "") -> Path:
        if source.path not in self._file_states:
            tables = map(str, tables_beside(Path(str(source.path))))
            self._file_states[source.path] = stat_digest([*files_of(source), *tables])
        key = digest([asdict(source), self._file_states[source.path], READERS_REVISION], 24)
        return self.project.work / "sources" / f"{key}{suffix}.json"

    def _list_leaked(self, source: Source, leaked: list[tuple[str, str]]) -> str:
        """Write a CSV of the test images that are also training images, and return a warning."""
        file, text = self.project.root / "logs" / f"{source.key}-duplicates.csv", io.StringIO()
        rows = [("test", "train"), *(map(escape_formula, pair) for pair in leaked)]
        csv.writer(text).writerows(rows)
        write_bytes(file, text.getvalue().encode(errors="replace"))
        return (
            f"{len(leaked)} test images are also training images at {source.side} px, such as "
            f"{leaked[0][0]}. They are kept, and listed in {file}"
        )


def _is_first_reading(source: Source) -> bool:
    """Every dataset is read first at its default size, and again for other sizes or for tuning."""
    default_side = DATASETS[source.dataset].side if source.dataset in DATASETS else OWN_SIDE
    return source.sides == (default_side,) and not source.validating


def with_dataset_name(error: ReplaybenchError, source: Source) -> ReplaybenchError:
    """Put the dataset's name into a reader's advice for local.yaml, so that it can be pasted."""
    return ReplaybenchError(str(error).replace("{DATASET:", f"{{{json.dumps(source.dataset)}:"))


def files_of(source: Source) -> Iterator[str]:
    """Yield a local dataset's files. For a CSV, these are itself and then the images it lists."""
    path = Path(str(source.path))
    if path.is_dir():
        yield from walk(path)
        return
    yield str(path)
    if path.suffix.lower() in SUFFIXES:
        try:
            for image in ImageList(path, source.encoding):
                yield located(image.path, path.parent)
        except ReplaybenchError as error:
            raise with_dataset_name(error, source) from None


def is_absent(source: Source) -> bool:
    """Return whether a local dataset is missing. A clone may have its CSV, but no images."""
    path = Path(str(source.path))
    if not path.is_file():
        return not path.exists()
    listed = list(itertools.islice(files_of(source), 1, 101))
    return bool(listed) and not any(map(os.path.exists, listed))
