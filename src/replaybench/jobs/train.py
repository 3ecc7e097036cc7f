"""The training jobs: one run, a pack of them, or a share of a time box."""

import threading
from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.jobs.gpus import one_gpu
from replaybench.jobs.queue import Queue
from replaybench.jobs.setbacks import Setbacks
from replaybench.jobs.supervisor import stop_when_supervisor_does, supervise, workers_for
from replaybench.jobs.workplan import WHOLE_QUEUE, WorkPlan
from replaybench.plan.records import Records
from replaybench.spec.machine import core_count
from replaybench.spec.project import Project
from replaybench.util.console import stop_request


def train(project: Project, work: WorkPlan, folder: Path, job: str) -> None:
    """Fails if one of the job's runs could not be made. Divergence is an outcome, not a failure."""
    queue = Queue(Records(project, work.plan), work.jobs[job], Setbacks(folder))
    runs = [work.plan.runs[name] for queued in queue.left for name in queued.options]
    with one_gpu(project, work.local_gpus) as gpu, stop_request() as stop:
        if gpu is not None and len(queue.left) > 1:
            _supervise(project, work, folder, job, gpu, stop)
        else:
            _train_here(queue, stop)
    names = {each.name for run in runs for each in (run, *run.ancestors)}
    needs = {name for run in runs for name in run.needs}
    lines = [cure for name, cure in queue.setbacks.unavailable().items() if name in needs]
    for name, cause in (queue.setbacks.failures() | queue.failures).items():
        if name in names:
            log = project.log(name).relative_to(project.root)
            lines.append(f"{name}: {cause.rstrip('.')}. See {log}")
    if lines:
        raise ReplaybenchError("\n".join(lines))


def train_until_deadline(project: Project, work: WorkPlan, folder: Path) -> None:
    """One core's or one GPU's share of a time box. Its setbacks are told when the call ends."""
    with one_gpu(project, work.local_gpus) as gpu, stop_request() as stop:
        _supervise(project, work, folder, WHOLE_QUEUE, gpu, stop)


def serve(project: Project, folder: Path, job: str, workers_on_gpu: int) -> None:
    """What a supervisor's worker process runs."""
    work = WorkPlan.load(folder)
    queue = Queue(Records(project, work.plan), work.jobs[job], Setbacks(folder))
    with stop_request() as stop:
        stop_when_supervisor_does(stop)
        _train_here(queue, stop, work.deadline, workers_on_gpu)


def _supervise(
    project: Project, work: WorkPlan, folder: Path, job: str, gpu: str | None, stop: threading.Event
) -> None:
    if gpu is None:
        workers = workers_for(project.machine, [], cores=1)
    else:
        workers = workers_for(project.machine, [gpu], core_count() // max(1, len(work.local_gpus)))
    if not supervise(workers[: len(work.jobs[job])], folder, job, work.deadline, stop):
        raise ReplaybenchError("a worker kept dying. Run 'replaybench doctor'.")


def _train_here(
    queue: Queue, stop: threading.Event, deadline: float | None = None, workers_on_gpu: int = 1
) -> None:
    if paths := queue.claim_next():
        queue.release(paths.run.name)
    if queue.left:  # torch loads only if there is something to train, and after the GPU is chosen
        from replaybench.jobs.worker import Worker

        Worker(queue, deadline, workers_on_gpu).run(stop)
