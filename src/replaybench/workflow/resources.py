"""What a job asks of the machine, or of a cluster."""

import math
import time

from replaybench.plan import estimate
from replaybench.workflow.build import Build

MOST_CACHED = 16e9  # bytes of a store that a job asks memory for; the rest is read from disk


def minutes(call: Build, job: str) -> int:
    """A run that is cut short resumes."""
    if call.work.deadline is not None:
        wanted = 2 + math.ceil(max(0, call.work.deadline - time.time()) / 60)
    else:
        runs = (call.plan.runs[queued.options[0]] for queued in call.work.queued(job))
        wanted = 15 + math.ceil(3 * sum(map(call.speed.seconds, runs)) / 60)
    return min(wanted, call.project.machine.job_minutes)


def megabytes(call: Build, job: str) -> int:
    queue = call.work.jobs.get(job, [])
    runs = [call.plan.runs[name] for queued in queue for name in queued.options]
    store = max(map(estimate.store_bytes, runs), default=0)
    held = max(map(estimate.held_bytes, runs), default=0)
    workers = 4000 * (1 + call.project.machine.workers_per_gpu) if call.work.gpus else 2000
    return workers + math.ceil((min(store, MOST_CACHED) + held) / 1e6)


def conversion_minutes(call: Build, store: str) -> int:
    """Converting a dataset cannot resume, so it asks for time by the number of images."""
    wanted = 60 + call.plan.sources[store].train_images // 2000
    return min(wanted, call.project.machine.job_minutes)


def conversion_megabytes(call: Build, store: str) -> int:
    """Converting a dataset holds an index of its images."""
    return 8000 + call.plan.sources[store].train_images // 500


def threads(call: Build) -> int:
    """For a pack. A local GPU job takes its cores beyond Snakemake's count."""
    machine, work = call.project.machine, call.work
    return machine.workers_per_gpu if work.gpus and not work.local_gpus else machine.threads
