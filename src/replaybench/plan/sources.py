"""Find the data and the weights that settings name, and their fingerprints, for planning.

A named dataset's fingerprint is built in. A local one is read once (see `surveys.py`). What was
found is also written to a small committed file, so that a clone without the data can still plan.
"""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from replaybench.config.model_inputs import model_input
from replaybench.config.project import Project
from replaybench.data.readers.questions import open_question
from replaybench.errors import ReplaybenchError, UnavailableError, unknown
from replaybench.plan.surveys import Surveys, is_absent, with_dataset_name
from replaybench.provenance.user_files import content_hash
from replaybench.settings.datasets import DATASETS, OWN_SIDE, Dataset, Source, resized_fingerprint
from replaybench.util.files import digest, locate, read_json, write_json

log = logging.getLogger(__name__)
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
"""The fields of a `Source` that are kept for a clone without the data."""


class NoCopyError(UnavailableError):
    """The dataset cannot be downloaded, and this machine has no copy."""

    def __init__(self, dataset: str):
        super().__init__(
            dataset,
            f"{dataset} has no stable download. Put 'sources: {{{dataset}: PATH}}' in local.yaml.",
        )


def missing_copy(project: Project, source: Source) -> NoCopyError | None:
    """Return an error if the data has no download, no local copy and no dataset cache here.

    Its runs can still be planned if its fingerprint is known, so that their records count.
    """
    if source.path or source.dataset == "digits" or DATASETS[source.dataset].checksums:
        return None
    return None if project.store(source.key).exists() else NoCopyError(source.dataset)


@dataclass(frozen=True)
class Weights:
    """A local file of an encoder's or a backbone's weights."""

    path: str
    fingerprint: str


