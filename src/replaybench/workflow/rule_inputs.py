"""The inputs of the workflow's rules. Paths are relative to the project.

A file's name says whether it is current, and its date says nothing. So a finished job takes its
inputs as `ancient`. One that must run though its output exists also takes a file that is
always new.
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
from replaybench.workflow.build import Build
from replaybench.workflow.packs import lacks_weights, shared_parent


class RuleInputs:
    def __init__(self, call: Build):
        self.call, self.project, self.records = call, call.project, call.records
        self.plan = call.plan
        self._root = f"{self.project.root}{os.sep}"
        self.home = f"{self.project.home}{os.sep}".removeprefix(self._root)
        """What the paths of runs and reports start with: nothing, except in a smoke test."""
        self._searches = [study for study in self.plan.studies if study.study.search]
        self.stale = staleness.stale_stages(self.records)
        if runs_left(self.records):
            self.stale.add("aggregate")

    def _path(self, path: Path) -> str:
        return str(path).removeprefix(self._root)

    @cached_property
    def _jobs(self) -> dict[str, list[QueuedRun]]:
        """In a time box, the workers make the data and settle the searches as they come to them."""
        return self.call.work.jobs if self.call.work.deadline is None else {}

    @cached_property
    def _job_of(self) -> dict[str, str]:
        """For each run that this call trains for certain."""
        return {q.options[0]: job for job, runs in self._jobs.items() for q in runs if not q.study}

    def _ticket(self, job: str) -> str:
        """The empty file that says that a pack has ended."""
        return f"{self.call.folder}/packs/{job}"

    def _has_work(self, study: StudyPlan) -> bool:
        """Whether this call settles its search."""
        trials = (name for cell in study.cells for name in cell.trials)
        unsettled = not self.records.tuning_file(study).exists()
        return self.call.work.deadline is None and (unsettled or any(map(self._job_of.get, trials)))

    @cached_property
    def _is_busy(self) -> bool:
        asked = self.call.workflow.dag_settings
        others = {*asked.targets, *asked.forcerun} - {"all", "runs", *manifest.STAGES}
        return bool(self.call.work.jobs or others or asked.forceall) or any(
            map(self._has_work, self._searches)
        )

    def _of_finished(self, paths: Iterable[str]) -> list[str]:
        """If another job were to make a missing one, Snakemake would run this job after it."""
        return [ancient(p) for p in dict.fromkeys(paths) if not self._is_busy or os.path.exists(p)]

    def _of(self, output: Path, paths: Iterable[Path]) -> list[str]:
        names = map(self._path, paths)
        return self._of_finished(names) if output.exists() else list(map(ancient, names))

    @cached_property
    def _users(self) -> dict[str | None, Run]:
        """A run for each stream and set of features."""
        runs = self.plan.runs.values()
        return {key: run for run in runs for key in (run.stream, run.features)}

    def _store(self, run: Run) -> Path:
        return self.project.store(run.source.key) / "store.json"

    def store(self, key: str) -> list[str]:
        source = self.plan.sources[key]
        files = () if source.path else DATASETS[source.dataset].checksums
        folder = self.project.downloads(source.dataset)
        return self._of(self._full_store(key), (folder / file for file in files))

    def _full_store(self, key: str) -> Path:
        return Project(self.project.root).store(key) / "store.json"

    def sample(self, key: str) -> list[str]:
        full = self._full_store(self.plan.cut_from[key].key)
        return self._of(self.project.store(key) / "store.json", [full])

    def stream(self, key: str) -> list[str]:
        return self._of(self.project.stream(key), [self._store(self._users[key])])

    def features(self, key: str) -> list[str]:
        run = self._users[key]
        model = [self.project.pretrained(run.encoder_model)] if run.encoder_model else []
        return self._of(self.project.features(key) / "features.json", [self._store(run), *model])

    def _data(self, run: Run) -> list[str]:
        files = [f"{self.home}data/stores/{run.source.key}/store.json"]
        if not self.plan.smoke:  # whose workers make their streams sooner than a job could start
            files.append(f"data/streams/{run.stream}.npz")
        if run.features:
            files.append(f"{self.home}data/features/{run.features}/features.json")
        model = [self.project.pretrained(run.backbone_model)] if run.backbone_model else []
        return files + list(map(self._path, model))

    def data(self) -> list[str]:
        runs = (r for r in self.plan.runs.values() if r.source.dataset not in self.plan.skipped)
        paths = (path for run in runs for path in self._data(run))
        return [path for path in dict.fromkeys(paths) if not path.startswith("data/downloads")]

    def record(self, name: str) -> str:
        """Where the run's outcome is, or will be. No rule makes one that is borrowed."""
        found, own = self.records.status(name).record, self.project.record(self.plan.name, name)
        if name not in self._job_of:
            return self._path(found or self.records.status(name).divergence or own)
        return self._path(found if found and found.parent == own.parent else own)

    @cached_property
    def _search_of(self) -> dict[str, str]:
        """The tuning file that chose each tuned run."""
        return {
            name: file
            for study in self._searches
            for file in [self._path(self.records.tuning_file(study))]
            for cell in study.cells
            for candidate in (cell.candidates if cell.tuned else ())
            for name in candidate.finals
            if name not in self._trials
        }

    @cached_property
    def _trials(self) -> set[str]:
        return {name for study in self._searches for cell in study.cells for name in cell.trials}

    def train(self, name: str) -> list[str]:
        run, job = self.plan.runs[name], self._job_of.get(name)
        if job:
            anew = [self.call.now] if os.path.exists(self.record(name)) else []
            return anew + (self.pack(job) if job == name else [self._ticket(job)])
        earlier = [self.record(run.parent.name)] if run.parent else []
        earlier += [self._search_of[run.name]] if run.name in self._search_of else []
        return self._of_finished(self._data(run) + earlier)

    def pack(self, job: str) -> list[str]:
        """Or a lone run's. It waits for the packs of its trials and parents."""
        data, earlier = [], []
        records = self._records_to_come
        for queued in self._jobs[job]:
            runs = [self.plan.runs[name] for name in queued.options]
            if queued.study:
                study = next(each for each in self._searches if each.name == queued.study)
                earlier += study.cells[queued.cell].trials
            if queued.study or lacks_weights(records, runs[0], queued.for_weights):
                data += [path for run in runs for path in self._data(run)]
            if parent := shared_parent(self.plan, queued):
                earlier.append(parent.name)
            else:
                data += [
                    path for run in runs for each in run.ancestors for path in self._data(each)
                ]
        jobs = sorted({self._job_of[name] for name in earlier if name in self._job_of} - {job})
        return [*dict.fromkeys(data), *map(self._awaited, jobs)]

    def _awaited(self, job: str) -> str:
        return self.record(job) if job in self.plan.runs else self._ticket(job)

    @cached_property
    def _records_to_come(self) -> Records:
        return self.call.work.records(self.project) if self.call.work.again else self.records

    def weights(self, stem: str) -> list[str]:
        return self._ended([self.call.run_of(stem).name])

    def _ended(self, names: Iterable[str]) -> list[str]:
        """The records of these runs, for a job that reads them. On a cluster and in a smoke test,
        a pack's ticket stands for its records, each of which would otherwise be a job."""
        inputs, by_pack = [], self.call.workflow.non_local_exec or self.plan.smoke
        for name in names:
            if job := self._job_of.get(name):
                inputs.append(self._awaited(job) if by_pack else self.record(name))
            elif self.records.status(name).has_ended:
                inputs.append(ancient(self.record(name)))
        return list(dict.fromkeys(inputs))

    def tune(self, key: str) -> list[str]:
        study = next(study for study in self._searches if self.plan.tuning_key(study) == key)
        return self._ended(name for cell in study.cells for name in cell.trials)

    def runs(self) -> list[str]:
        """A tuned run has no name until its search ends, so its pack's ticket stands for it."""
        if self.call.time_limited_jobs:
            return [f"{self.call.folder}/time_box/{n}" for n in range(self.call.time_limited_jobs)]
        chosen = (
            self._records_to_come.chosen(study, index)
            for study in self.plan.studies
            for index in range(len(study.cells))
        )
        names = [name for candidate in chosen if candidate for name in candidate.finals]
        searches = []
        for study in self._searches:
            file = self._path(self.records.tuning_file(study))
            searches.append(file if self._has_work(study) else ancient(file))
        tuned = [self._ticket(job) for job, runs in self._jobs.items() if runs[0].study]
        return self._ended([*names, *sorted(self._job_of.keys() - self._trials)]) + searches + tuned

    def fetched(self) -> list[str]:
        """For a time box on a cluster, whose nodes may have no network."""
        return [f"{self.call.folder}/fetched"] if self.call.workflow.non_local_exec else []

    def unless_current(self, stage: str) -> list[str]:
        trains = stage == "aggregate" and self.call.work.jobs
        return [self.call.now] if trains or stage in self.stale else []

    def outputs(self, stage: str) -> list[str]:
        """Until a stage is current, all that it might make."""
        names = manifest.possible_outputs(self.plan, stage)
        if stage not in self.stale:
            names = manifest.written_files(self.project.report(self.plan.name), stage)
        return [f"{self.home}reports/{self.plan.name}/{name}" for name in names]
