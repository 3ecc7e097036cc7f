"""Which runs a call could not make, and why, for the report that it writes nonetheless."""

from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.runner.failures import FAILED, UNAVAILABLE, FailureLog


def failed_runs(records: Records, failures: FailureLog) -> dict[str, str]:
    """Return the cause for each run that failed, or whose parent or data could not be made."""
    causes = failures.read(UNAVAILABLE) | failures.read(FAILED)
    for job in list(causes):
        if job.startswith("download/"):
            causes[job.rpartition("/")[0]] = causes[job]
    failed = {}
    for name, run in records.plan.runs.items() if causes else ():
        needed = [step for each in (run, *run.ancestors) for step in _steps(records, each)]
        cause = next(filter(None, map(causes.get, [*needed, *run.needs])), None)
        if cause and not records.status(name).has_ended:
            failed[name] = cause
    return failed


def _steps(records: Records, run: Run) -> list[str]:
    """The names under which a failure of the run, or of a job for its inputs, is noted."""
    full = records.plan.cut_from.get(run.source.key, run.source)
    return [
        run.name,
        f"download/{run.source.dataset}",
        f"store/{full.key}",
        f"sample/{run.source.key}",
        f"stream/{run.stream}",
        f"features/{run.features}",
        *(f"pretrained/{records.project.pretrained(model).stem}" for model in run.models),
    ]
