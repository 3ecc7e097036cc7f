"""Find the runs that a build could not make, for the report that it writes nonetheless."""

from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.runner.failures import FailureLog


def failed_runs(records: Records, failures: FailureLog) -> dict[str, str]:
    """Return the cause for each run that failed, or whose parent or data could not be made."""
    causes = failures.causes()
    for job in list(causes):
        if job.startswith("download/"):  # one file's failure is its whole dataset's
            causes[job.rpartition("/")[0]] = causes[job]
    failed = {}
    for name, run in records.plan.runs.items() if causes else ():
        jobs = [job for each in (run, *run.ancestors) for job in _job_names(records, each)]
        found = [causes[each] for each in (*jobs, *run.needs) if each in causes]
        if found and not records.status(name).has_ended:
            failed[name] = found[0]
    return failed


def _job_names(records: Records, run: Run) -> list[str]:
    """Return the names under which the log has a failure of the run, or of a job for its inputs."""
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
