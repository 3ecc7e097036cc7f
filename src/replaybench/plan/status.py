"""How much of a plan is left, study by study."""

from dataclasses import dataclass

from replaybench.plan import estimate
from replaybench.plan.grid import StudyPlan
from replaybench.plan.records import Records
from replaybench.plan.speed import Speed

TOTAL = "all (shared runs once)"


@dataclass
class Status:
    done: int = 0
    stale: int = 0
    to_do: int = 0
    seconds: float = 0.0
    bytes: float = 0.0


def study_status(records: Records, speed: Speed) -> dict[str, Status]:
    names = {study.name: _names(records, study) for study in records.plan.studies}
    names[TOTAL] = set().union(*names.values())
    waiting = {study.name: _stand_ins(records, study) for study in records.plan.studies}
    waiting[TOTAL] = set().union(*waiting.values())
    return {title: _status(records, own, waiting[title], speed) for title, own in names.items()}


def _names(records: Records, study: StudyPlan) -> set[str]:
    return {name for index in range(len(study.cells)) for name in runs_of(records, study, index)}


def _stand_ins(records: Records, study: StudyPlan) -> set[str]:
    """Runs that stand for an unknown winner's, and so are to do even if they have a record."""
    searching = (cell for index, cell in enumerate(study.cells) if not records.chosen(study, index))
    return {name for cell in searching if cell.candidates for name in cell.candidates[0].finals}


def runs_of(records: Records, study: StudyPlan, index: int) -> list[str]:
    """A cell's runs. Until its search ends, its first candidate stands for the winner."""
    cell = study.cells[index]
    if not cell.candidates:
        return []
    return (records.chosen(study, index) or cell.candidates[0]).finals + cell.trials


def _status(records: Records, names: set[str], stand_ins: set[str], speed: Speed) -> Status:
    status, stores = Status(), {}
    for name in names:
        run, ended = records.plan.runs[name], records.has_ended(name) and name not in stand_ins
        if records.is_stale(name) and name not in stand_ins:
            status.stale += 1
        elif ended:
            status.done += 1
        else:
            status.to_do += 1
        if not ended:
            status.seconds += speed.seconds(run)
            status.bytes += estimate.run_bytes(run)
            stores[records.project.store(run.source.key)] = estimate.store_bytes(run)
    status.bytes += sum(size for folder, size in stores.items() if not folder.exists())
    return status
