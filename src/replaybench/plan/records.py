"""Which of a plan's runs have a record, and which candidates won their searches."""

import csv
import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from replaybench.config.project import SHIPPED, Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.grid import Candidate, Cell, Plan, StudyPlan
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
from replaybench.provenance.revision import core_edits
from replaybench.provenance.user_files import OBSERVED
from replaybench.util.files import digest, has_content, read_json, write_bytes

TUNING_FORMAT = 1
DIVERGENCE_FORMAT = 1
NEEDED = ("run_id", "code_hash", "settings", "provenance", "final_acc", "curve", "probes")
SINCE_CHECKSUMS = {"learning_acc", "made_from"}
"""Every release that wrote one of these keys also wrote a checksum."""


def read_record(path: Path) -> dict[str, Any]:
    cure = "Delete it and run again."
    record = read_json(path, "record", RECORD_FORMAT, cure)
    named = split_name(path.stem) or split_name(path.parent.name)
    fault = record_error(record)
    if not fault and named and named[0] != record["run_id"]:
        fault = "it is another run's"
    if fault:
        raise ReplaybenchError(f"record {path} is damaged ({fault}). {cure}")
    return record


def record_error(record: dict[str, Any], checksum_needed: bool = False) -> str | None:
    """What is wrong with a record, if anything. Only the very earliest have no checksum."""
    if checksum_needed or record.keys() & SINCE_CHECKSUMS:
        needed = [*NEEDED, "checksum"]
    else:
        needed = [*NEEDED]
    if lacking := [key for key in needed if key not in record]:
        return f"it has no {', '.join(lacking)}"
    if "checksum" in record and record["checksum"] != checksum(record):
        return "it fails its checksum"
    return None


def checksum(record: dict[str, Any]) -> str:
    """Of the settings and results. Provenance may be edited, to anonymise a submission."""
    return digest({k: v for k, v in record.items() if k not in ("provenance", "checksum")})


