"""Read records, and find the status of each run and search in a plan."""

import csv
import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replaybench.config.project import SHIPPED, Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.grid import Candidate, Plan, StudyPlan
from replaybench.plan.made_from import (
    RECORD_FORMAT,
    Origin,
    find_current,
    is_current,
    last_attempt_first,
    names_by_run_id,
    origin_of,
    versions_in,
)
from replaybench.plan.runs import Run, kind_of, split_name
from replaybench.plan.search import search_outcome
from replaybench.provenance.revision import core_edits
from replaybench.provenance.user_files import OBSERVED
from replaybench.util.files import digest, has_content, read_json, write_bytes

TUNING_FORMAT = 1
DIVERGENCE_FORMAT = 1
SHIPPED_RECORDS = SHIPPED / "reports/cpu/records"
FIX = "Delete it and run again."
NEEDED = ("run_id", "code_hash", "settings", "provenance", "final_acc", "curve", "probes")
SINCE_CHECKSUMS = {"learning_acc", "made_from"}
"""Every release that wrote one of these keys also wrote a checksum."""


def read_record(path: Path) -> dict[str, Any]:
    """Read a run's record, and refuse one that is damaged or filed under another run's name."""
    record = read_json(path, "record", RECORD_FORMAT, FIX)
    id_and_hash = split_name(path.stem) or split_name(path.parent.name)
    error = record_error(record)
    if not error and id_and_hash and id_and_hash[0] != record["run_id"]:
        error = "it is another run's"
    if error:
        raise ReplaybenchError(f"record {path} is damaged ({error}). {FIX}")
    return record


def record_error(record: dict[str, Any], checksum_needed: bool = False) -> str | None:
    """Return what is wrong with a record, if anything. Only the earliest have no checksum."""
    needed = list(NEEDED)
    if checksum_needed or record.keys() & SINCE_CHECKSUMS:
        needed.append("checksum")
    if missing := [key for key in needed if key not in record]:
        return f"it has no {', '.join(missing)}"
    if "checksum" in record and record["checksum"] != checksum(record):
        return "it fails its checksum"
    return None


def checksum(record: dict[str, Any]) -> str:
    """Return the hash of a record's settings and results.

    Provenance is left out, so that it can be edited to anonymise a submission.
    """
    return digest({k: v for k, v in record.items() if k not in ("provenance", "checksum")})


