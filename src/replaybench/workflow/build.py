"""One run of Snakemake, called a build: what it was asked for, and which jobs it will train."""

import atexit
import logging
import os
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
from replaybench.workflow.packs import divide_into_jobs, lacks_weights

log = logging.getLogger(__name__)
BUILD_VARIABLE = "REPLAYBENCH_BUILD"
"""Gives a cluster's jobs the build's folder."""
SUMMARY_FILE_VARIABLE = "REPLAYBENCH_SUMMARY_FILE"
"""Names a file that gets the build's last lines, for `replaybench build` to print."""
REPORT_SECONDS, REPORT_SECONDS_PER_STUDY = 15, 3  # kept back from a time limit, up to a third of it


class BuildConfig(BaseOptions):
    """The keys that may follow Snakemake's `--config`."""

    suite: str | None = None
    gpus: NonNegativeInt | None = None
    minutes: Annotated[float, Field(gt=0)] | None = None
    smoke: bool = False

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "BuildConfig":
        """Validate Snakemake's `config`, and return it typed."""
        for key in config.keys() - cls.model_fields.keys():
            raise unknown("--config key", key, cls.model_fields)
        values = dict(config)
        if "suite" in values:  # Snakemake turns a name such as 2024 into a number
            values["suite"] = str(values["suite"])
        if isinstance(values.get("smoke"), str):  # and it knows only True and False
            values["smoke"] = parse_yaml(values["smoke"], "smoke")
        checked = validate(cls, values)
        if checked.smoke and checked.minutes:
            raise ReplaybenchError("a smoke test takes no time limit. Leave out 'minutes'.")
        return checked


