"""What an export's launcher starts, inside the unpacked project."""

import gzip
import logging
import shutil
import sys
import time
import uuid
from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.jobs import doctor, progress
from replaybench.jobs.gpus import usable_gpus
from replaybench.jobs.setbacks import Setbacks
from replaybench.jobs.supervisor import supervise, workers_for
from replaybench.jobs.trials import measured_speed
from replaybench.jobs.workplan import WHOLE_QUEUE, WorkPlan, still_to_do
from replaybench.offline import residuals
from replaybench.offline.archive import outcome_files, write_archive
from replaybench.plan.records import Records
from replaybench.spec.machine import core_count
from replaybench.spec.project import Project
from replaybench.util.console import short_errors, stop_request
from replaybench.util.files import write_bytes

log = logging.getLogger("replaybench.offline.work")
ARCHIVE_SECONDS = 2  # kept back for the last write of the archive


def work(project: Project, out: Path, deadline: float | None) -> None:
    """The archive is kept up to date throughout, so that a kill loses no finished run."""
    folder = project.work / "calls" / uuid.uuid4().hex[:8]
    write_bytes(folder / "plan.json", gzip.decompress((project.root / "plan.json.gz").read_bytes()))
    plan = WorkPlan.load(folder)
    suite, archived = plan.plan.name, [Path()]

    def archive() -> None:
        if (files := outcome_files(project, suite)) != archived:
            write_archive(out, suite, files)
            archived[:] = files

    archive()
    with project.lock("residuals"):
        for file in sorted(project.root.glob(f"data/stores/*/*{residuals.SUFFIX}")):
            residuals.restore(file)
    queue = still_to_do(Records(project, plan.plan), plan.jobs[WHOLE_QUEUE])
    plan.jobs = {WHOLE_QUEUE: queue}
    plan.deadline = deadline - ARCHIVE_SECONDS if deadline else None
    plan.save(folder)
    setbacks, all_well = Setbacks(folder), True
    with stop_request() as stop:
        if queue:
            gpus, cores = usable_gpus(project.machine), core_count()
            workers = workers_for(project.machine, gpus, cores)[: len(queue)]
            log.info("Using %s", doctor.layout(project.machine, gpus, cores))
            if plan.deadline:
                speed = measured_speed(project.machine, next(iter(gpus), None))
                seconds, units = max(0, plan.deadline - time.time()), len(gpus) or len(workers)
                log.info(progress.forecast(plan.plan, queue, speed, seconds, units))
            all_well = supervise(workers, folder, WHOLE_QUEUE, plan.deadline, stop, archive)
        failures = setbacks.failures()
        files = outcome_files(project, suite)
        write_archive(out, suite, files + [project.log(name) for name in failures])
    for line in progress.outcome(Records(project, plan.plan), setbacks, queue):
        log.info(line)
    log.info("%s has %d runs. At home, run: replaybench import %s", out, len(files), out.name)
    shutil.rmtree(folder)
    if not all_well:
        raise ReplaybenchError("a worker kept dying. Run the export's 'replaybench doctor'.")
    if failures:
        raise ReplaybenchError(f"{len(failures)} runs failed. Their logs are in the archive.")


if __name__ == "__main__":
    with short_errors():
        if sys.argv[1] == "doctor":
            for line in doctor.examine(Project(Path.cwd())):
                print(line, flush=True)
        else:
            work(Project(Path.cwd()), Path(sys.argv[2]), float(sys.argv[3]))
