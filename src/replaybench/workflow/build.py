"""One call of the workflow: what it was asked, and what it sets out to do."""

import atexit
import logging
import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt

from replaybench.config.project import WEIGHTS, Project
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.checks import checked_plan
from replaybench.plan.pending import QueuedRun, runs_left
from replaybench.plan.progress import not_run
from replaybench.plan.records import Records
from replaybench.plan.runs import Run, split_name
from replaybench.plan.speed import Speed
from replaybench.report import manifest
from replaybench.runner import summary
from replaybench.runner.benchmark import measured_speed
from replaybench.runner.failures import RETRAINED, UNAVAILABLE, FailureLog
from replaybench.runner.gpus import usable_gpus
from replaybench.runner.job_plan import WHOLE_QUEUE, JobPlan
from replaybench.runner.priority import cheapest_verdict_first
from replaybench.settings.options import BaseOptions
from replaybench.settings.validation import validate
from replaybench.util.console import short_errors
from replaybench.util.files import write_bytes
from replaybench.util.yamlfile import parse_yaml
from replaybench.workflow.failures import failed_runs
from replaybench.workflow.packs import divide, lacks_weights

log = logging.getLogger(__name__)
CALL_VARIABLE, SUMMARY_FILE_VARIABLE = "REPLAYBENCH_BUILD", "REPLAYBENCH_SUMMARY_FILE"
REPORT_SECONDS, REPORT_SECONDS_PER_STUDY = 15, 3  # kept back from a time box, up to a third of it


class BuildConfig(BaseOptions):
    """What may follow Snakemake's `--config`."""

    suite: str | None = None
    gpus: NonNegativeInt | None = None
    minutes: Annotated[float, Field(gt=0)] | None = None
    smoke: bool = False

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "BuildConfig":
        for key in config.keys() - cls.model_fields.keys():
            raise unknown("--config key", key, cls.model_fields)
        values = {k: str(v) if k == "suite" else v for k, v in config.items()}
        if isinstance(smoke := values.get("smoke"), str):  # Snakemake knows only True and False
            values["smoke"] = parse_yaml(smoke, "smoke")
        request = validate(cls, values)
        if request.smoke and request.minutes:
            raise ReplaybenchError("a smoke test takes no time limit. Leave out 'minutes'.")
        return request


