"""What a limited time is expected to yield, and what it did."""

from replaybench.jobs.setbacks import Setbacks
from replaybench.jobs.workplan import QueuedRun, still_to_do
from replaybench.plan.grid import Plan
from replaybench.plan.records import Records
from replaybench.plan.speed import Speed
from replaybench.util.console import duration


def forecast(plan: Plan, queue: list[QueuedRun], speed: Speed, seconds: float, units: int) -> str:
    """`units` is the number of GPUs, or of CPU workers."""
    total, fitting = 0.0, 0
    for queued in queue:
        own = speed.seconds(plan.runs[queued.options[0]])
        total += own / units
        fitting += max(total, own) <= seconds
    rate = "this machine's measured rate" if speed.is_measured else "a nominal rate"
    return (
        f"{len(queue)} runs are to do. At {rate}, about {fitting} fit in {duration(seconds)}, "
        f"and all would take {duration(total)}."
    )


def outcome(records: Records, setbacks: Setbacks, queue: list[QueuedRun]) -> list[str]:
    """Lines for the user, once time is up."""
    left = len(still_to_do(records, queue))
    lines = [f"{len(queue) - left} runs have ended, and {left} are left."]
    if left:
        lines[0] += " The same command goes on from here."
    for name, cause in setbacks.failures().items():
        log = records.project.log(name)
        lines.append(f"{name} failed: {cause.rstrip('.')}. See {log}")
    return lines + not_run(records.plan, setbacks.unavailable())


def not_run(plan: Plan, unavailable: dict[str, str]) -> list[str]:
    """A line for each dataset or model that cannot be had: the studies that wait, and the cure."""
    lines = []
    for needed, cure in (plan.skipped | unavailable).items():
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
