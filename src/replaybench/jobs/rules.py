"""What one call of the workflow has to do. The rules ask this for their inputs."""

import math
import os
import shutil
import uuid
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from replaybench.data.catalog import DATASETS, Source
from replaybench.errors import unknown
from replaybench.files import digest
from replaybench.jobs.call import Call, Entry, divide, shared_parent
from replaybench.jobs.gpus import visible_gpus
from replaybench.plan import estimate
from replaybench.plan.codehash import code_hash
from replaybench.plan.grid import Plan, make_plan
from replaybench.plan.project import PACKAGE, Project
from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.plan.sources import Sources
from replaybench.plan.studies import load_config
from replaybench.report.checks import check_report

CALL_VARIABLE = "REPLAYBENCH_CALL"
MOST_CACHED = 16e9  # bytes of a store that a job asks memory for; the rest is read from disk


class Agenda:
    """Paths are relative to the project. Inputs are listed only while they are missing."""

    def __init__(self, config: Mapping[str, Any], remote: bool = False, cores: int = 1):
        for key in config.keys() - {"suite", "gpus"}:
            raise unknown("--config key", key, ("suite", "gpus"))
        self.project = Project(Path.cwd())
        if remote:  # a cluster job reads the Snakefile again, perhaps days later
            self.folder = Path(os.environ[CALL_VARIABLE])
            self.call = Call.load(self.folder)
            self.records = Records(self.project, self.call.plan)
            return
        self.folder = Path(".work", "calls", uuid.uuid4().hex[:8])
        os.environ[CALL_VARIABLE] = str(self.folder)
        plan = make_plan(load_config(Path.cwd()), Sources(self.project), config.get("suite"))
        check_report(plan, self.project)
        on_cpu = self.project.machine.device == "cpu"
        gpus = 0 if on_cpu else int(config.get("gpus", len(visible_gpus())))
        self.records = Records(self.project, plan)
        self.call = divide(self.records, gpus, cores)

    @property
    def plan(self) -> Plan:
        return self.call.plan

    @property
    def gpus(self) -> int:
        return self.call.gpus

    def begin(self) -> None:
        self.call.save(self.folder)

    def end(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def failed_logs(self) -> list[str]:
        """The logs of the runs that failed in this call."""
        marks = sorted((self.folder / "failed").glob("*"))
        return [self._local(self.project.log(mark.name)) for mark in marks]

    def _run(self, entry: Entry) -> Run:
        return self.plan.runs[entry.options[0]]

    def _local(self, path: Path) -> str:
        return str(path).removeprefix(f"{self.project.root}{os.sep}")

    def _missing(self, paths: Iterable[Path]) -> list[str]:
        return [self._local(path) for path in dict.fromkeys(paths) if not path.exists()]

    @cached_property
    def sources(self) -> dict[str, Source]:
        return {run.source.key: run.source for run in self.plan.runs.values()}

    @cached_property
    def _stores(self) -> dict[str | None, Path]:
        """The store that each stream and each set of features is made from."""
        return {
            key: self.project.store(run.source.key) / "store.json"
            for run in self.plan.runs.values()
            for key in (run.stream, run.features)
        }

    @cached_property
    def _makers(self) -> dict[str, str]:
        """For each run that this call makes for certain, the output that says it is done."""
        makers = {n: self._local(self.project.record(self.plan.name, n)) for n in self.call.singles}
        for pack, entries in self.call.packs.items():
            makers |= {e.options[0]: str(self.folder / pack) for e in entries if e.study is None}
        return makers

    @cached_property
    def _parents(self) -> set[str]:
        """The runs that this call makes for the sake of their weights."""
        return {e.options[0] for pack in self.call.packs.values() for e in pack if e.for_weights}

    def store_inputs(self, key: str) -> list[str]:
        source = self.sources.get(key)
        if not source or source.path or not self._missing([self.project.store(key) / "store.json"]):
            return []
        folder = self.project.downloads(source.dataset)
        return self._missing(folder / file for file in DATASETS[source.dataset].checksums)

    def stream_inputs(self, key: str) -> list[str]:
        return [] if self.project.stream(key).exists() else self._missing([self._stores[key]])

    def features_inputs(self, key: str) -> list[str]:
        done = (self.project.features(key) / "features.json").exists()
        return [] if done else self._missing([self._stores[key]])

    def entries(self, job: str) -> list[Entry]:
        return self.call.packs.get(job) or ([Entry([job])] if job in self._makers else [])

    def train_inputs(self, job: str) -> list[str]:
        entries = self.entries(job)
        tuned = {entry.study for entry in entries}
        searches = [self.records.tuning_file(s) for s in self.plan.studies if s.name in tuned]
        parents = (shared_parent(self.plan, entry) for entry in entries)
        earlier = {self._makers[run.name] for run in parents if run and run.name in self._parents}
        return self._data_for(entries) + self._missing(searches) + sorted(earlier)

    def _data_for(self, entries: list[Entry]) -> list[str]:
        runs = [self.plan.runs[name] for entry in entries for name in entry.options]
        runs = [run for run in runs if not (self.project.runs / run.name / "result.json").exists()]
        stores = [self.project.store(run.source.key) / "store.json" for run in runs]
        features = [self.project.features(r.features) / "features.json" for r in runs if r.features]
        return self._missing(stores + features + [self.project.stream(run.stream) for run in runs])

    def tune_inputs(self, key: str) -> list[str]:
        study = next(study for study in self.plan.studies if self.plan.tuning_key(study) == key)
        trials = (
            n for cell in study.cells for candidate in cell.candidates for n in candidate.trials
        )
        return sorted({self._makers[name] for name in trials if name in self._makers})

    def minutes(self, job: str) -> int:
        """A time limit to ask a cluster for. A run that is cut short resumes."""
        seconds = sum(estimate.core_seconds(self._run(entry)) for entry in self.entries(job))
        return 15 + math.ceil(3 * seconds / 60 / (20 if self.gpus else 1))

    def megabytes(self, job: str) -> int:
        stores = [estimate.store_bytes(self._run(entry)) for entry in self.entries(job)]
        return (8000 if self.gpus else 2000) + math.ceil(
            min(max(stores, default=0), MOST_CACHED) / 1e6
        )

    def data(self) -> list[str]:
        return self._data_for(
            [e for job in (*self.call.singles, *self.call.packs) for e in self.entries(job)]
        )

    def runs(self) -> list[str]:
        """The outputs of all training that is still to do."""
        singles = [self._makers[name] for name in self.call.singles]
        return singles + [str(self.folder / pack) for pack in self.call.packs]

    def report_inputs(self) -> list[str]:
        found = (self.records.find(name) for name in self.plan.runs)
        searches = [self.records.tuning_file(s) for s in self.plan.studies if s.study.search]
        return self.runs() + [self._local(path) for path in (*found, *searches) if path]

    @cached_property
    def draft(self) -> str:
        """Where the report is built: a name that changes with anything that could change it."""
        code = code_hash(*sorted((PACKAGE / "report").glob("*.py")))
        keys = self.project.workflow_files("published")
        files = [
            *keys,
            *(key.with_suffix(".csv") for key in keys),
            PACKAGE / "report" / "page.html",
        ]
        texts = [file.read_bytes().hex() for file in files if file.exists()]
        plan = TypeAdapter(Plan).dump_json(self.plan).decode()
        found = ((name, self.records.find(name)) for name in self.plan.runs)
        older = [path.stem for name, path in found if path and path.stem != name]
        return f".work/reports/{self.plan.name}-{digest([plan, code, texts, older])}"
