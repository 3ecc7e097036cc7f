"""What each rule's job does. Each imports only what it uses."""

import contextlib
import logging
import subprocess
import sys
from pathlib import Path

from replaybench.config.machine import core_count
from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError, UnavailableError
from replaybench.plan.explain import retraining_reason
from replaybench.plan.freeze import without_code_copy
from replaybench.plan.pending import runs_left
from replaybench.plan.records import DIVERGENCE_FORMAT, Records
from replaybench.plan.smoke import TRAIN_PER_CLASS
from replaybench.plan.tuning import tune, tune_finished_searches
from replaybench.plugins import registry
from replaybench.runner.failures import FAILED, UNAVAILABLE, FailureLog
from replaybench.runner.gpus import one_gpu
from replaybench.runner.job_plan import JobPlan
from replaybench.runner.queue import Queue
from replaybench.runner.supervisor import supervise, workers_for
from replaybench.settings.datasets import Source
from replaybench.util.console import stop_request
from replaybench.util.files import read_json, replacing
from replaybench.workflow.failures import failed_runs

log = logging.getLogger(__name__)
MOST_RUNS_AWAITED = 100  # MLflow takes a few seconds for these


def train(project: Project, work: JobPlan, folder: Path, job: str) -> None:
    """A lone run, a pack or a share of a time box. Only a lone run's failure is its job's."""
    queue = Queue(work.records(project), work.queued(job), FailureLog(folder))
    if paths := queue.claim_next():
        queue.release(paths.run.name)
    if queue.left:
        with one_gpu(project, work.local_gpus) as gpu, stop_request() as stop:
            cores = 1 if gpu is None else core_count() // max(1, len(work.local_gpus))
            workers = workers_for(project.machine, [] if gpu is None else [gpu], cores)
            supervise(workers[: len(queue.left)], folder, job, work.deadline, stop)
    if work.plan.smoke:
        _fail_diverged_plugins(project, work, job, FailureLog(folder))
        _delete_spare_weights(project, work, job)
    queue.read_failures()
    if (run := work.plan.runs.get(job)) and (cause := queue.why_hopeless(run)):
        raise SystemExit(f"Error: {job}: {cause}")


def _fail_diverged_plugins(project: Project, work: JobPlan, job: str, failures: FailureLog) -> None:
    """A user's plugin that diverges in a smoke test's few steps has a fault, such as a NaN loss."""
    records = work.records(project)
    for name in {name for queued in work.queued(job) for name in queued.options}:
        if work.plan.runs[name].user_plugins and (note := records.status(name).divergence):
            with contextlib.suppress(FileNotFoundError):  # a parent's note, taken for another child
                cause = read_json(note, "file", DIVERGENCE_FORMAT, "Delete it.")["message"]
                failures.note(FAILED, name, cause)
                note.unlink()


def _delete_spare_weights(project: Project, work: JobPlan, job: str) -> None:
    """A smoke test of large networks would fill the disk. Children and metrics may need theirs."""
    if registry.every("metric"):
        return
    parents = {run.parent.name for run in work.plan.runs.values() if run.parent}
    for name in {name for queued in work.queued(job) for name in queued.options} - parents:
        for file in (project.runs / name).glob("*.safetensors"):
            file.unlink()


def prepare(stage: str, project: Project, work: JobPlan, folder: Path, name: str) -> None:
    from replaybench.runner import prepare

    runs, shared = work.plan.runs.values(), Project(project.root)
    if stage == "download":
        prepare.ensure_download(shared, name.partition("/")[0])
    elif stage == "pretrained":
        users = {
            project.pretrained(model).stem: (run, model) for run in runs for model in run.models
        }
        prepare.ensure_pretrained(project, *users[name])
    elif stage == "store":
        prepare.ensure_cache(shared, work.plan.sources[name])
    elif stage == "sample":
        full = prepare.ensure_cache(shared, work.plan.cut_from[name])
        _cut_sample(project, work.plan.sources[name], full)
    elif stage == "features":
        with one_gpu(project, work.local_gpus):
            prepare.ensure_features(project, next(run for run in runs if run.features == name))
    elif stage == "stream":
        prepare.ensure_stream(project, next(run for run in runs if run.stream == name))
    else:
        queued = [work.plan.runs[n] for each in work.jobs.values() for q in each for n in q.options]
        for run in (each for child in queued for each in (child, *child.ancestors)):
            if not run.needs & (failures := FailureLog(folder)).read(UNAVAILABLE).keys():
                try:
                    prepare.fetch_all(project, run)
                except UnavailableError as error:
                    failures.note(UNAVAILABLE, error.needed, str(error))


def _cut_sample(project: Project, small: Source, full: Path) -> None:
    from replaybench.data.cache import DatasetCache
    from replaybench.data.sample import write_sample

    with replacing(project.store(small.key), project.work) as folder:
        write_sample(DatasetCache(full), folder, small.classes, small.domains, TRAIN_PER_CLASS)


def settle(project: Project, work: JobPlan, key: str) -> None:
    plan = work.plan
    tune(Records(project, plan), next(s for s in plan.studies if plan.tuning_key(s) == key))


def collect(project: Project, work: JobPlan, folder: Path) -> Records:
    """The suite's records, once training is over. Only a time box goes on with some missing."""
    failures = FailureLog(folder)
    if work.deadline is None and (failures.read(FAILED) or failures.read(UNAVAILABLE)):
        raise SystemExit("Error: some runs could not be made.")
    Records(project, work.plan).gather_borrowed()
    tune_finished_searches(records := Records(project, work.plan))
    if work.deadline is None and (left := runs_left(records)):
        cause = retraining_reason(records, work.plan.runs[left[0].options[0]])
        raise ReplaybenchError(f"{cause or 'a record was deleted'} during the build. Run it again.")
    return records


def report_with_failures(project: Project, work: JobPlan, folder: Path) -> None:
    """Write the report from the runs that ended, with the others marked as failed."""
    from replaybench.report.stages import whole_report

    tune_finished_searches(records := Records(project, work.plan))
    work.plan.failed.update(failed_runs(records, FailureLog(folder)))
    whole_report(Records(project, work.plan))


def track(records: Records) -> None:
    """Send MLflow the suite's runs. It is only a view, so it neither fails nor delays a build."""
    project, suite = records.project, records.plan.name
    if sum(records.status(each).has_ended for each in records.plan.runs) > MOST_RUNS_AWAITED:
        return _track_in_background(project, suite)
    from replaybench.tracking import mlflow_sync

    try:
        mlflow_sync.sync(records)
    except ReplaybenchError as error:
        log.warning("%s", error)


def _track_in_background(project: Project, suite: str) -> None:
    """If that process is ended early, the next build goes on from there."""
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
