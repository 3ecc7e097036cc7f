"""How much of a plan is left, study by study."""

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
    name: str
    stands_in: bool = False
    """For the run of a winner that is not known yet. It is to do even if it has a record."""

    def has_ended(self, records: Records) -> bool:
        return not self.stands_in and records.status(self.name).has_ended


@dataclass
class Status:
    done: int = 0
    stale: int = 0
    to_do: int = 0
    seconds: float = 0.0
    left: list[Run] = field(default_factory=list)
    """The runs that are still to be trained."""
    bytes: float = 0.0


def study_status(
    records: Records, speed: Speed, row_of: Callable[[StudyPlan], str] = lambda study: study.name
) -> dict[str, Status]:
    """Count the runs of each row of studies, and then of all. A row counts a shared run once."""
    runs = defaultdict[str, set[Needed]](set)
    for study in records.plan.studies:
        runs[row_of(study)] |= _runs_in(records, study)
    runs[TOTAL] = set().union(*runs.values())
    return {title: _status(records, own, speed) for title, own in runs.items()}


def _runs_in(records: Records, study: StudyPlan) -> set[Needed]:
    return {each for index in range(len(study.cells)) for each in runs_of(records, study, index)}


def runs_of(records: Records, study: StudyPlan, index: int) -> list[Needed]:
    """A cell's runs. Until its search ends, its first candidate stands for the winner."""
    cell, winner = study.cells[index], records.chosen(study, index)
    if not cell.candidates:
        return []
    finals = [Needed(name, not winner) for name in (winner or cell.candidates[0]).finals]
    return finals + [Needed(name) for name in cell.trials]


def _status(records: Records, runs: set[Needed], speed: Speed) -> Status:
    """A run that one cell needs for itself, and another as a stand-in, counts as the stand-in."""
    status, stores = Status(), {}
    for needed in runs - {Needed(each.name) for each in runs if each.stands_in}:
        run, ended = records.plan.runs[needed.name], needed.has_ended(records)
        if records.status(needed.name).is_stale and not needed.stands_in:
            status.stale += 1
        elif ended:
            status.done += 1
        else:
            status.to_do += 1
        if not ended:
            status.left.append(run)
            status.seconds += speed.seconds(run)
            status.bytes += estimate.run_bytes(run)
            stores[records.project.store(run.source.key)] = estimate.store_bytes(run)
    status.bytes += sum(size for folder, size in stores.items() if not folder.exists())
    return status


def not_run(plan: Plan, unavailable: dict[str, str] | None = None) -> list[str]:
    """A line for each dataset or model that cannot be had: the studies that wait, and the cure.

    By default, those that were known when the plan was made.
    """
    lines = []
    for needed, cure in (plan.skipped if unavailable is None else unavailable).items():
        studies = []
        for study in plan.studies:
            names = set[str | None]()
            for cell in study.cells:
                names |= {cell.settings.dataset, cell.settings.pretrain_dataset}
                for candidate in cell.candidates:
                    names |= plan.runs[candidate.finals[0]].needs
            if needed in names:
                studies.append(study.name)
        if studies:
            lines.append(f"Cells of {', '.join(studies)} cannot run: {cure}")
    return lines
