"""Know each dataset's fingerprint before planning: pinned, or computed once and cached."""

import csv
import functools
import io
import itertools
import json
import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from replaybench.config.model_inputs import model_input
from replaybench.config.project import Project
from replaybench.data.readers import spreadsheet
from replaybench.data.readers.groups import open_question, tables_above
from replaybench.errors import ReplaybenchError, UnavailableError, unknown
from replaybench.provenance.user_files import content_hash
from replaybench.settings.datasets import DATASETS, OWN_SIDE, Dataset, Source, resized_fingerprint
from replaybench.util.files import (
    digest,
    escape_formula,
    locate,
    read_json,
    stat_digest,
    walk,
    write_bytes,
    write_json,
)

log = logging.getLogger(__name__)
READERS_REVISION = 11  # raise it when some copy would be read differently
REMEMBERED = (
    "fingerprint",
    "classes",
    "train_images",
    "timed",
    "domains",
    "drawn",
    "twins",
    "variant",
    "largest_side",
    "suspect",
)


class NoCopyError(UnavailableError):
    """The dataset cannot be downloaded, and this machine has no copy."""

    def __init__(self, dataset: str):
        super().__init__(
            dataset,
            f"{dataset} has no stable download. Put 'sources: {{{dataset}: PATH}}' in local.yaml.",
        )


def missing_copy(project: Project, source: Source) -> NoCopyError | None:
    """Return why no run can be trained on this data here: it has no download, copy or store.

    Such runs can be planned if the data's fingerprint is known, so that their records count.
    """
    if source.path or source.dataset == "digits" or DATASETS[source.dataset].checksums:
        return None
    return None if project.store(source.key).exists() else NoCopyError(source.dataset)


@dataclass(frozen=True)
class Weights:
    """An encoder's or backbone's local file."""

    path: str
    fingerprint: str


