"""What a build tells its user: what should fit in its time, and what went wrong."""

import re
from collections import defaultdict

from replaybench.config.project import Project
from replaybench.plan.grid import Plan
from replaybench.plan.pending import QueuedRun, still_to_do
from replaybench.plan.records import Records
from replaybench.plan.speed import Speed
from replaybench.runner.failures import FAILED, FailureLog
from replaybench.util.console import duration

UNSAVED = re.compile("it will start again if it is interrupted: (.*)")
"""What a run's log says if its state cannot be saved."""


def forecast(plan: Plan, queue: list[QueuedRun], speed: Speed, seconds: float, units: int) -> str:
    """Say how many of the runs should fit in `seconds`, on `units` GPUs or CPU workers."""
    total, fitting = 0.0, 0
    for queued in queue:
        run_seconds = speed.seconds(plan.runs[queued.options[0]])
        total += run_seconds / units
        if max(total, run_seconds) <= seconds:
            fitting += 1
    rate = "this machine's measured rate" if speed.is_measured else "a nominal rate"
    return (
        f"Runs to do: {len(queue)}. At {rate}, about {fitting} fit in {duration(seconds)}, "
        f"and all would take {duration(total)}."
    )


def progress(records: Records, queue: list[QueuedRun]) -> str:
    """Say how many of the runs have ended and are left, and which of those could not be saved."""
    left = still_to_do(records, queue)
    advice = " The same command goes on from here." if left else ""
    lines = [f"Runs ended: {len(queue) - len(left)}. Runs left: {len(left)}.{advice}"]
    for name in (name for queued in left for name in queued.options):
        log = records.project.log(name)
        if log.exists() and (cause := UNSAVED.search(log.read_text("utf-8", "replace"))):
            lines.append(
                f"{name} cannot be saved, so it needs a time limit in which it can end: {cause[1]}"
            )
    return "\n".join(lines)


def failures(project: Project, failure_log: FailureLog) -> list[str]:
    """Return a line for each cause of failure, with the first run or job that it hit."""
    by_cause = defaultdict(list)
    for name, cause in failure_log.read(FAILED).items():
        rule_or_method = name.partition("/")[0] if "/" in name else name.split("-")[1]
        by_cause[rule_or_method, cause].append(name)
    lines = []
    for (_, cause), (name, *others) in by_cause.items():
        more = f" and {len(others)} more" if others else ""
        log = project.log(name)
        where = f" Its log: {log.relative_to(project.root)}" if log.exists() else ""
        lines.append(f"{name}{more} failed: {cause.rstrip('.')}.{where}")
    return lines
