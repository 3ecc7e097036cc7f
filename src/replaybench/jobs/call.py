"""One call of the workflow: what it was asked, and what it sets out to do."""

import logging
import os
import shutil
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt

from replaybench.errors import unknown
from replaybench.jobs import progress
from replaybench.jobs.gpus import usable_gpus
from replaybench.jobs.priority import cheapest_verdict_first
from replaybench.jobs.setbacks import Setbacks
from replaybench.jobs.trials import measured_speed
from replaybench.jobs.upkeep import dvc_warning, push_warning
from replaybench.jobs.workplan import WHOLE_QUEUE, WorkPlan, divide, runs_left
from replaybench.plan.records import Records
from replaybench.plan.speed import Speed
from replaybench.report.checks import checked_plan
from replaybench.spec.declare import BaseOptions
from replaybench.spec.project import Project
from replaybench.spec.validation import validate

log = logging.getLogger(__name__)
CALL_VARIABLE = "REPLAYBENCH_CALL"
REPORT_SECONDS, REPORT_SECONDS_PER_STUDY = 15, 3  # kept back from a time box, up to a third of it


class Request(BaseOptions):
    """What may follow Snakemake's `--config`."""

    suite: str | None = None
    gpus: NonNegativeInt | None = None
    minutes: Annotated[float, Field(gt=0)] | None = None


class Call:
    """Its folder holds the plan for its jobs, their tickets and the draft of the report."""

    def __init__(self, config: Mapping[str, Any], remote: bool = False, cores: int = 1):
        started = time.time()
        self.project, self.cores = Project(Path.cwd()), cores
        if remote:  # a cluster job reads the Snakefile again, perhaps days later
            self.folder = Path(os.environ[CALL_VARIABLE])
            self.work = WorkPlan.load(self.folder)
            self.records = Records(self.project, self.work.plan)
            self.speed = Speed(self.project.machine, "cuda" if self.work.gpus else "cpu")
            return
        request = _request(config)
        self.folder = Path(".work", "calls", uuid.uuid4().hex[:8])
        os.environ[CALL_VARIABLE] = str(self.folder)
        plan = checked_plan(self.project, request.suite)
        self.records, self.work = Records(self.project, plan), WorkPlan(plan)
        self._schedule(request, started)

    def _schedule(self, request: Request, started: float) -> None:
        work, machine, left = self.work, self.project.machine, runs_left(self.records)
        if machine.device != "cpu" and request.gpus is not None:
            work.gpus = request.gpus
        elif left:
            work.local_gpus = usable_gpus(machine)
            work.gpus = len(work.local_gpus)
        self.speed = Speed(machine, "cuda" if work.gpus else "cpu")
        if request.minutes is None or not left:
            work.jobs = divide(self.records, left, work.gpus, self.cores, self.speed)
            return
        if work.local_gpus or not work.gpus:
            self.speed = measured_speed(machine, next(iter(work.local_gpus), None))
        seconds = 60 * request.minutes
        for_report = REPORT_SECONDS + REPORT_SECONDS_PER_STUDY * len(work.plan.studies)
        work.deadline = started + seconds - min(for_report, seconds / 3)
        work.jobs = {WHOLE_QUEUE: cheapest_verdict_first(self.records, self.speed)}

    @property
    def time_box_jobs(self) -> int:
        """One for each GPU, or else for each CPU worker."""
        if self.work.deadline is None:
            return 0
        units = self.work.gpus or max(1, self.cores // self.project.machine.threads)
        return min(units, len(self.work.jobs[WHOLE_QUEUE]))

    def begin(self) -> None:
        work = self.work
        work.save(self.folder)
        if work.deadline is not None:
            seconds, queue = max(0, work.deadline - time.time()), work.jobs[WHOLE_QUEUE]
            log.info(progress.forecast(work.plan, queue, self.speed, seconds, self.time_box_jobs))

    def succeed(self) -> None:
        if self.work.deadline is not None:
            records, queue = Records(self.project, self.work.plan), self.work.jobs[WHOLE_QUEUE]
            for line in progress.outcome(records, Setbacks(self.folder), queue):
                log.info(line)
        shutil.rmtree(self.folder, ignore_errors=True)
        if warning := dvc_warning(self.project) or push_warning(self.project, self.work.plan):
            log.warning(warning)

    def fail(self) -> None:
        for name in Setbacks(self.folder).failures():
            log.error("A run failed. Its log: %s", self.project.log(name).relative_to(Path.cwd()))
        log.error("Finished runs are kept; the same command goes on from here.")


def _request(config: Mapping[str, Any]) -> Request:
    for key in config:
        if key not in Request.model_fields:
            raise unknown("--config key", key, Request.model_fields)
    named = {"suite": str(config["suite"])} if "suite" in config else {}
    return validate(Request, {**config, **named})
