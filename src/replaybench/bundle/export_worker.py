"""Train an export's runs. Its launcher starts this module inside the unpacked project."""

import gzip
import logging
import shutil
import sys
import time
import uuid
from pathlib import Path

from replaybench.bundle.records_archive import outcome_files, write_archive
from replaybench.config.machine import core_count
from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.pending import still_to_do
from replaybench.plan.progress import not_run
from replaybench.plan.records import Records
from replaybench.runner import doctor, summary
from replaybench.runner.benchmark import measured_speed
from replaybench.runner.failures import FAILED, UNAVAILABLE, FailureLog
from replaybench.runner.gpus import usable_gpus
from replaybench.runner.job_plan import WHOLE_QUEUE, JobPlan
from replaybench.runner.supervisor import supervise, workers_for
from replaybench.util.console import short_errors, stop_request
from replaybench.util.files import write_bytes

log = logging.getLogger("replaybench.bundle.export_worker")
ARCHIVE_SECONDS = 2  # reserved for the last write of the archive


def work(project: Project, out: Path, deadline: float | None) -> None:
    """Train the queue until `deadline`, and write the records to the archive `out`.

    The archive is kept up to date throughout, so that a kill loses no finished run.
    """
    folder = project.work / "builds" / uuid.uuid4().hex[:8]
    write_bytes(folder / "plan.json", gzip.decompress((project.root / "plan.json.gz").read_bytes()))
    plan = JobPlan.load(folder)
    suite = plan.plan.name
    archived: list[Path] | None = None

    def update_archive() -> None:
        nonlocal archived
        files = outcome_files(project, suite)
        if files != archived:
            write_archive(out, suite, files)
            archived = files

    update_archive()
    queue = still_to_do(Records(project, plan.plan), plan.jobs[WHOLE_QUEUE])
    plan.jobs = {WHOLE_QUEUE: queue}
    plan.deadline = deadline - ARCHIVE_SECONDS if deadline else None
    plan.save(folder)
    failure_log = FailureLog(folder)
    with stop_request() as stop:
        if queue:
            gpus, cores = usable_gpus(project.machine), core_count()
            workers = workers_for(project.machine, gpus, cores)[: len(queue)]
            log.info("Using %s", doctor.layout(project.machine, gpus, cores))
            if plan.deadline:
                speed = measured_speed(project.machine, next(iter(gpus), None))
                seconds = max(0, plan.deadline - time.time())
                units = len(gpus) or len(workers)
                log.info(summary.forecast(plan.plan, queue, speed, seconds, units))
            supervise(workers, folder, WHOLE_QUEUE, plan.deadline, stop, update_archive)
        failures = failure_log.read(FAILED)
        files = outcome_files(project, suite)
        write_archive(out, suite, files + [project.log(name) for name in failures])
    log.info(summary.progress(Records(project, plan.plan), queue))
    for line in not_run(plan.plan, plan.plan.skipped | failure_log.read(UNAVAILABLE)):
        log.info(line)
    log.info("%s has %d runs. At home, run: replaybench import %s", out, len(files), out.name)
    lines = summary.failures(project, failure_log)
    shutil.rmtree(folder)
    if lines:
        raise ReplaybenchError("\n  ".join(["runs failed. Their logs are in the archive.", *lines]))


if __name__ == "__main__":
    with short_errors():
        if sys.argv[1] == "doctor":
            for line in doctor.examine(Project(Path.cwd())):
                print(line, flush=True)
        else:
            work(Project(Path.cwd()), Path(sys.argv[2]), float(sys.argv[3]))