class Sources:
    """Resolves a project's names and paths of datasets and weights, each once."""

    def __init__(self, project: Project):
        self.project = project
        self._in_project = (project.root / "params.yaml").exists()
        self._surveys = Surveys(project)
        self._named = functools.cache(self._find_named)
        self._users = functools.cache(self._find_users)
        self._weights: dict[str, Weights] = {}
        self._said: set[str] = set()

    def dataset(self, name: object) -> Dataset:
        """Return the facts that settings are checked against, for a dataset's name or path."""
        if isinstance(name, str) and name in DATASETS:
            named = DATASETS[name]
            if name not in self.project.machine.sources:
                self._refuse_folder_of_same_name(name)
                return named
            copy = self.source(name, named.side)
            named = replace(named, drawn=copy.drawn)
            if named.exact:
                return named
            return replace(named, classes=copy.classes, timed=copy.timed, domains=copy.domains)
        found = self._users(str(name), OWN_SIDE, None)
        return Dataset(
            title=str(name),
            classes=found.classes,
            train_images=found.train_images,
            side=OWN_SIDE,
            tasks=max(1, min(5, found.classes // 2)),
            timed=found.timed,
            domains=found.domains,
            drawn=found.drawn,
            side_for=functools.partial(self._side_for_model, found.largest_side or OWN_SIDE),
        )

    def source(self, name: str, side: int, split_side: int | None = None) -> Source:
        """Return a dataset as it is stored at `side` px, and split at any other `split_side`."""
        if name in DATASETS:
            return self._named(name, side, split_side)
        source = self._users(name, side, split_side)
        if source.scaling:
            self._say_once(log.info, f"{name}: {source.scaling}")
        return source

    def for_validation(self, source: Source) -> Source:
        """Return the data as a run on the validation split needs it, or raise import's question.

        It has another fingerprint if near-duplicates change that split. Other runs keep their ids.
        """
        if not source.suspect and source.dataset not in DATASETS:
            source = self._users(source.dataset, source.side, source.split_side, validating=True)
        if source.suspect:
            raise with_dataset_name(open_question(source.dataset, source.suspect), source)
        return source

    def weights(self, key: str, name: str) -> Weights:
        """Return the file of weights that the setting `key` names."""
        if name not in self._weights:
            path, memo = self._path(name), self.project.dataset_memo(f"weights-{digest(name)}")
            if path.is_file():
                fingerprint = content_hash(path)
                if self._in_project:
                    write_json(memo, {"format": 1, "fingerprint": fingerprint})
            elif memo.exists():
                self._say_once(log.warning, f"{path} is not here, so its records stand for it")
                fingerprint = read_json(memo, "file", 1, "Delete it.")["fingerprint"]
            else:
                raise ReplaybenchError(f"'{key}': {path} is not a file. Correct the path.")
            self._weights[name] = Weights(str(path), fingerprint)
        return self._weights[name]

    def is_same(self, name: str, other: str) -> bool:
        """Return whether two values of `dataset` name the same dataset."""
        if name in DATASETS or other in DATASETS:
            return name == other
        return self._path(name) == self._path(other)

    def scored_hashes(self, source: Source, side: int, split: str) -> set[str]:
        """Return short hashes of a split's images at `side` px; none if official or absent."""
        is_official = source.dataset in DATASETS and not (source.variant or source.drawn)
        if not source.path or is_official or is_absent(source):
            return set()
        split_side = source.sides[-1] if side != source.sides[-1] else None
        resized = replace(source, side=side, split_side=split_side)
        return set(self._surveys.scored_hashes(resized, split))

    def _refuse_folder_of_same_name(self, name: str) -> None:
        folder = self._path(name)
        if folder.is_dir() and any(file.is_file() for file in folder.glob("*/*")):
            raise ReplaybenchError(
                f"'{name}' is one of our datasets, and also your folder. For the folder, write "
                f"'dataset: ./{name}'; if it is a copy of ours, put "
                f"'sources: {{{name}: {name}}}' in local.yaml; or else rename it."
            )

    def _side_for_model(self, largest: int, model: str, weights: str | None, asked: Any) -> int:
        """Return the model's input size, or the size of the `largest` image if that is less."""
        if isinstance(asked, int):
            return min(largest, asked)
        if largest <= OWN_SIDE:
            return largest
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

    def _find_named(self, name: str, side: int, split_side: int | None) -> Source:
        dataset = DATASETS[name]
        source = Source(
            dataset=name,
            side=dataset.side,
            fingerprint=dataset.fingerprint,
            classes=dataset.classes,
            train_images=dataset.train_images,
            class_level=dataset.class_level,
            drawn=dataset.drawn,
        )
        if local := self.project.machine.sources.get(name):
            path = self._path(local)
            copy = self._with_answers(replace(source, path=str(path)))
            found = self._survey(copy) if path.exists() else self._remembered(copy)
            if not found:
                raise ReplaybenchError(
                    f"the source of {name}, {path}, does not exist. Correct it in local.yaml or "
                    f"REPLAYBENCH_SOURCE_{name.upper()}."
                )
            if dataset.exact and found.classes != dataset.classes:
                raise ReplaybenchError(
                    f"{path} has {found.classes} classes, but {name} has {dataset.classes}. Point "
                    f"at a copy of {name}, or give this path as 'dataset'."
                )
            source = found
        elif not dataset.fingerprint:
            raise NoCopyError(name)
        source = replace(source, side=side, split_side=split_side)
        if source.sides == (dataset.side,):
            return source
        return replace(source, fingerprint=resized_fingerprint(source.fingerprint, *source.sides))

    def _find_users(
        self, name: str, side: int, split_side: int | None, validating: bool = False
    ) -> Source:
        path = self._path(name)
        usual = Source(dataset=name, path=str(path), side=side, split_side=split_side)
        usual = self._with_answers(usual)
        source = replace(usual, validating=validating)
        if is_absent(source) and (known := self._remembered(source) or self._remembered(usual)):
            return known
        if not path.exists():
            if any(character in name for character in "/\\."):
                raise ReplaybenchError(f"'dataset': {path} does not exist. Correct the path.")
            raise unknown("dataset", name, DATASETS)
        found = self._survey(source)
        if self._in_project:
            remember(self.project, found)
        return found

    def _survey(self, source: Source) -> Source:
        found, notes = self._surveys.read(source)
        for note in notes:
            self._say_once(log.warning, note)
        return found

    def _remembered(self, source: Source) -> Source | None:
        if not (memo := _memo_file(self.project, source)).exists():
            return None
        self._say_once(log.warning, f"{source.path} is not here, so its cache and records are used")
        known = read_json(memo, "file", 1, "Delete it, and plan where the data is.")
        return replace(source, **{key: known[key] for key in REMEMBERED if key in known})

    def _with_answers(self, source: Source) -> Source:
        """Add what `reading` in local.yaml says about this dataset."""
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

    def _say_once(self, say: Callable[..., None], message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say("%s", message)

    def _path(self, text: str) -> Path:
        return locate(text, self.project.root if self._in_project else Path.cwd())


def remember(project: Project, source: Source) -> None:
    """Write what was found in a local dataset to a file, for a clone that lacks the data."""
    known = {key: getattr(source, key) for key in REMEMBERED if getattr(source, key) is not None}
    write_json(_memo_file(project, source), {"format": 1} | known)


def _memo_file(project: Project, source: Source) -> Path:
    suffix = "-validation" if source.validating else ""
    return project.dataset_memo(f"{source.label}-{digest([source.dataset, *source.sides])}{suffix}")