def _by_id(folders: Iterable[Path]) -> dict[str, list[Path]]:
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
    """The records of a plan's runs: the suite's own, and else those of any other suite.

    A run with a parent counts only if it started from the weights in the parent's record. So all
    children of one parent, in one report, share their starting point.
    """

    def __init__(self, project: Project, plan: Plan, again: Iterable[str] = ()):
        """The runs named in `again` are taken to have none. A plan with no name has none at all."""
        self.project, self.plan, self.again = project, plan, set(again)
        self._own = project.report(plan.name) / "records"
        folders = [self._own, *sorted(project.home.glob("reports/*/records"), reverse=True)]
        folders = list(dict.fromkeys(folders)) if plan.name else []
        self._filed = _by_id(folders)
        self._diverged = _by_id(folder.with_name("diverged") for folder in folders)
        self._shipped = _by_id([SHIPPED / "reports/cpu/records"] * plan.suite.reuse_baselines)
        self._current: dict[str, Path | None] = {}
        self._searches: dict[tuple[str, int], dict[str, Any]] = {}
        self._older = functools.cache(self._older_version)
        self._tuned = functools.cache(self._read_tuning_file)

    def refresh(self, name: str) -> None:
        """Notice if another process has ended this run, or an ancestor, for the suite since."""
        run = self.plan.runs[name]
        for each in (run, *run.ancestors) if self.plan.name else ():
            own, known = versions_in(self._own, each), self._versions(each)
            if own != known[: len(own)]:
                self._filed[each.run_id] = list(dict.fromkeys([*own, *known]))
                self._older.cache_clear()
                self._current.clear()
            self._current.pop(each.name, None)  # a record may have been replaced under its name
            if note := find_current(self._own.with_name("diverged"), each, self.project):
                self._diverged[each.run_id] = [note]

    def status(self, name: str) -> RunStatus:
        """Return the status of the plan's run with this name."""
        run = self.plan.runs[name]
        record, current = self._record_to_use(name), self._current_record(name)
        if record:
            is_stale = record != current and not is_current(record, run, self.project)
        else:
            is_stale = bool(self._versions(run))
        divergence = None if record else self._divergence(run)
        return RunStatus(record, divergence, current, self._versions(run), is_stale)

    def _divergence(self, run: Run) -> Path | None:
        runs = (each for each in (run, *run.ancestors) if each.name not in self.again)
        notes = (self._counted(self._diverged, each) for each in runs)
        return next(filter(None, notes), None)

    def _record_to_use(self, name: str) -> Path | None:
        run = self.plan.runs[name]
        found = self._older(run.cell).get(name) if self._takes_older else None
        if name in self.again or not (found := found or self._current_record(name)):
            return None
        if found.parent != self._own and (run.run_id, found.stem[-8:]) in self.reported:
            return None  # the user has deleted this suite's copy, to have it trained again
        return found

    def _current_record(self, name: str) -> Path | None:
        """The record that was made from all that the run is made from now."""
        if name not in self._current:
            run = self.plan.runs[name]
            found = self._counted(self._filed, run) or self._counted(self._shipped, run)
            self._current[name] = found
        return self._current[name]

    def _counted(self, files: dict[str, list[Path]], run: Run) -> Path | None:
        counted = (
            file for file in files.get(run.run_id, ()) if is_current(file, run, self.project)
        )
        return next((file for file in counted if self.has_right_parent(file, run)), None)

    def has_right_parent(self, file: Path, run: Run) -> bool:
        """Whether this record of the run started from the parent weights that the suite uses."""
        return run.parent is None or origin_of(file).started_from(
            self._record_to_use(run.parent.name)
        )

    @functools.cached_property
    def children(self) -> dict[str, list[str]]:
        """By the name of each parent, the names of the runs that start from it."""
        children = defaultdict(list)
        for name, run in self.plan.runs.items():
            if run.parent:
                children[run.parent.name].append(name)
        return dict(children)

    def _versions(self, run: Run) -> list[Path]:
        """Every record under its id, whatever that was made from."""
        return self._filed.get(run.run_id, [])

    def observed(self) -> list[str]:
        """What the plan's runs have been seen to use, beyond what planning knows."""
        runs = [run for run in self.plan.runs.values() if run.user_plugins]
        files = (
            f for run in runs for f in self._versions(run) + self._diverged.get(run.run_id, [])
        )
        return sorted({entry for file in files for entry in origin_of(file).entries(*OBSERVED)})

    @functools.cached_property
    def _takes_older(self) -> bool:
        lenient = self.project.machine.core_edits != "retrain" and core_edits()
        return bool(self.plan.suite.on_code_change == "keep" or self._shipped or lenient)

    @functools.cached_property
    def cells(self) -> dict[str, list[Run]]:
        cells = defaultdict(list)
        for run in self.plan.runs.values():
            cells[run.cell].append(run)
        return cells

    def _older_version(self, cell: str) -> dict[str, Path]:
        """If the cell lacks a current record: the newest version that has all of its seeds."""
        runs = self.cells[cell]
        if all(self._current_record(run.name) for run in runs) or self.again & {
            r.name for r in runs
        }:
            return {}
        versions: dict[str, dict[str, Path]] = defaultdict(dict)
        for run in runs:
            for file in filter(functools.partial(self._may_keep, run), self._all_of(run)):
                versions[origin_of(file).version].setdefault(run.name, file)
        whole = [files for files in versions.values() if len(files) == len(runs)]
        return max(
            whole, key=lambda files: max(origin_of(f).finished for f in files.values()), default={}
        )

    def _all_of(self, run: Run) -> list[Path]:
        return self._versions(run) + self._shipped.get(run.run_id, [])

    def _may_keep(self, run: Run, file: Path) -> bool:
        """Never a record of an unchecked core, of another owner's part, or of other options; nor
        one that would leave a parent and its children with different weights."""
        origin, current = origin_of(file), self._current_record(run.name)
        if run.name in self.children and current and origin_of(current).weights != origin.weights:
            return False
        if not self.has_right_parent(file, run):
            return False
        changed = {kind_of(entry) for entry in origin.changes(run, self.project)}
        if "option" in changed or not origin.has_parts_of(run):
            return False
        if origin.entries("core") not in ({}, core_edits()):
            return False
        if self.plan.suite.on_code_change == "keep":
            return True
        lenient = self.project.machine.core_edits != "retrain" and changed == {"core"}
        return lenient or file.name in {each.name for each in self._shipped.get(run.run_id, ())}

    @functools.cached_property
    def reported(self) -> set[tuple[str, str]]:
        """The id and code hash of each run in the suite's last report."""
        if not (table := self._own.with_name("results.csv")).exists() or not self._own.exists():
            return set()
        with table.open(encoding="utf-8", newline="") as file:
            return {(row["run_id"], row.get("code_hash", "")) for row in csv.DictReader(file)}

    def gather_borrowed(self) -> None:
        """Copy the records that other suites or the package have into this suite's folder."""
        for found in filter(None, map(self._record_to_use, self.plan.runs)):
            if not has_content(self._own / found.name):
                write_bytes(self._own / found.name, found.read_bytes())

    def is_shipped(self, name: str) -> bool:
        return self.plan.runs[name].run_id in self._shipped and bool(self._record_to_use(name))

    def tuning_file(self, study: StudyPlan) -> Path:
        return (
            self.project.report(self.plan.name) / "tuning" / f"{self.plan.tuning_key(study)}.json"
        )

    def chosen(self, study: StudyPlan, index: int) -> Candidate | None:
        """The candidate whose runs fill a cell; None until its search has ended."""
        cell = study.cells[index]
        if not cell.tuned:
            return next(iter(cell.candidates), None)
        outcome = self.search(study, index)
        return cell.candidates[outcome["winner"]] if outcome else None

    def search(self, study: StudyPlan, index: int) -> dict[str, Any] | None:
        """A cell's entry in the tuning file. The file counts only if trials' records are gone."""
        if (study.name, index) not in self._searches:
            cell = study.cells[index]
            if not all(self.status(name).has_ended for name in cell.trials):
                written = self._tuned(study.name) if self.again.isdisjoint(cell.trials) else None
                return written[index] if written else None
            self._searches[study.name, index] = self._decide(study, cell)
        return self._searches[study.name, index]

    def _read_tuning_file(self, name: str) -> list[dict[str, Any]] | None:
        study = next(study for study in self.plan.studies if study.name == name)
        if not (file := self.tuning_file(study)).exists():
            return None
        cure = "Delete it and run again."
        written = read_json(file, "tuning file", TUNING_FORMAT, cure)
        unsigned = None if "made_from" in written else checksum(written)  # the earliest have none
        if "cells" not in written or written.get("checksum", unsigned) != checksum(written):
            raise ReplaybenchError(f"tuning file {file} is damaged (it fails its checksum). {cure}")
        if self.plan.suite.on_code_change != "keep":
            for run in (self.plan.runs[trial] for cell in study.cells for trial in cell.trials):
                listed = written.get("made_from", {}).get(run.run_id)
                origin = Origin(listed or {"parts": run.made_from["parts"]}, {}, "", bool(listed))
                if origin.changes(run, self.project) or (
                    not listed and self.status(run.name).is_stale
                ):
                    return None
        return written["cells"]

    def _decide(self, study: StudyPlan, cell: Cell) -> dict[str, Any]:
        """The best mean on the validation split wins, and of equals the first listed."""
        tried = [self._tried(study, each) for each in cell.candidates] if cell.tuned else []
        scores = [
            -1 if each["validation_acc"] is None else each["validation_acc"] for each in tried
        ]
        return {
            "cell": {key: cell.value(key) for key in study.axes},
            "winner": scores.index(max(scores)) if scores else None,
            "candidates": tried,
        }

    def _tried(self, study: StudyPlan, candidate: Candidate) -> dict[str, Any]:
        """A candidate with a diverged trial has no score."""
        assert study.study.search
        trials = [read_record(path) for path in map(self._record_to_use, candidate.trials) if path]
        score, metric = None, study.study.search.metric
        if len(trials) == len(candidate.trials):
            if trials[0][metric] is None:  # a method that is scored only at the end
                metric = "final_acc"
            score = fmean(trial[metric] for trial in trials)
        return {
            "choice": candidate.choice,
            "validation_acc": score,
            "validation_labels": trials[0].get("validation_labels") if trials else None,
            "run_ids": [trial["run_id"] for trial in trials],
        }
