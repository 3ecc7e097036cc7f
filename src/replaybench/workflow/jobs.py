"""The commands of the Snakemake rules that train, tune and report."""

import contextlib
import functools
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from replaybench.config.machine import core_count
from replaybench.config.project import WEIGHTS, Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.explain import retraining_reason
from replaybench.plan.freeze import without_code_copy
from replaybench.plan.pending import runs_left
from replaybench.plan.records import DIVERGENCE_FORMAT, Records
from replaybench.plan.tuning import tune, tune_finished_searches
from replaybench.plugins import registry
from replaybench.report import manifest
from replaybench.runner.failures import FAILED, UNAVAILABLE, FailureLog
from replaybench.runner.gpus import one_gpu
from replaybench.runner.job_plan import JobPlan
from replaybench.runner.queue import Queue
from replaybench.runner.supervisor import supervise, workers_for
from replaybench.tracking import dvc_stages
from replaybench.util.console import stop_request
from replaybench.util.files import has_content, read_json
from replaybench.workflow.failures import failed_runs

log = logging.getLogger(__name__)
MOST_RUNS_AWAITED = 100  # MLflow takes a few seconds for these


class Job:
    """One Snakemake job. `folder` is its build's, and `name` says what the job is to make."""

    def __init__(self, folder: Path, name: str):
        self.folder, self.name = folder, name
        self.job_plan = JobPlan.load(folder)
        self.plan = self.job_plan.plan
        self.failures = FailureLog(folder)
        if not self.job_plan.gpus and Project(Path.cwd()).machine.device == "auto":
            os.environ["REPLAYBENCH_DEVICE"] = "cpu"
        self.project = Project(Path.cwd(), self.job_plan.output_root)

    def records(self) -> Records:
        """Return the suite's records as they are now."""
        return Records(self.project, self.plan)


def _train(job: Job) -> None:
    """Train one run, a pack of runs or a share of a time-limited build's queue.

    The job fails only if it is one run's and that run fails.
    """
    project, job_plan = job.project, job.job_plan
    queue = Queue(job_plan.records(project), job_plan.queued(job.name), job.failures)
    if paths := queue.claim_next():  # which drops the runs that have ended from the queue
        queue.release(paths.run.name)
    if queue.left:
        with one_gpu(project, job_plan.local_gpus) as gpu, stop_request() as stop:
            gpus, cores = [], 1
            if gpu is not None:
                gpus, cores = [gpu], core_count() // max(1, len(job_plan.local_gpus))
            workers = workers_for(project.machine, gpus, cores)[: len(queue.left)]
            supervise(workers, job.folder, job.name, job_plan.deadline, stop)
    if job.plan.smoke:
        names = {name for queued in job_plan.queued(job.name) for name in queued.options}
        _fail_diverged_plugins(job, names)
        _delete_spare_weights(job, names)
    if job.name in job.plan.runs:
        queue.read_failures()
        if cause := queue.failure_of(job.plan.runs[job.name]):
            raise SystemExit(f"Error: {job.name}: {cause}")


def _fail_diverged_plugins(job: Job, names: set[str]) -> None:
    """Count divergence as failure for user plugins: in a smoke test's few steps, it is a bug."""
    records = job.job_plan.records(job.project)
    for name in names:
        if job.plan.runs[name].user_plugins and (file := records.status(name).divergence):
            with contextlib.suppress(FileNotFoundError):  # a parent's, deleted for another child
                cause = read_json(file, "file", DIVERGENCE_FORMAT, "Delete it.")["message"]
                job.failures.add(FAILED, name, cause)
                file.unlink()


def _delete_spare_weights(job: Job, names: set[str]) -> None:
    """Keep a smoke test from filling the disk. Only child runs and metrics need weights."""
    if registry.every("metric"):
        return
    parents = {run.parent.name for run in job.plan.runs.values() if run.parent}
    for name in names - parents:
        for file in (job.project.runs / name).glob("*.safetensors"):
            file.unlink()


def _check_weights(job: Job) -> None:
    if not has_content(job.project.runs / job.name / WEIGHTS):
        raise ReplaybenchError(
            "the run was trained again and ended with other weights than its record names. They "
            "are in another folder of results/runs; 'dvc pull' fetches the original ones."
        )


def _tune(job: Job) -> None:
    study = next(study for study in job.plan.studies if job.plan.tuning_key(study) == job.name)
    tune(job.records(), study)


def _final_records(job: Job) -> Records:
    """Return the records after training. Only a time-limited build may lack any."""
    needs_all = job.job_plan.deadline is None
    if needs_all and job.failures.causes():
        raise SystemExit("Error: some runs could not be made.")
    job.records().gather_borrowed()
    records = job.records()
    tune_finished_searches(records)
    if needs_all and (left := runs_left(records)):
        cause = retraining_reason(records, job.plan.runs[left[0].options[0]])
        raise ReplaybenchError(f"{cause or 'a record was deleted'} during the build. Run it again.")
    return records


def _end_data(job: Job) -> None:
    if "DVC_STAGE" in os.environ:
        dvc_stages.after_data(job.records())


def _end_runs(job: Job) -> None:
    records = _final_records(job)
    if "DVC_STAGE" in os.environ:
        dvc_stages.after_training(records)


def _write_report_stage(stage: str, job: Job) -> None:
    from replaybench.report.stages import make

    job.plan.skipped.update(job.failures.read(UNAVAILABLE))
    records = _final_records(job) if stage == "aggregate" else job.records()
    job.plan.failed.update(failed_runs(records, job.failures))
    make(stage, records)


def _write_partial_report(job: Job) -> None:
    """Write the report from the runs that ended, with the others marked as failed."""
    from replaybench.report.stages import whole_report

    records = job.records()
    tune_finished_searches(records)
    job.plan.failed.update(failed_runs(records, job.failures))
    whole_report(job.records())


def track(records: Records) -> None:
    """Send MLflow the suite's runs. It is only a view, so it neither fails nor delays a build."""
    if sum(records.status(name).has_ended for name in records.plan.runs) > MOST_RUNS_AWAITED:
        return _track_in_background(records.project, records.plan.name)
    from replaybench.tracking.mlflow_sync import sync

    try:
        sync(records)
    except ReplaybenchError as error:
        log.warning("%s", error)


def _track_in_background(project: Project, suite: str) -> None:
    """Start `replaybench track`. If it is ended early, the next build goes on from there."""
    file = project.log(f"track/{suite}-background")
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as output:
        subprocess.Popen(
            [sys.executable, "-P", "-m", "replaybench", "track", suite],
            cwd=project.root,
            env=without_code_copy(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    log.info("MLflow is sent the runs in the background. Its log: %s", file)


COMMANDS: dict[str, Callable[[Job], None]] = {
    "data": _end_data,
    "train": _train,
    "weights": _check_weights,
    "tune": _tune,
    "runs": _end_runs,
    **{stage: functools.partial(_write_report_stage, stage) for stage in manifest.STAGES},
    "report": _write_partial_report,
    "track": lambda job: track(job.records()),
}