class Sources:
    def __init__(self, project: Project):
        self.project = project
        self._found: dict[tuple[str, int, int | None], Source] = {}
        self._validating: dict[tuple[str, int, int | None], Source] = {}
        self._stamps: dict[Path, str] = {}
        self._scored: dict[Path, dict[str, Any]] = {}
        self._told: set[str] = set()
        self._weights: dict[str, Weights] = {}

    def dataset(self, name: object) -> Dataset:
        """What settings are checked against, for a name or a path."""
        if isinstance(name, str) and name in DATASETS:
            named = DATASETS[name]
            self._refuse_namesake(name)
            if name not in self.project.machine.sources:
                return named
            copy = self.source(name, named.side)
            named = replace(named, drawn=copy.drawn)
            if named.exact:
                return named
            return replace(named, classes=copy.classes, timed=copy.timed, domains=copy.domains)
        own = self._read(str(name), OWN_SIDE)
        tasks = max(1, min(5, own.classes // 2))
        return Dataset(
            title=str(name),
            classes=own.classes,
            train_images=own.train_images,
            side=OWN_SIDE,
            tasks=tasks,
            timed=own.timed,
            domains=own.domains,
            drawn=own.drawn,
            side_for=functools.partial(self._side_for, own.largest_side or OWN_SIDE),
        )

    def _refuse_namesake(self, name: str) -> None:
        folder = self._path(name)
        if name not in self.project.machine.sources and folder.is_dir():
            if any(file.is_file() for file in folder.glob("*/*")):
                raise ReplaybenchError(
                    f"'{name}' is one of our datasets, and also your folder. For the folder, write "
                    f"'dataset: ./{name}'; if it is a copy of ours, put "
                    f"'sources: {{{name}: {name}}}' in local.yaml; or else rename it."
                )

    def _side_for(self, largest: int, model: str, weights: str | None, asked: Any) -> int:
        """No image is shrunk below the model's input, and none is enlarged beyond the largest."""
        if isinstance(asked, int) or largest <= OWN_SIDE:
            return min(largest, asked if isinstance(asked, int) else OWN_SIDE)
        memo = self.project.dataset_memo(f"input-{digest([model, weights])}")
        if not memo.exists():
            try:
                side = model_input(model, weights and str(self._path(weights))).side
            except Exception as error:  # hubs and loaders each fail in their own way
                raise ReplaybenchError(
                    f"cannot find what size of image {model} takes ({error!s:.150}). Check that "
                    "name and the network, or set 'image_size'."
                ) from error
            write_json(memo, {"format": 1, "side": side})
        return min(largest, read_json(memo, "file", 1, "Delete it.")["side"])

    def source(self, name: str, side: int, split_side: int | None = None) -> Source:
        source = self._read(name, side, split_side)
        if source.scaling and name not in DATASETS:
            self._tell(f"{name}: {source.scaling}", log.info)
        return source

    def for_validation(self, source: Source) -> Source:
        """Return the data as a run on the validation split needs it, or raise import's question.

        It has another fingerprint if near-copies change that split. Other runs keep their ids.
        """
        if not source.suspect and source.dataset not in DATASETS:
            key = source.dataset, source.side, source.split_side
            if key not in self._validating:
                self._validating[key] = self._own(*key, validating=True)
            source = self._validating[key]
        if source.suspect:
            raise _with_name(open_question(source.dataset, source.suspect), source)
        return source

    def _read(self, name: str, side: int, split_side: int | None = None) -> Source:
        if (key := (name, side, split_side)) not in self._found:
            self._found[key] = (self._named if name in DATASETS else self._own)(*key)
        return self._found[key]

    def weights(self, key: str, name: str) -> Weights:
        if name not in self._weights:
            path, memo = self._path(name), self.project.dataset_memo(f"weights-{digest(name)}")
            if path.is_file():
                fingerprint = content_hash(path)
                if (self.project.root / "params.yaml").exists():
                    write_json(memo, {"format": 1, "fingerprint": fingerprint})
            elif memo.exists():
                self._tell(f"{path} is not here, so its records stand for it")
                fingerprint = read_json(memo, "file", 1, "Delete it.")["fingerprint"]
            else:
                raise ReplaybenchError(f"'{key}': {path} is not a file. Correct the path.")
            self._weights[name] = Weights(str(path), fingerprint)
        return self._weights[name]

    def is_same(self, name: str, other: str) -> bool:
        """Whether two values of `dataset` name one dataset."""
        return name == other or (
            not {name, other} & DATASETS.keys()
            and self._path(name).resolve() == self._path(other).resolve()
        )

    def _named(self, name: str, side: int, split_side: int | None) -> Source:
        dataset = DATASETS[name]
        source = Source(
            dataset=name,
            side=side,
            fingerprint=dataset.fingerprint,
            classes=dataset.classes,
            train_images=dataset.train_images,
            class_level=dataset.class_level,
            drawn=dataset.drawn,
        )
        if local := self.project.machine.sources.get(name):
            path = self._path(local)
            copy = self._as_told(replace(source, path=str(path), side=dataset.side))
            if not (found := self._survey(copy) if path.exists() else self._remembered(copy)):
                raise ReplaybenchError(
                    f"the source of {name}, {path}, does not exist. Correct it in local.yaml or "
                    f"REPLAYBENCH_SOURCE_{name.upper()}."
                )
            if dataset.exact and found.classes != dataset.classes:
                raise ReplaybenchError(
                    f"{path} has {found.classes} classes, but {name} has {dataset.classes}. Point "
                    f"at a copy of {name}, or give this path as 'dataset'."
                )
            source = replace(found, side=side)
        elif not dataset.fingerprint:
            raise NoCopyError(name)
        source = replace(source, split_side=split_side)
        if source.sides == (dataset.side,):
            return source
        return replace(source, fingerprint=resized_fingerprint(source.fingerprint, *source.sides))

    def _own(
        self, name: str, side: int, split_side: int | None, validating: bool = False
    ) -> Source:
        path = self._path(name)
        source = self._as_told(
            Source(dataset=name, path=str(path), side=side, split_side=split_side)
        )
        usual, source = source, replace(source, validating=validating)
        if _is_absent(source) and (known := self._remembered(source) or self._remembered(usual)):
            return known
        if not path.exists():
            if any(mark in name for mark in "/\\."):
                raise ReplaybenchError(f"'dataset': {path} does not exist. Correct the path.")
            raise unknown("dataset", name, DATASETS)
        found = self._survey(source)
        if (self.project.root / "params.yaml").exists():
            remember(self.project, found)
        return found

    def _remembered(self, source: Source) -> Source | None:
        if not (memo := memo_of(self.project, source)).exists():
            return None
        self._tell(f"{source.path} is not here, so its store and records stand for it")
        known = read_json(memo, "file", 1, "Delete it, and plan where the data is.")
        return replace(source, **{key: known[key] for key in REMEMBERED if key in known})

    def _as_told(self, source: Source) -> Source:
        for name, reading in self.project.machine.reading.items():
            if name == source.dataset or str(self._path(name)) == source.path:
                return replace(
                    source,
                    encoding=reading.encoding,
                    task_column=reading.tasks,
                    class_level=reading.classes or source.class_level,
                    group=None if reading.group is None else str(reading.group),
                    splits={str(k): str(v) for k, v in (reading.splits or {}).items()} or None,
                    duplicates=reading.duplicates,
                    near_copies=reading.near_copies != "ignore",
                    exact_labels=reading.labels == "exact",
                )
        return source

    def _tell(self, note: str, say: Callable[..., None] | None = None) -> None:
        if note not in self._told:
            self._told.add(note)
            (say or log.warning)("%s", note)

    def _path(self, text: str) -> Path:
        base = self.project.root if (self.project.root / "params.yaml").exists() else Path.cwd()
        return locate(text, base)

    def _cache_of(self, source: Source, kind: str = "") -> Path:
        path = Path(str(source.path))
        if path not in self._stamps:
            self._stamps[path] = stat_digest([*files_of(source), *map(str, tables_above(path))])
        key = digest([asdict(source), self._stamps[path], READERS_REVISION], 24)
        return self.project.work / "sources" / f"{key}{kind}.json"

    def scored_hashes(self, source: Source, side: int, split: str) -> set[str]:
        """The traces that a local copy's scored images have at this side. A copy of the official
        data, or one that is not here, has none."""
        if not source.path or _is_absent(source):
            return set()
        if source.dataset in DATASETS and not (source.variant or source.drawn):
            return set()
        split_side = source.sides[-1] if side != source.sides[-1] else None
        wanted = replace(source, side=side, split_side=split_side)
        if not (cached := self._cache_of(wanted, "-scored")).exists():
            from replaybench.data.ingest import scored_traces

            write_json(cached, {"format": 1} | scored_traces(wanted))
        if cached not in self._scored:
            self._scored[cached] = read_json(cached, "cache", 1, "Delete it.")
        return set(self._scored[cached][split])

    def _survey(self, source: Source) -> Source:
        """Read a local copy through, unless its files are as they were last time."""
        if not (cached := self._cache_of(source)).exists():
            from replaybench.data.ingest import survey  # only this path needs NumPy and Pillow

            log.info("Reading %s once, to take its fingerprint", source.path)
            try:
                found, notes, twins = survey(source)
            except ReplaybenchError as error:
                raise _with_name(error, source) from error.__cause__
            write_json(
                cached,
                {"format": 1, "source": asdict(found), "notes": notes + self._twins(found, twins)},
            )
        known = read_json(cached, "cache", 1, "Delete it.")
        for note in known["notes"]:
            self._tell(note)
        return Source(**known["source"])

    def _twins(self, source: Source, twins: list[tuple[str, str]]) -> list[str]:
        if not twins:
            return []
        file, text = self.project.root / "logs" / f"{source.key}-twins.csv", io.StringIO()
        csv.writer(text).writerows(
            [("test", "train"), *(map(escape_formula, pair) for pair in twins)]
        )
        write_bytes(file, text.getvalue().encode(errors="replace"))
        return [
            f"{len(twins)} test images are also training images at {source.side} px, such as "
            f"{twins[0][0]}. They are kept, and listed in {file}"
        ]


def memo_of(project: Project, source: Source) -> Path:
    """Return the file that remembers what was found in this data, for a clone that lacks it."""
    suffix = "-validation" if source.validating else ""
    return project.dataset_memo(f"{source.label}-{digest([source.dataset, *source.sides])}{suffix}")


def remember(project: Project, source: Source) -> None:
    known = {key: value for key in REMEMBERED if (value := getattr(source, key)) is not None}
    write_json(memo_of(project, source), {"format": 1} | known)


def _with_name(error: ReplaybenchError, source: Source) -> ReplaybenchError:
    """A reader's cure for local.yaml, ready to be pasted."""
    return ReplaybenchError(str(error).replace("{DATASET:", f"{{{json.dumps(source.dataset)}:"))


def files_of(source: Source) -> Iterator[str]:
    """For a CSV, itself and then the images that it lists."""
    path = Path(str(source.path))
    if path.is_dir():
        yield from walk(path)
        return
    yield str(path)
    if path.suffix.lower() in spreadsheet.SUFFIXES:
        try:
            for _, row in spreadsheet.Spreadsheet(path, source.encoding):
                yield spreadsheet.located(row["path"], path.parent)
        except ReplaybenchError as error:
            raise _with_name(error, source) from None


def _is_absent(source: Source) -> bool:
    """A clone may well have a CSV, and none of its images."""
    path = Path(str(source.path))
    if path.is_file() and path.suffix.lower() in spreadsheet.SUFFIXES:
        listed = list(itertools.islice(files_of(source), 1, 101))
        return bool(listed) and not any(map(os.path.exists, listed))
    return not path.exists()
