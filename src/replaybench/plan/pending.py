"""List the runs of a plan that still have to be trained."""

from dataclasses import dataclass

from replaybench.plan.grid import StudyPlan
from replaybench.plan.records import Records


@dataclass(frozen=True)
class QueuedRun:
    """A run to train. Until a cell's search ends, it is one of several options."""

    options: list[str]
    """Run names: just one, or one for each candidate of the search in `study` and `cell`."""
    study: str | None = None
    cell: int = 0
    for_weights: bool = False
    """Whether it has a record, and is trained only because a child needs its weights."""


def cell_runs(
    records: Records, study: StudyPlan, index: int
) -> tuple[list[QueuedRun], list[QueuedRun | None]]:
    """Return a cell's unfinished trials, and its run for each seed or None if that has ended."""

    def unless_ended(name: str) -> QueuedRun | None:
        return None if records.status(name).has_ended else QueuedRun([name])

    cell = study.cells[index]
    if chosen := records.chosen(study, index):
        return [], [unless_ended(name) for name in chosen.finals]
    by_seed = zip(*(candidate.finals for candidate in cell.candidates), strict=True)
    trials = list(filter(None, map(unless_ended, cell.trials)))
    return trials, [QueuedRun(list(options), study.name, index) for options in by_seed]


def without_repeats(runs: list[QueuedRun]) -> list[QueuedRun]:
    """Return the runs in order, each once."""
    return list({(*each.options, each.study, each.cell): each for each in runs}.values())


def runs_left(records: Records) -> list[QueuedRun]:
    """Return every trial and final run of the plan that has not ended."""
    left: list[QueuedRun] = []
    for study in records.plan.studies:
        for index in range(len(study.cells)):
            trials, finals = cell_runs(records, study, index)
            left += [*trials, *filter(None, finals)]
    return without_repeats(left)


def still_to_do(records: Records, queue: list[QueuedRun]) -> list[QueuedRun]:
    """Return the runs of an earlier list that have not ended since."""
    studies = {study.name: study for study in records.plan.studies}

    def has_ended(queued: QueuedRun) -> bool:
        if queued.study is None:
            return records.status(queued.options[0]).has_ended
        outcome = records.search(studies[queued.study], queued.cell)
        return outcome is not None and records.status(queued.options[outcome["winner"]]).has_ended

    return [queued for queued in queue if not has_ended(queued)]
