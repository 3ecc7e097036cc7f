"""What the workflow's rules ask of a call: their inputs, and what to request of a cluster."""

import math
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from replaybench.jobs.call import Call
from replaybench.jobs.workplan import QueuedRun, shared_parent
from replaybench.plan import estimate
from replaybench.plan.runs import Run
from replaybench.report import freshness
from replaybench.spec.catalog import DATASETS

MOST_CACHED = 16e9  # bytes of a store that a job asks memory for; the rest is read from disk


class RuleInputs:
    """Paths are relative to the project. Inputs are listed only while they are missing."""

    def __init__(self, call: Call):
        self.call, self.project, self.records = call, call.project, call.records
        self.plan = call.work.plan
        # In a time box, the workers make the data and settle the searches as they come to them.
        self.jobs = call.work.jobs if call.work.deadline is None else {}

    def _run(self, queued: QueuedRun) -> Run:
        return self.plan.runs[queued.options[0]]

    def _missing(self, paths: Iterable[Path]) -> list[str]:
        root = self.project.root
        return [str(path.relative_to(root)) for path in dict.fromkeys(paths) if not path.exists()]

    def _ticket(self, job: str) -> str:
        """The empty file that says that a job has ended."""
        kind = "runs" if job in self.plan.runs else "packs"
        return str(self.call.folder / kind / job)

    @cached_property
    def _stores(self) -> dict[str | None, Path]:
        """The store that each stream and each set of features is made from."""
        return {
            key: self.project.store(run.source.key) / "store.json"
            for run in self.plan.runs.values()
            for key in (run.stream, run.features)
        }

    @cached_property
    def _tickets(self) -> dict[str, str]:
        """For each run that this call makes for certain, its job's ticket."""
        return {
            queued.options[0]: self._ticket(job)
            for job, runs in self.jobs.items()
            for queued in runs
            if queued.study is None
        }

    @cached_property
    def _parents(self) -> set[str]:
        """The runs that this call makes for the sake of their weights."""
        return {each.options[0] for runs in self.jobs.values() for each in runs if each.for_weights}

    def store(self, key: str) -> list[str]:
        source = next((r.source for r in self.plan.runs.values() if r.source.key == key), None)
        if not source or source.path or (self.project.store(key) / "store.json").exists():
            return []
        folder = self.project.downloads(source.dataset)
        return self._missing(folder / file for file in DATASETS[source.dataset].checksums)

    def stream(self, key: str) -> list[str]:
        return [] if self.project.stream(key).exists() else self._missing([self._stores[key]])

    def features(self, key: str) -> list[str]:
        done = (self.project.features(key) / "features.json").exists()
        return [] if done else self._missing([self._stores[key]])

    def train(self, job: str) -> list[str]:
        runs = self.jobs[job]
        tuned = {queued.study for queued in runs}
        searches = [self.records.tuning_file(s) for s in self.plan.studies if s.name in tuned]
        parents = (shared_parent(self.plan, queued) for queued in runs)
        earlier = {self._tickets[run.name] for run in parents if run and run.name in self._parents}
        return self._data_for(runs) + self._missing(searches) + sorted(earlier)

    def _data_for(self, queued_runs: list[QueuedRun]) -> list[str]:
        runs = [self.plan.runs[name] for queued in queued_runs for name in queued.options]
        runs = [run for run in runs if not (self.project.runs / run.name / "result.json").exists()]
        stores = [self.project.store(run.source.key) / "store.json" for run in runs]
        features = [self.project.features(r.features) / "features.json" for r in runs if r.features]
        return self._missing(stores + features + [self.project.stream(run.stream) for run in runs])

    def tune(self, key: str) -> list[str]:
        study = next(study for study in self.plan.studies if self.plan.tuning_key(study) == key)
        trials = (name for cell in study.cells for name in cell.trials)
        return sorted({self._tickets[name] for name in trials if name in self._tickets})

    def data(self) -> list[str]:
        return self._data_for([queued for runs in self.call.work.jobs.values() for queued in runs])

    def runs(self) -> list[str]:
        """The tickets of all training that is still to do."""
        shares = [f"{self.call.folder}/time_box/{n}" for n in range(self.call.time_box_jobs)]
        return shares + [self._ticket(job) for job in self.jobs]

    @cached_property
    def _report_is_current(self) -> bool:
        return not self.call.work.jobs and freshness.report_is_current(self.records)

    def publish(self) -> list[str]:
        """A new draft, unless the report was made from just what is there now."""
        return [] if self._report_is_current else [f"{self.call.folder}/report/index.html"]

    def targets(self) -> list[str]:
        targets = [*self.publish(), f"reports/{self.plan.name}/index.html"]
        tracked = self._report_is_current and freshness.tracking_is_current(self.project)
        if self.project.machine.mlflow and not tracked:
            targets.append(f"{self.call.folder}/tracked")
        return targets

    def minutes(self, job: str | None = None) -> int:
        """A time limit to ask a cluster for. A run that is cut short resumes."""
        if job is None:
            seconds = (self.call.work.deadline or 0) - time.time()
            wanted = 2 + math.ceil(max(0, seconds) / 60)
        else:
            seconds = sum(self.call.speed.seconds(self._run(queued)) for queued in self.jobs[job])
            wanted = 15 + math.ceil(3 * seconds / 60)
        return min(wanted, self.project.machine.job_minutes)

    def megabytes(self, job: str) -> int:
        queue = self.call.work.jobs.get(job, [])
        runs = [self.plan.runs[name] for queued in queue for name in queued.options]
        store = max(map(estimate.store_bytes, runs), default=0)
        held = max(map(estimate.held_bytes, runs), default=0)
        workers = 4000 * (1 + self.project.machine.workers_per_gpu) if self.call.work.gpus else 2000
        return workers + math.ceil((min(store, MOST_CACHED) + held) / 1e6)

    @property
    def threads(self) -> int:
        """For a training job. A local GPU job takes its cores beyond Snakemake's count."""
        machine, work = self.project.machine, self.call.work
        on_cluster_gpu = work.gpus and not work.local_gpus
        return machine.workers_per_gpu if on_cluster_gpu else machine.threads
