"""The commands of the Snakemake rules that download and prepare data."""

from collections.abc import Callable

from replaybench.config.project import Project
from replaybench.data.cache import DatasetCache
from replaybench.data.sample import write_sample
from replaybench.errors import UnavailableError
from replaybench.plan.smoke import TRAIN_PER_CLASS
from replaybench.runner import prepare
from replaybench.runner.failures import UNAVAILABLE
from replaybench.runner.gpus import one_gpu
from replaybench.runner.job_plan import WHOLE_QUEUE
from replaybench.util.files import replacing
from replaybench.workflow.jobs import Job


def _download(job: Job) -> None:
    prepare.ensure_download(Project(job.project.root), job.name.partition("/")[0])


def _download_model(job: Job) -> None:
    for run in job.plan.runs.values():
        for model in run.models:
            if job.project.pretrained(model).stem == job.name:
                return prepare.ensure_pretrained(job.project, run, model)


def _download_all(job: Job) -> None:
    """Download what the queue of a time-limited build needs, as far as it is available."""
    names = [name for queued in job.job_plan.jobs[WHOLE_QUEUE] for name in queued.options]
    for child in map(job.plan.runs.__getitem__, names):
        for run in (child, *child.ancestors):
            if run.needs.isdisjoint(job.failures.read(UNAVAILABLE)):
                try:
                    prepare.ensure_downloads(job.project, run)
                except UnavailableError as error:
                    job.failures.add(UNAVAILABLE, error.needed, str(error))


def _build_cache(job: Job) -> None:
    prepare.ensure_cache(Project(job.project.root), job.plan.sources[job.name])


def _cut_sample(job: Job) -> None:
    full = prepare.ensure_cache(Project(job.project.root), job.plan.cut_from[job.name])
    small = job.plan.sources[job.name]
    with replacing(job.project.store(small.key), job.project.work) as folder:
        write_sample(DatasetCache(full), folder, small.classes, small.domains, TRAIN_PER_CLASS)


def _build_stream(job: Job) -> None:
    run = next(run for run in job.plan.runs.values() if run.stream == job.name)
    prepare.ensure_stream(job.project, run)


def _extract_features(job: Job) -> None:
    run = next(run for run in job.plan.runs.values() if run.features == job.name)
    with one_gpu(job.project, job.job_plan.local_gpus):
        prepare.ensure_features(job.project, run)


COMMANDS: dict[str, Callable[[Job], None]] = {
    "download": _download,
    "pretrained": _download_model,
    "fetch": _download_all,
    "store": _build_cache,
    "sample": _cut_sample,
    "stream": _build_stream,
    "features": _extract_features,
}
