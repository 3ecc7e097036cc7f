"""Which of a plan's runs have a record, and which candidates won their searches."""

import csv
import functools
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.plan.grid import Candidate, Cell, Plan, StudyPlan
from replaybench.plan.runs import split_name
from replaybench.spec import parts
from replaybench.spec.project import SHIPPED, Project
from replaybench.util.files import digest, has_content, read_json, write_bytes

RECORD_FORMAT = 1
TUNING_FORMAT = 1
DIVERGENCE_FORMAT = 1
NEEDED = ("run_id", "code_hash", "settings", "provenance", "final_acc", "curve", "probes")


def read_record(path: Path) -> dict[str, Any]:
    cure = "Delete it and run again."
    record = read_json(path, "record", RECORD_FORMAT, cure)
    named = split_name(path.stem) or split_name(path.parent.name)
    fault = record_fault(record)
    if not fault and named and named[0] != record["run_id"]:
        fault = "it is another run's"
    if fault:
        raise ReplaybenchError(f"record {path} is damaged ({fault}). {cure}")
    return record


def record_fault(record: dict[str, Any], checksum_needed: bool = False) -> str | None:
    """The earliest records have no checksum."""
    needed = (*NEEDED, "checksum") if checksum_needed else NEEDED
    if lacking := [key for key in needed if key not in record]:
        return f"it has no {', '.join(lacking)}"
    if "checksum" in record and record["checksum"] != checksum(record):
        return "it fails its checksum"
    return None


def checksum(record: dict[str, Any]) -> str:
    """Of the settings and results. Provenance may be edited, to anonymise a submission."""
    return digest({k: v for k, v in record.items() if k not in ("provenance", "checksum")})


def _in(folder: Path) -> list[Path]:
    return list(filter(has_content, folder.glob("*.json")))


class Records:
    """Every suite's records count: a run is the same run wherever it was filed."""

    def __init__(self, project: Project, plan: Plan, again: Iterable[str] = ()):
        """The runs named in `again` are taken to have none. A plan with no name has none at all."""
        self.project, self.plan, self.again = project, plan, set(again)
        self._own = project.report(plan.name) / "records"
        folders = [*sorted(project.root.glob("reports/*/records")), self._own] if plan.name else []
        self._filed: dict[str, dict[str, Path]] = {}
        for path in (path for folder in dict.fromkeys(folders[::-1]) for path in _in(folder)):
            if names := split_name(path.stem):
                self._filed.setdefault(names[0], {}).setdefault(names[1], path)
        shipped = _in(SHIPPED / "reports" / "cpu" / "records") if plan.suite.reuse_baselines else ()
        self._shipped = {
            names[0]: path for path in sorted(shipped) if (names := split_name(path.stem))
        }
        self._diverged = {
            path.stem: path for folder in folders for path in _in(folder.with_name("diverged"))
        }
        self._searches: dict[tuple[str, int], dict[str, Any]] = {}
        self._older = functools.cache(self._newest_older)
        self._tuned = functools.cache(self._read_tuning_file)

    def look_again(self, name: str) -> None:
        """Notice if another process has ended this run for the suite since."""
        run = self.plan.runs[name]
        for code_hash in run.current_hashes if self.plan.name else ():
            if has_content(record := self._own / f"{run.name_under(code_hash)}.json"):
                self._filed.setdefault(run.run_id, {})[code_hash] = record
        for each in (run, *run.ancestors) if self.plan.name else ():
            if (marker := self.project.divergence(self.plan.name, each.name)).exists():
                self._diverged[each.name] = marker

    def divergence(self, name: str) -> Path | None:
        """The file that says that this run diverged, or the one that it starts from."""
        if not self._diverged or self.find(name):
            return None
        run = self.plan.runs[name]
        names = [each.name for each in (run, *run.ancestors) if each.name not in self.again]
        return next(filter(None, map(self._diverged.get, names)), None)

    def has_ended(self, name: str) -> bool:
        return bool(self.find(name) or self.divergence(name))

    def find(self, name: str) -> Path | None:
        run, found = self.plan.runs[name], self._find(name)
        if found is None or name in self.again:
            return None
        if found.parent != self._own and (run.run_id, found.stem[-8:]) in self._reported:
            return None  # the user has deleted this suite's copy, to have it trained again
        return found

    def _find(self, name: str) -> Path | None:
        run = self.plan.runs[name]
        by_code = self._filed.get(run.run_id, {})
        for code_hash in run.current_hashes:
            if code_hash in by_code:
                return by_code[code_hash]
        found = self._shipped.get(run.run_id)
        if not found and by_code and self.plan.suite.on_code_change == "keep":
            found = self._older(name)
        if found and any(map(parts.stands_in, parts.of_run(run.settings))):
            return None  # other code under this name may be the package's
        return found

    @functools.cached_property
    def _reported(self) -> set[tuple[str, str]]:
        """The runs of the suite's last report, whose records it had then."""
        if not (table := self._own.with_name("results.csv")).exists() or not self._own.exists():
            return set()
        with table.open(encoding="utf-8", newline="") as file:
            return {(row["run_id"], row.get("code_hash", "")) for row in csv.DictReader(file)}

    def gather_borrowed(self) -> None:
        """Copy the records that other suites or the package have into this suite's folder."""
        for found in filter(None, map(self.find, self.plan.runs)):
            if found.parent != self._own:
                write_bytes(self._own / found.name, found.read_bytes())

    def _newest_older(self, name: str) -> Path | None:
        """An id omits options at their defaults, and older code may have had other defaults."""
        run = self.plan.runs[name]
        older = {path: read_record(path) for path in self._filed.get(run.run_id, {}).values()}
        alike = [
            path
            for path, record in older.items()
            if all(record["settings"].get(k, v) == v for k, v in run.settings.options.items())
        ]
        return max(
            alike, key=lambda path: older[path]["provenance"].get("finished", ""), default=None
        )

    def is_shipped(self, name: str) -> bool:
        return self.plan.runs[name].run_id in self._shipped and bool(self.find(name))

    def is_stale(self, name: str) -> bool:
        """The run was made, but only by other code."""
        run = self.plan.runs[name]
        if found := self.find(name):
            return not found.stem.endswith(run.current_hashes)
        return run.run_id in self._filed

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
            if not all(self.has_ended(name) for name in cell.trials):
                written = self._tuned(study.name) if self.again.isdisjoint(cell.trials) else None
                return written[index] if written else None
            self._searches[study.name, index] = self._decide(study, cell)
        return self._searches[study.name, index]

    def _read_tuning_file(self, name: str) -> list[dict[str, Any]] | None:
        file = self.tuning_file(next(study for study in self.plan.studies if study.name == name))
        if not file.exists():
            return None
        cure = "Delete it and run again."
        written = read_json(file, "tuning file", TUNING_FORMAT, cure)
        if "cells" not in written or written.get("checksum", checksum(written)) != checksum(
            written
        ):
            raise ReplaybenchError(f"tuning file {file} is damaged (it fails its checksum). {cure}")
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
        trials = [read_record(path) for path in map(self.find, candidate.trials) if path]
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