def _by_run_id(folders: Iterable[Path]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = defaultdict(list)
    for folder in folders:
        for run_id, names in names_by_run_id(folder).items():
            if files := last_attempt_first(folder / f"{name}.json" for name in names):
                found[run_id] += files
    return dict(found)


@dataclass(frozen=True)
class RunStatus:
    """What is on disk for one run of a plan."""

    record: Path | None
    """The record that the report uses. It is from older code only if the suite accepts that."""
    divergence: Path | None
    """If there is no record: the file that says that this run, or an ancestor, diverged."""
    current: Path | None
    """The record that was made from exactly the present code and inputs."""
    versions: list[Path]
    """Every record with this run id, whatever it was made from."""
    is_stale: bool
    """Whether `record` is from older code; or, if there is none, whether the run once had one."""

    @property
    def file(self) -> Path | None:
        """The record, or else the divergence file."""
        return self.record or self.divergence

    @property
    def has_ended(self) -> bool:
        """Whether the run needs no more training, because it finished or diverged."""
        return self.file is not None


class Records:
    """Finds the records of a plan's runs: in the suite's own folder, or else in another suite's.

    A run with a parent counts only if it started from the weights in the parent's record. So all
    children of one parent, in one report, share their starting point. The folders are listed once;
    `refresh` notices later files.
    """

    def __init__(self, project: Project, plan: Plan, again: Iterable[str] = ()):
        """The runs named in `again` count as having no record, as do all of a nameless plan."""
        self.project, self.plan, self.again = project, plan, set(again)
        self.folder = project.report(plan.name) / "records"
        folders = [self.folder, *sorted(project.home.glob("reports/*/records"), reverse=True)]
        folders = list(dict.fromkeys(folders)) if plan.name else []
        self._files = _by_run_id(folders)
        self._diverged = _by_run_id(folder.with_name("diverged") for folder in folders)
        self._shipped = _by_run_id([SHIPPED_RECORDS] if plan.suite.reuse_baselines else [])
        self._keeps_older = plan.suite.on_code_change == "keep"
        self._allows_core_edits = project.machine.core_edits != "retrain" and bool(core_edits())
        self._current: dict[str, Path | None] = {}
        self._searches: dict[tuple[str, int], dict[str, Any]] = {}
        self._older = functools.cache(self._older_version)
        self._tuning_files = functools.cache(self._read_tuning_file)

    def status(self, name: str) -> RunStatus:
        """Return the status of the plan's run with this name."""
        run = self.plan.runs[name]
        record, current = self._record_to_use(run), self._current_record(run)
        versions = self._files.get(run.run_id, [])
        if not record:
            return RunStatus(None, self._divergence(run), current, versions, bool(versions))
        is_stale = record != current and not is_current(record, run, self.project)
        return RunStatus(record, None, current, versions, is_stale)

    def refresh(self, name: str) -> None:
        """Look again for the files of a run and its ancestors, which another process may write."""
        run = self.plan.runs[name]
        for each in (run, *run.ancestors) if self.plan.name else ():
            found, known = versions_in(self.folder, each), self._files.get(each.run_id, [])
            if found != known[: len(found)]:
                self._files[each.run_id] = list(dict.fromkeys([*found, *known]))
                self._older.cache_clear()
                self._current.clear()
            self._current.pop(each.name, None)  # a record may have been replaced under its name
            if file := find_current(self.folder.with_name("diverged"), each, self.project):
                self._diverged[each.run_id] = [file]

    def _record_to_use(self, run: Run) -> Path | None:
        if run.name in self.again:
            return None
        found = None
        if self._keeps_older or self._shipped or self._allows_core_edits:
            found = self._older(run.cell).get(run.name)
        found = found or self._current_record(run)
        if found and found.parent != self.folder and split_name(found.stem) in self.reported:
            return None  # the user has deleted this suite's copy, to have it trained again
        return found

    def _current_record(self, run: Run) -> Path | None:
        if run.name not in self._current:
            found = self._first_current(self._files, run) or self._first_current(self._shipped, run)
            self._current[run.name] = found
        return self._current[run.name]

    def _divergence(self, run: Run) -> Path | None:
        for each in (run, *run.ancestors) if self._diverged else ():
            if each.name not in self.again and (file := self._first_current(self._diverged, each)):
                return file
        return None

    def _first_current(self, files: dict[str, list[Path]], run: Run) -> Path | None:
        for file in files.get(run.run_id, ()):
            if is_current(file, run, self.project) and self._has_right_parent(file, run):
                return file
        return None

    def _has_right_parent(self, file: Path, run: Run) -> bool:
        """Whether this record of the run started from the parent weights that the suite uses."""
        return run.parent is None or origin_of(file).started_from(self._record_to_use(run.parent))

    def _older_version(self, cell: str) -> dict[str, Path]:
        """If a cell lacks a current record, return the newest version that has all its seeds."""
        runs = self.cells[cell]
        if all(map(self._current_record, runs)) or self.again & {run.name for run in runs}:
            return {}
        versions: dict[str, dict[str, Path]] = defaultdict(dict)
        for run in runs:
            for file in self._files.get(run.run_id, []) + self._shipped.get(run.run_id, []):
                if self._may_keep(run, file):
                    versions[origin_of(file).version].setdefault(run.name, file)

        def last_finished(files: dict[str, Path]) -> str:
            return max(origin_of(file).finished for file in files.values())

        complete = [files for files in versions.values() if len(files) == len(runs)]
        return max(complete, key=last_finished, default={})

    def _may_keep(self, run: Run, file: Path) -> bool:
        """Whether a record from older code may stand for the run.

        It never may if it has other options, a namesake's plugin or another edit of the core, or
        if a parent and its children would be left with different weights.
        """
        origin, current = origin_of(file), self._current_record(run)
        if run.name in self.children and current and origin_of(current).weights != origin.weights:
            return False
        if not self._has_right_parent(file, run) or not origin.has_plugins_of(run):
            return False
        changed = {kind_of(entry) for entry in origin.changes(run, self.project)}
        if "option" in changed or origin.entries("core") not in ({}, core_edits()):
            return False
        is_shipped = file.name in {each.name for each in self._shipped.get(run.run_id, ())}
        return self._keeps_older or is_shipped or (self._allows_core_edits and changed == {"core"})

    @functools.cached_property
    def children(self) -> dict[str, list[str]]:
        """The names of the runs that start from each parent, by the parent's name."""
        children = defaultdict(list)
        for name, run in self.plan.runs.items():
            if run.parent:
                children[run.parent.name].append(name)
        return dict(children)

    @functools.cached_property
    def cells(self) -> dict[str, list[Run]]:
        """The plan's runs, grouped by `Run.cell`."""
        cells = defaultdict(list)
        for run in self.plan.runs.values():
            cells[run.cell].append(run)
        return cells

    @functools.cached_property
    def reported(self) -> set[tuple[str, str]]:
        """The id and code hash of each run in the suite's last report."""
        table = self.folder.with_name("results.csv")
        if not table.exists() or not self.folder.exists():
            return set()
        with table.open(encoding="utf-8", newline="") as file:
            return {(row["run_id"], row.get("code_hash", "")) for row in csv.DictReader(file)}

    def observed(self) -> list[str]:
        """Return the `made_from` entries that the plan's user plugins were seen to read."""
        entries: set[str] = set()
        for run_id in {run.run_id for run in self.plan.runs.values() if run.user_plugins}:
            for file in self._files.get(run_id, []) + self._diverged.get(run_id, []):
                entries.update(origin_of(file).entries(*OBSERVED))
        return sorted(entries)

    def gather_borrowed(self) -> None:
        """Copy the records that other suites or the package supply into this suite's folder."""
        for found in filter(None, map(self._record_to_use, self.plan.runs.values())):
            if not has_content(self.folder / found.name):
                write_bytes(self.folder / found.name, found.read_bytes())

    def is_shipped(self, name: str) -> bool:
        """Return whether a run needs no training because the package comes with its record."""
        return self.plan.runs[name].run_id in self._shipped and bool(self.status(name).record)

    def tuning_file(self, study: StudyPlan) -> Path:
        """Return the file that holds the outcome of a study's searches."""
        return self.folder.with_name("tuning") / f"{self.plan.tuning_key(study)}.json"

    def chosen(self, study: StudyPlan, index: int) -> Candidate | None:
        """Return the candidate whose runs fill a study's cell, or None until its search ends."""
        cell = study.cells[index]
        if not cell.tuned:
            return next(iter(cell.candidates), None)
        outcome = self.search(study, index)
        return cell.candidates[outcome["winner"]] if outcome else None

    def search(self, study: StudyPlan, index: int) -> dict[str, Any] | None:
        """Return the outcome of a cell's search, or None until it ends.

        It is computed from the trials' records. If those are gone, the tuning file is used.
        """
        if (study.name, index) not in self._searches:
            cell = study.cells[index]
            trials = {name: self.status(name) for name in cell.trials}
            if not all(trial.has_ended for trial in trials.values()):
                saved = self._tuning_files(study.name) if self.again.isdisjoint(trials) else None
                return saved[index] if saved else None
            records = {name: read_record(t.record) for name, t in trials.items() if t.record}
            self._searches[study.name, index] = search_outcome(study, cell, records)
        return self._searches[study.name, index]

    def _read_tuning_file(self, name: str) -> list[dict[str, Any]] | None:
        """Return a study's saved outcomes, unless their trials were made by other code."""
        study = next(study for study in self.plan.studies if study.name == name)
        if not (file := self.tuning_file(study)).exists():
            return None
        saved = read_json(file, "tuning file", TUNING_FORMAT, FIX)
        needs_checksum = "made_from" in saved or "checksum" in saved  # the earliest have neither
        if "cells" not in saved or (needs_checksum and saved.get("checksum") != checksum(saved)):
            raise ReplaybenchError(f"tuning file {file} is damaged (it fails its checksum). {FIX}")
        if self._keeps_older:
            return saved["cells"]
        for run in (self.plan.runs[trial] for cell in study.cells for trial in cell.trials):
            listed = saved.get("made_from", {}).get(run.run_id)
            origin = Origin(listed or {"parts": run.made_from["parts"]}, {}, complete=bool(listed))
            if origin.changes(run, self.project) or (not listed and self.status(run.name).is_stale):
                return None
        return saved["cells"]
