"""What each rule's job does. Each imports only what it uses."""

import logging
from pathlib import Path

from replaybench.errors import ReplaybenchError, UnavailableError
from replaybench.jobs.machine.gpus import one_gpu
from replaybench.jobs.runner.queue import Queue
from replaybench.jobs.runner.setbacks import FAILED, UNAVAILABLE, Setbacks
from replaybench.jobs.runner.supervisor import supervise, workers_for
from replaybench.jobs.runner.workplan import WorkPlan
from replaybench.plan.pending import runs_left
from replaybench.plan.records import Records
from replaybench.plan.tuning import tune, tune_finished_searches
from replaybench.plan.why import why_again
from replaybench.spec.machine import core_count
from replaybench.spec.project import Project
from replaybench.util.console import stop_request

log = logging.getLogger(__name__)


def train(project: Project, work: WorkPlan, folder: Path, job: str) -> None:
    """A lone run, a pack or a share of a time box. Only a lone run's failure is its job's."""
    queue = Queue(work.records(project), work.queued(job), Setbacks(folder))
    if paths := queue.claim_next():
        queue.release(paths.run.name)
    if queue.left:
        with one_gpu(project, work.local_gpus) as gpu, stop_request() as stop:
            cores = 1 if gpu is None else core_count() // max(1, len(work.local_gpus))
            workers = workers_for(project.machine, [] if gpu is None else [gpu], cores)
            supervise(workers[: len(queue.left)], folder, job, work.deadline, stop)
    queue.read_setbacks()
    if (run := work.plan.runs.get(job)) and (cause := queue.why_hopeless(run)):
        raise SystemExit(f"Error: {job}: {cause}")


def prepare(stage: str, project: Project, work: WorkPlan, folder: Path, name: str) -> None:
    from replaybench.jobs.runner import prepare

    runs = work.plan.runs.values()
    if stage == "download":
        prepare.ensure_download(project, name.partition("/")[0])
    elif stage == "pretrained":
        users = {
            project.pretrained(model).stem: (run, model) for run in runs for model in run.models
        }
        prepare.ensure_pretrained(project, *users[name])
    elif stage == "store":
        prepare.ensure_store(project, next(run.source for run in runs if run.source.key == name))
    elif stage == "features":
        with one_gpu(project, work.local_gpus):
            prepare.ensure_features(project, next(run for run in runs if run.features == name))
    elif stage == "stream":
        prepare.ensure_stream(project, next(run for run in runs if run.stream == name))
    else:
        queued = [work.plan.runs[n] for each in work.jobs.values() for q in each for n in q.options]
        for run in (each for child in queued for each in (child, *child.ancestors)):
            if not run.needs & (setbacks := Setbacks(folder)).read(UNAVAILABLE).keys():
                try:
                    prepare.fetch_all(project, run)
                except UnavailableError as error:
                    setbacks.note(UNAVAILABLE, error.needed, str(error))


def settle(project: Project, work: WorkPlan, key: str) -> None:
    plan = work.plan
    tune(Records(project, plan), next(s for s in plan.studies if plan.tuning_key(s) == key))


def collect(project: Project, work: WorkPlan, folder: Path) -> Records:
    """The suite's records, once training is over. Only a time box goes on with some missing."""
    setbacks = Setbacks(folder)
    if work.deadline is None and (setbacks.read(FAILED) or setbacks.read(UNAVAILABLE)):
        raise SystemExit("Error: some runs could not be made.")
    Records(project, work.plan).gather_borrowed()
    tune_finished_searches(records := Records(project, work.plan))
    if work.deadline is None and (left := runs_left(records)):
        cause = why_again(records, work.plan.runs[left[0].options[0]])
        raise ReplaybenchError(f"{cause or 'a record was deleted'} during the build. Run it again.")
    return records


def track(records: Records) -> None:
    """MLflow is only a view, so its faults fail no build. The next call tries again."""
    from replaybench.tracking import view

    try:
        view.sync(records)
    except ReplaybenchError as error:
        log.warning("%s", error)