class Build:
    """A build of one suite. `config` and `workflow` are the Snakefile's globals of those names.

    Its `folder` holds the plan that its jobs read, their marker files, and the log of failures.
    """

    def __init__(self, config: Mapping[str, Any], workflow: Any):
        self.workflow, self._started = workflow, time.time()
        self.cores = workflow.resource_settings.cores or workflow.resource_settings.nodes or 1
        if workflow.remote_exec:  # a cluster job reads the Snakefile again, perhaps days later
            self.folder = Path(os.environ[BUILD_VARIABLE])
            self.job_plan = JobPlan.load(self.folder)
            self.project = Project(Path.cwd(), self.job_plan.output_root)
            self.plan = self.job_plan.plan
        else:
            self.folder = Path(".work", "builds", uuid.uuid4().hex[:8])
            os.environ[BUILD_VARIABLE] = str(self.folder)
            self._config = BuildConfig.of(config)
            self.project = Project(Path.cwd())
            if self._config.smoke:
                self.project = self.project.for_smoke()
            self.plan = checked_plan(self.project, self._config.suite)
        self.records = Records(self.project, self.plan)
        """The records at the start, including those that will be trained again."""

    @cached_property
    def always_newer(self) -> str:
        """A file that is newer than any output, so that a job which has it as an input runs."""
        file = self.folder / "now"
        if not file.exists():
            write_bytes(file, self.folder.name.encode())
            atexit.register(self._remove_folder_of_dry_run)
        return str(file)

    def _remove_folder_of_dry_run(self) -> None:
        if not (self.folder / "plan.json").exists():
            shutil.rmtree(self.folder, ignore_errors=True)

    @cached_property
    def _runs_by_id(self) -> dict[str, Run]:
        return {run.run_id: run for run in self.plan.runs.values()}

    def run_of(self, name: str) -> Run:
        """Return the suite's run of this name, which may end in the hash of other code."""
        if name in self.plan.runs:
            return self.plan.runs[name]
        parts = split_name(name)
        if parts and parts[0] in self._runs_by_id:
            return self._runs_by_id[parts[0]]
        raise ReplaybenchError(f"the suite {self.plan.name} has no run {name}. Correct the target.")

    def _runs_among(self, targets: Iterable[Any]) -> dict[str, QueuedRun]:
        """Return the runs whose records or weights are among these files and rules."""
        found = {}
        for path in map(Path, targets):
            is_weights = path.name == WEIGHTS
            name = path.parent.name if is_weights else path.stem
            if split_name(name):
                run = self.run_of(name)
                found[run.name] = QueuedRun([run.name], for_weights=is_weights)
                if name != run.name and not path.exists():
                    right = str(path).replace(name, run.name)
                    raise ReplaybenchError(f"today's code makes {right}. Ask for that.")
        return found

    @cached_property
    def job_plan(self) -> JobPlan:
        """The training jobs. Snakemake knows its targets only once it has read all the rules."""
        with short_errors():
            job_plan = JobPlan(self.plan, output_root=self.project.output_root)
            job_plan.again = self._forced_runs()
            records = job_plan.records(self.project) if job_plan.again else self.records
            self._schedule(job_plan, records, self._runs_to_train(records))
            return job_plan

    def _forced_runs(self) -> set[str]:
        """Return the runs that Snakemake was told to make again, and their descendants."""
        asked = self.workflow.dag_settings
        forced = set(asked.forcerun)
        if asked.forcetargets:
            forced.update(asked.targets)
        if asked.forceall or "train" in forced:
            return set(self.plan.runs)
        named = self._runs_among(forced)
        return {
            run.name
            for run in self.plan.runs.values()
            if any(each.name in named for each in (run, *run.ancestors))
        }

    def _runs_to_train(self, records: Records) -> list[QueuedRun]:
        """Return the unfinished runs that the targets need."""
        asked = self.workflow.dag_settings
        named = self._runs_among([*asked.targets, *asked.forcerun])
        wanted = []
        for name, queued in named.items():
            needs_weights = queued.for_weights and lacks_weights(records, self.plan.runs[name])
            if needs_weights or not records.status(name).has_ended:
                wanted.append(queued)
        only_runs = asked.targets and all(self._runs_among([each]) for each in asked.targets)
        if not only_runs:
            wanted += [q for q in runs_left(records) if q.study or q.options[0] not in named]
        return wanted

    def _schedule(self, job_plan: JobPlan, records: Records, left: list[QueuedRun]) -> None:
        """Fill in the GPUs, the jobs and any deadline of `job_plan`."""
        machine, config = self.project.machine, self._config
        if machine.device != "cpu" and config.gpus is not None:
            job_plan.gpus = config.gpus
        elif left:
            job_plan.local_gpus = usable_gpus(machine)
            job_plan.gpus = len(job_plan.local_gpus)
        if job_plan.gpus:
            self.workflow.register_resource("gpu", job_plan.gpus)
        speed = Speed(machine, "cuda" if job_plan.gpus else "cpu")
        if config.minutes is None or not left:
            job_plan.jobs = divide_into_jobs(records, left, job_plan.gpus, self.cores, speed)
            for line in not_run(self.plan):  # a time-limited build prints these at its end
                log.warning(line)
            return
        if job_plan.local_gpus or not job_plan.gpus:  # a cluster's GPUs cannot be timed from here
            speed = measured_speed(machine, next(iter(job_plan.local_gpus), None))
        seconds = 60 * config.minutes
        for_report = REPORT_SECONDS + REPORT_SECONDS_PER_STUDY * len(self.plan.studies)
        job_plan.deadline = self._started + seconds - min(for_report, seconds / 3)
        job_plan.jobs = {WHOLE_QUEUE: cheapest_verdict_first(records, speed)}

    @cached_property
    def speed(self) -> Speed:
        """The speed of the device that will train."""
        return Speed(self.project.machine, "cuda" if self.job_plan.gpus else "cpu")

    @property
    def time_limited_jobs(self) -> int:
        """How many jobs share the queue under a time limit: one for each GPU or CPU worker."""
        if self.job_plan.deadline is None:
            return 0
        units = self.job_plan.gpus or max(1, self.cores // self.project.machine.threads)
        return min(units, len(self.job_plan.jobs[WHOLE_QUEUE]))

    def begin(self) -> None:
        """Save the plan and a copy of the code for the jobs. Under a time limit, say what fits."""
        self.job_plan.freeze(self.records, self.folder)
        if self.job_plan.deadline is not None:
            seconds = max(0, self.job_plan.deadline - time.time())
            queue, units = self.job_plan.jobs[WHOLE_QUEUE], self.time_limited_jobs
            log.info(summary.forecast(self.plan, queue, self.speed, seconds, units))

    def end(self, jobs_succeeded: bool) -> None:
        """Print what went wrong, and exit with an error if any run failed."""
        job_plan, failures = self.job_plan, FailureLog(self.folder)
        if not jobs_succeeded:
            self._write_partial_report(failures)
        manifest.remove_empty_outputs(self.records)
        lines = []
        if job_plan.deadline is not None:
            still_forced = job_plan.again - failures.read(RETRAINED).keys()
            records = Records(self.project, self.plan, still_forced)
            lines += [summary.progress(records, job_plan.jobs[WHOLE_QUEUE]), *not_run(self.plan)]
        failed = summary.failures(self.project, failures)
        lines += [*not_run(self.plan, failures.read(UNAVAILABLE)), *failed]
        summary_file = os.environ.get(SUMMARY_FILE_VARIABLE)
        if summary_file and (jobs_succeeded or failures.causes()):  # else only Snakemake knows why
            write_bytes(Path(summary_file), "\n".join(lines).encode())
        for line in lines:
            log.warning(line)
        if jobs_succeeded and not failed:
            return shutil.rmtree(self.folder, ignore_errors=True)
        log.error("Finished runs are kept; the same command goes on from here.")
        if jobs_succeeded:
            raise SystemExit(1)

    def _write_partial_report(self, failures: FailureLog) -> None:
        """Write the report here, since Snakemake runs nothing that depends on a failed job."""
        is_wanted = any(job.rule.name == "page" for job in self.workflow.dag.jobs)
        if is_wanted and failed_runs(Records(self.project, self.plan), failures):
            command = [sys.executable, "-P", "-m", "replaybench.workflow", "report"]
            subprocess.run([*command, str(self.folder), self.plan.name], check=False)