class Build:
    """Its folder holds the plan for its jobs, their tickets, and what went wrong."""

    def __init__(self, config: Mapping[str, Any], workflow: Any):
        """`workflow` is Snakemake's. It tells its targets only once the rules have been read."""
        self.workflow, self.project, self._started = workflow, Project(Path.cwd()), time.time()
        self.cores = workflow.resource_settings.cores or workflow.resource_settings.nodes or 1
        if workflow.remote_exec:  # a cluster job reads the Snakefile again, perhaps days later
            self.folder = Path(os.environ[CALL_VARIABLE])
            self.work = JobPlan.load(self.folder)
            self.project, self.plan = Project(Path.cwd(), self.work.output_root), self.work.plan
        else:
            self.folder = Path(".work", "builds", uuid.uuid4().hex[:8])
            os.environ[CALL_VARIABLE], self._request = str(self.folder), BuildConfig.of(config)
            if self._request.smoke:
                self.project = self.project.for_smoke()
            named = re.search(r"(?:^| |/)reports/([\w-]+)/\w", " ".join(sys.argv[1:]))
            self.plan = checked_plan(self.project, self._request.suite or (named and named[1]))
        self.records = Records(self.project, self.plan)
        """As they are now, those that will be trained again included."""

    @cached_property
    def now(self) -> str:
        """A file that is newer than any output."""
        if not (file := self.folder / "now").exists():
            write_bytes(file, self.folder.name.encode())
            atexit.register(self._remove_unless_begun)
        return str(file)

    def _remove_unless_begun(self) -> None:
        if not (self.folder / "plan.json").exists():
            shutil.rmtree(self.folder, ignore_errors=True)

    @cached_property
    def _by_id(self) -> dict[str, Run]:
        return {run.run_id: run for run in self.plan.runs.values()}

    def run_of(self, name: str) -> Run:
        """By its own name, or by that of a record which other code made."""
        if run := self.plan.runs.get(name) or self._by_id.get((split_name(name) or [""])[0]):
            return run
        raise ReplaybenchError(f"the suite {self.plan.name} has no run {name}. Correct the target.")

    def _named_by(self, targets: Iterable[Any]) -> dict[str, QueuedRun]:
        """The runs whose records or weights are among these files and rules."""
        found = {}
        for path in map(Path, targets):
            name = path.parent.name if path.name == WEIGHTS else path.stem
            if split_name(name):
                run, weights = self.run_of(name), path.name == WEIGHTS
                found[run.name] = QueuedRun([run.name], for_weights=weights)
                if name != run.name and not path.exists():
                    right = str(path).replace(name, run.name)
                    raise ReplaybenchError(f"today's code makes {right}. Ask for that.")
        return found

    @cached_property
    def work(self) -> JobPlan:
        with short_errors():
            asked = self.workflow.dag_settings
            work = JobPlan(self.plan, output_root=self.project.output_root)
            forced = {*asked.forcerun, *(asked.targets if asked.forcetargets else ())}
            named = self._named_by([*asked.targets, *asked.forcerun])
            again = (
                self.plan.runs if asked.forceall or "train" in forced else self._named_by(forced)
            )
            work.again = {
                name
                for name, run in (self.plan.runs.items() if again else ())
                if any(each.name in again for each in (run, *run.ancestors))
            }
            records = work.records(self.project) if again else self.records
            wanted = [
                queued
                for name, queued in named.items()
                if not records.status(name).has_ended
                or (queued.for_weights and lacks_weights(records, self.plan.runs[name]))
            ]
            if not asked.targets or any(not self._named_by([each]) for each in asked.targets):
                wanted += [q for q in runs_left(records) if q.study or q.options[0] not in named]
            self._schedule(work, records, wanted)
            return work

    def _schedule(self, work: JobPlan, records: Records, left: list[QueuedRun]) -> None:
        machine, request = self.project.machine, self._request
        if machine.device != "cpu" and request.gpus is not None:
            work.gpus = request.gpus
        elif left:
            work.local_gpus = usable_gpus(machine)
            work.gpus = len(work.local_gpus)
        if work.gpus:
            self.workflow.register_resource("gpu", work.gpus)
        speed = Speed(machine, "cuda" if work.gpus else "cpu")
        if request.minutes is None or not left:
            work.jobs = divide(records, left, work.gpus, self.cores, speed)
            for line in not_run(self.plan):  # a time box tells of them when it ends
                log.warning(line)
            return
        if work.local_gpus or not work.gpus:
            speed = measured_speed(machine, next(iter(work.local_gpus), None))
        seconds = 60 * request.minutes
        for_report = REPORT_SECONDS + REPORT_SECONDS_PER_STUDY * len(work.plan.studies)
        work.deadline = self._started + seconds - min(for_report, seconds / 3)
        work.jobs = {WHOLE_QUEUE: cheapest_verdict_first(records, speed)}

    @cached_property
    def speed(self) -> Speed:
        return Speed(self.project.machine, "cuda" if self.work.gpus else "cpu")

    @property
    def time_limited_jobs(self) -> int:
        """One for each GPU, or else for each CPU worker."""
        if self.work.deadline is None:
            return 0
        units = self.work.gpus or max(1, self.cores // self.project.machine.threads)
        return min(units, len(self.work.jobs[WHOLE_QUEUE]))

    def begin(self) -> None:
        work = self.work
        work.freeze(self.records, self.folder)
        if work.deadline is not None:
            seconds, queue = max(0, work.deadline - time.time()), work.jobs[WHOLE_QUEUE]
            log.info(
                summary.forecast(work.plan, queue, self.speed, seconds, self.time_limited_jobs)
            )

    def _report_despite(self, failures: FailureLog) -> None:
        """Snakemake runs nothing that depends on a failed job, so the report is written here."""
        wanted = any(job.rule.name == "page" for job in self.workflow.dag.jobs)
        if wanted and failed_runs(Records(self.project, self.plan), failures):
            job = [sys.executable, "-P", "-m", "replaybench.workflow", "report"]
            subprocess.run([*job, str(self.folder), self.plan.name], check=False)

    def end(self, jobs_succeeded: bool) -> None:
        """Say last what went wrong. A failed run fails the call, in a time box too."""
        work, failures, lines = self.work, FailureLog(self.folder), []
        if not jobs_succeeded:
            self._report_despite(failures)
        manifest.remove_empty_outputs(self.records)
        if work.deadline is not None:
            records = Records(self.project, self.plan, work.again - failures.read(RETRAINED).keys())
            lines += [summary.progress(records, work.jobs[WHOLE_QUEUE]), *not_run(self.plan)]
        lines += not_run(self.plan, failures.read(UNAVAILABLE))
        lines += (failed := summary.failures(self.project, failures))
        explained = jobs_succeeded or failed or failures.read(UNAVAILABLE)
        if explained and (file := os.environ.get(SUMMARY_FILE_VARIABLE)):
            write_bytes(Path(file), "\n".join(lines).encode())
        for line in lines:
            log.warning(line)
        if jobs_succeeded and not failed:
            return shutil.rmtree(self.folder, ignore_errors=True)
        log.error("Finished runs are kept; the same command goes on from here.")
        if jobs_succeeded:
            raise SystemExit(1)
