"""The time, memory and threads that a job asks of the machine, or of a cluster."""

import math
import time

from replaybench.plan import estimate
from replaybench.workflow.build import Build

MOST_CACHED = 16e9  # bytes of a dataset cache that a job asks memory for; the rest stays on disk


def gpus(build: Build) -> int:
    """Return the number of GPUs for a job that can use one."""
    return min(1, build.job_plan.gpus)


def minutes(build: Build, job: str) -> int:
    """Return a training job's time limit. It may be too short, since runs resume."""
    if build.job_plan.deadline is not None:
        wanted = 2 + math.ceil(max(0, build.job_plan.deadline - time.time()) / 60)
    else:
        runs = (build.plan.runs[queued.options[0]] for queued in build.job_plan.queued(job))
        wanted = 15 + math.ceil(3 * sum(map(build.speed.seconds, runs)) / 60)
    return min(wanted, build.project.machine.job_minutes)


def megabytes(build: Build, job: str) -> int:
    """Return a training job's memory: its processes, its images and its largest method."""
    queue = build.job_plan.jobs.get(job, [])
    runs = [build.plan.runs[name] for queued in queue for name in queued.options]
    images = max(map(estimate.store_bytes, runs), default=0)
    method = max(map(estimate.held_bytes, runs), default=0)
    processes = 4000 * (1 + build.project.machine.workers_per_gpu) if gpus(build) else 2000
    return processes + math.ceil((min(images, MOST_CACHED) + method) / 1e6)


def threads(build: Build) -> int:
    """Return a pack's threads. A local GPU job takes its cores beyond Snakemake's count."""
    on_cluster_gpu = gpus(build) and not build.job_plan.local_gpus
    machine = build.project.machine
    return machine.workers_per_gpu if on_cluster_gpu else machine.threads


def conversion_minutes(build: Build, cache: str) -> int:
    """Return the time limit for building a dataset cache, which cannot resume."""
    wanted = 60 + build.plan.sources[cache].train_images // 2000
    return min(wanted, build.project.machine.job_minutes)


def conversion_megabytes(build: Build, cache: str) -> int:
    """Return the memory for building a dataset cache, which holds an index of its images."""
    return 8000 + build.plan.sources[cache].train_images // 500


def encoding_minutes(build: Build) -> int:
    """Return the time limit for encoding a dataset into features."""
    return min(60 if gpus(build) else 600, build.project.machine.job_minutes)
