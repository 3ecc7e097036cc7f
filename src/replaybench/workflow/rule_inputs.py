"""The input files of the Snakemake rules, as paths relative to the project.

A file's name says whether it is current, and its date says nothing. So a finished job takes its
inputs as `ancient`. A job that must run though its output exists also takes `Build.always_newer`.
A pack, which is a job of several runs, has an empty marker file as its output.
"""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from snakemake.io import ancient

from replaybench.config.project import Project
from replaybench.plan.grid import StudyPlan
from replaybench.plan.pending import QueuedRun, runs_left
from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.report import manifest, staleness
from replaybench.settings.datasets import DATASETS
from replaybench.util.files import has_content
from replaybench.workflow.build import Build
from replaybench.workflow.packs import lacks_weights, shared_parent


class RuleInputs:
    """Gives each rule of a build its inputs, mostly through a method of the rule's name."""

    def __init__(self, build: Build):
        self.build, self.project = build, build.project
        self.plan, self.records = build.plan, build.records
        self._root = f"{self.project.root}{os.sep}"
        self.home = f"{self.project.home}{os.sep}".removeprefix(self._root)
        """What the paths of runs and reports start with: nothing, except in a smoke test."""
        self._searches = {study.name: study for study in self.plan.studies if study.study.search}
        self._trials = {name for study in self._searches.values() for name in _trials_of(study)}
        self._stale_stages = staleness.stale_stages(self.records)
        if runs_left(self.records):
            self._stale_stages.add("aggregate")

    def store(self, key: str) -> list[str]:
        """Return the downloads from which a dataset cache is built."""
        source = self.plan.sources[key]
        names = () if source.path else DATASETS[source.dataset].checksums
        files = [self.project.downloads(source.dataset) / name for name in names]
        return self._inputs_for(_cache_file(Project(self.project.root), key), files)

    def sample(self, key: str) -> list[str]:
        """Return the full dataset cache from which a smoke test's is cut."""
        full = _cache_file(Project(self.project.root), self.plan.cut_from[key].key)
        return self._inputs_for(_cache_file(self.project, key), [full])

    def stream(self, key: str) -> list[str]:
        """Return the dataset cache that a stream orders."""
        cache = _cache_file(self.project, self._run_using[key].source.key)
        return self._inputs_for(self.project.stream(key), [cache])

    def features(self, key: str) -> dict[str, list[str]]:
        """Return the dataset cache and the encoder from which features are made."""
        run, output = self._run_using[key], self.project.features(key) / "features.json"
        encoder = [self.project.pretrained(run.encoder_model)] if run.encoder_model else []
        return {
            "cache": self._inputs_for(output, [_cache_file(self.project, run.source.key)]),
            "encoder": self._inputs_for(output, encoder),
        }

    def data(self) -> list[str]:
        """Return all of the suite's dataset caches, streams and features."""
        runs = (r for r in self.plan.runs.values() if r.source.dataset not in self.plan.skipped)
        return [path for path in self._data_of(runs) if not path.startswith("data/downloads")]

    def train(self, name: str) -> dict[str, list[str]]:
        """Return the inputs of a run's record."""
        run, job = self.plan.runs[name], self._job_of.get(name)
        if job:
            inputs = self.pack(job) if job == name else {"pack": [self._marker(job)]}
            if os.path.exists(self._record(name)):
                inputs["force"] = [self.build.always_newer]
            return inputs
        earlier = [self._record(run.parent.name)] if run.parent else []
        if name in self._tuning_file_of:
            earlier.append(self._tuning_file_of[name])
        return {"data": self._finished(self._data_of([run])), "earlier": self._finished(earlier)}

    def is_made_by_pack(self, name: str, record: str) -> bool:
        """Return whether the rule `train` finds the run's record written, and need not train."""
        return name not in self.build.job_plan.jobs and has_content(Path(record))

    def pack(self, job: str) -> dict[str, list[str]]:
        """Return a training job's data, and the outputs of the jobs of its trials and parents."""
        need_data: list[Run] = []
        awaited: list[str] = []
        for queued in self._jobs[job]:
            runs = [self.plan.runs[name] for name in queued.options]
            if queued.study:
                awaited += self._searches[queued.study].cells[queued.cell].trials
            if queued.study or lacks_weights(self._unforced_records, runs[0], queued.for_weights):
                need_data += runs
            if parent := shared_parent(self.plan, queued):
                awaited.append(parent.name)
            else:  # this job trains whichever parent the search picks
                need_data += [ancestor for run in runs for ancestor in run.ancestors]
        jobs = {self._job_of[name] for name in awaited if name in self._job_of} - {job}
        return {"data": self._data_of(need_data), "earlier": list(map(self._output, sorted(jobs)))}

    def weights(self, folder: str) -> list[str]:
        """Return the record of the run that has this folder in results/runs."""
        return self._records_of([self.build.run_of(folder).name])

    def tune(self, key: str) -> list[str]:
        """Return the records of a search's trials."""
        study = next(each for each in self._searches.values() if self.plan.tuning_key(each) == key)
        return self._records_of(_trials_of(study))

    def runs(self) -> list[str]:
        """Return the files that say that all of the suite's training and tuning has ended."""
        if count := self.build.time_limited_jobs:
            return [f"{self.build.folder}/time_limited/{number}" for number in range(count)]
        names: list[str] = []
        for study in self.plan.studies:
            for index in range(len(study.cells)):
                if chosen := self._unforced_records.chosen(study, index):
                    names += chosen.finals
        files = self._records_of([*names, *sorted(self._job_of.keys() - self._trials)])
        for study in self._searches.values():
            file = self._relative(self.records.tuning_file(study))
            files.append(file if self._will_tune(study) else ancient(file))
        # A tuned run has no name until its search ends, so its pack's marker stands for it.
        return files + [self._marker(job) for job, runs in self._jobs.items() if runs[0].study]

    def downloads(self) -> list[str]:
        """Return the output of the rule `fetch` on a cluster, whose nodes may have no network."""
        return [f"{self.build.folder}/fetched"] if self.build.workflow.non_local_exec else []

    def force_if_stale(self, stage: str) -> list[str]:
        """Return the input that makes a stage of the report run, if it has to."""
        will_train = stage == "aggregate" and self.build.job_plan.jobs
        return [self.build.always_newer] if will_train or stage in self._stale_stages else []

    def report_outputs(self, stage: str) -> list[str]:
        """Return the files that a stage of the report has made; if it is stale, all that it may."""
        if stage in self._stale_stages:
            names = manifest.possible_outputs(self.plan, stage)
        else:
            names = manifest.written_files(self.project.report(self.plan.name), stage)
        return [f"{self.home}reports/{self.plan.name}/{name}" for name in names]

    @cached_property
    def _jobs(self) -> dict[str, list[QueuedRun]]:
        """Empty under a time limit, where workers make data and tune as they come to it."""
        return self.build.job_plan.jobs if self.build.job_plan.deadline is None else {}

    @cached_property
    def _job_of(self) -> dict[str, str]:
        """The job of each run that this build trains, whatever its searches pick."""
        return {q.options[0]: job for job, runs in self._jobs.items() for q in runs if not q.study}

    @cached_property
    def _run_using(self) -> dict[str | None, Run]:
        """A run for each stream and set of features."""
        return {key: run for run in self.plan.runs.values() for key in (run.stream, run.features)}

    @cached_property
    def _tuning_file_of(self) -> dict[str, str]:
        """The tuning file that chose each tuned run."""
        files: dict[str, str] = {}
        for study in self._searches.values():
            file = self._relative(self.records.tuning_file(study))
            candidates = [each for cell in study.cells if cell.tuned for each in cell.candidates]
            for candidate in candidates:
                files |= {name: file for name in candidate.finals if name not in self._trials}
        return files

    @cached_property
    def _unforced_records(self) -> Records:
        """The records, less those that the user has asked to train again."""
        job_plan = self.build.job_plan
        return job_plan.records(self.project) if job_plan.again else self.records

    @cached_property
    def _may_make_files(self) -> bool:
        """Whether this build may run any job other than those of the report."""
        asked = self.build.workflow.dag_settings
        other_targets = {*asked.targets, *asked.forcerun} - {"all", "runs", *manifest.STAGES}
        if self.build.job_plan.jobs or other_targets or asked.forceall:
            return True
        return any(map(self._will_tune, self._searches.values()))

    def _will_tune(self, study: StudyPlan) -> bool:
        if self.build.job_plan.deadline is not None:
            return False
        has_new_trials = any(name in self._job_of for name in _trials_of(study))
        return has_new_trials or not self.records.tuning_file(study).exists()

    def _finished(self, paths: Iterable[str]) -> list[str]:
        """Return these paths as the inputs of a finished job, which must not run again.

        A missing one is left out if another job may make it, or Snakemake would rerun this one.
        """
        return [ancient(p) for p in paths if not self._may_make_files or os.path.exists(p)]

    def _inputs_for(self, output: Path, inputs: list[Path]) -> list[str]:
        paths = map(self._relative, inputs)
        return self._finished(paths) if output.exists() else list(map(ancient, paths))

    def _data_of(self, runs: Iterable[Run]) -> list[str]:
        files = []
        for run in runs:
            files.append(f"{self.home}data/stores/{run.source.key}/store.json")
            if not self.plan.smoke:  # whose workers make streams sooner than a job could start
                files.append(f"data/streams/{run.stream}.npz")
            if run.features:
                files.append(f"{self.home}data/features/{run.features}/features.json")
            if run.backbone_model:
                files.append(self._relative(self.project.pretrained(run.backbone_model)))
        return list(dict.fromkeys(files))

    def _record(self, name: str) -> str:
        """Return where a run's outcome is, or will be. No rule makes another suite's record."""
        status, own = self.records.status(name), self.project.record(self.plan.name, name)
        if name not in self._job_of:
            return self._relative(status.file or own)
        if status.record and status.record.parent == own.parent:
            return self._relative(status.record)
        return self._relative(own)

    def _records_of(self, names: Iterable[str]) -> list[str]:
        """Return the records of these runs, for a job that reads them.

        On a cluster and in a smoke test, a pack's marker stands for its records, each of which
        would otherwise be a job.
        """
        by_pack = self.build.workflow.non_local_exec or self.plan.smoke
        inputs = []
        for name in names:
            if job := self._job_of.get(name):
                inputs.append(self._output(job) if by_pack else self._record(name))
            elif self.records.status(name).has_ended:
                inputs.append(ancient(self._record(name)))
        return list(dict.fromkeys(inputs))

    def _output(self, job: str) -> str:
        return self._record(job) if job in self.plan.runs else self._marker(job)

    def _marker(self, pack: str) -> str:
        return f"{self.build.folder}/packs/{pack}"

    def _relative(self, path: Path) -> str:
        return str(path).removeprefix(self._root)


def _cache_file(project: Project, key: str) -> Path:
    return project.store(key) / "store.json"


def _trials_of(study: StudyPlan) -> list[str]:
    return [name for cell in study.cells for name in cell.trials]
