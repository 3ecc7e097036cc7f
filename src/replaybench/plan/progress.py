"""Count the runs of a plan that are done, stale or still to do."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from replaybench.plan import estimate
from replaybench.plan.grid import Plan, StudyPlan
from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.plan.speed import Speed

TOTAL = "all (shared runs once)"


class Needed(NamedTuple):
    """A run that a cell needs."""

    name: str
    stands_in: bool = False
    """Whether it stands for a search's unknown winner, and so is to do even with a record."""

    def has_ended(self, records: Records) -> bool:
        """Return whether the cell needs no more work on this run."""
        return not self.stands_in and records.status(self.name).has_ended


@dataclass
class Progress:
    """Counts of runs, and the time and disk space that the unfinished ones will take."""

    done: int = 0
    stale: int = 0
    to_do: int = 0
    seconds: float = 0.0
    left: list[Run] = field(default_factory=list)
    """The runs that are still to be trained."""
    bytes: float = 0.0


def study_status(
    records: Records, speed: Speed, row_of: Callable[[StudyPlan], str] = lambda study: study.name
) -> dict[str, Progress]:
    """Return the progress of each group of studies that `row_of` names, and then the TOTAL."""
    runs = defaultdict[str, set[Needed]](set)
    for study in records.plan.studies:
        for index in range(len(study.cells)):
            runs[row_of(study)].update(runs_of(records, study, index))
    runs[TOTAL] = set().union(*runs.values())
    return {title: _progress(records, own, speed) for title, own in runs.items()}


def runs_of(records: Records, study: StudyPlan, index: int) -> list[Needed]:
    """Return a cell's runs. Until its search ends, its first candidate stands for the winner."""
    cell, winner = study.cells[index], records.chosen(study, index)
    if not cell.candidates:
        return []
    finals = [Needed(name, not winner) for name in (winner or cell.candidates[0]).finals]
    return finals + [Needed(name) for name in cell.trials]


def _progress(records: Records, runs: set[Needed], speed: Speed) -> Progress:
    """A run that one cell needs for itself, and another as a stand-in, counts as the stand-in."""
    progress, caches = Progress(), {}
    for needed in runs - {Needed(each.name) for each in runs if each.stands_in}:
        run, ended = records.plan.runs[needed.name], needed.has_ended(records)
        if records.status(needed.name).is_stale and not needed.stands_in:
            progress.stale += 1
        elif ended:
            progress.done += 1
        else:
            progress.to_do += 1
        if not ended:
            progress.left.append(run)
            progress.seconds += speed.seconds(run)
            progress.bytes += estimate.run_bytes(run)
            caches[records.project.store(run.source.key)] = estimate.store_bytes(run)
    progress.bytes += sum(size for folder, size in caches.items() if not folder.exists())
    return progress


def not_run(plan: Plan, unavailable: dict[str, str] | None = None) -> list[str]:
    """Return a line for each unavailable dataset or model, with the studies that need it.

    `unavailable` gives the reason for each by its name. By default it is `plan.skipped`.
    """
    lines = []
    for name, reason in (plan.skipped if unavailable is None else unavailable).items():
        if studies := [study.name for study in plan.studies if name in _inputs(plan, study)]:
            lines.append(f"Cells of {', '.join(studies)} cannot run: {reason}")
    return lines


def _inputs(plan: Plan, study: StudyPlan) -> set[str | None]:
    names: set[str | None] = set()
    for cell in study.cells:
        names |= {cell.settings.dataset, cell.settings.pretrain_dataset}
        for candidate in cell.candidates:
            names |= plan.runs[candidate.finals[0]].needs
    return names
