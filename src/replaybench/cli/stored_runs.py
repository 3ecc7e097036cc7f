"""The runs that lie on disk, and which of them a project still uses."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from replaybench.config.project import RESULT, Project
from replaybench.plan.expand import make_plan
from replaybench.plan.freeze import observed_files
from replaybench.plan.local_data import raw_data
from replaybench.plan.made_from import Origin
from replaybench.plan.progress import runs_of
from replaybench.plan.records import Records
from replaybench.plan.runs import Run, kind_of, split_name
from replaybench.plan.sources import Sources
from replaybench.plan.studies import Suite, load_config
from replaybench.plugins import registry
from replaybench.runner.linked_folders import other_project_in
from replaybench.runner.paths import RunPaths
from replaybench.settings import as_stored
from replaybench.util import ownership

RUN_PLACES = "results/runs .work/checkpoints .work/training reports/*/records reports/*/diverged"


@dataclass
class StoredRun:
    """A run's files, gathered from all the folders that hold any."""

    name: str
    run_id: str
    files: list[Path] = field(default_factory=list)
    places: list[Path] = field(default_factory=list)
    """The folders, among RUN_PLACES, in which it was found."""

    @functools.cached_property
    def metadata(self) -> dict[str, Any]:
        """Return the run's record, or else the metadata of its checkpoint or weights."""
        records_first = sorted(self.files, key=lambda file: file.suffix != ".json")
        return next(filter(None, map(ownership.read_metadata, records_first)), {})

    @property
    def provenance(self) -> dict[str, Any]:
        """Return the provenance in the run's record or checkpoint, if it has either."""
        return self.metadata.get("provenance", {})

    def inputs(self, project: Project) -> set[Path]:
        """Return the paths of the run's dataset cache, stream and features."""
        provenance, found = self.provenance, set()
        if "data" in provenance:
            dataset = self.name.partition("-")[0]
            found.add(project.store(f"{dataset}-{provenance['data']['fingerprint']}"))
        if provenance.get("stream"):
            found.add(project.stream(provenance["stream"]))
        if provenance.get("features"):
            found.add(project.features(provenance["features"]))
        return found


class Usage:
    """The runs and paths that a project's suites and studies use, as this machine plans them."""

    def __init__(self, project: Project):
        config, sources = load_config(project.root), Sources(project)
        in_suites = (suite.studies for suite in config.suites.values())
        in_no_suite = set(config.own_studies).difference(*in_suites)
        if in_no_suite:
            others = Suite(studies=sorted(in_no_suite), on_code_change="keep")
            config = replace(config, suites=config.suites | {"-": others})
        self.project, self.suites = project, set(config.suites)
        self.names = set[str]()  # of the runs in use
        self.paths = set[Path]()  # of the data and other files in use
        self._planned: dict[str, Run] = {}
        self._unavailable = set[str]()  # datasets and models that this machine lacks
        self._reported = set[tuple[str, str]]()  # (run id, code hash) in a report, not yet replaced
        for suite in config.suites:
            self._add(Records(project, make_plan(config, sources, suite)))
        self.paths |= {path.with_name(RESULT) for path in self.paths}  # the record of used weights
        self._by_method_and_seed = defaultdict(list)
        for run in self._planned.values():
            self._by_method_and_seed[run.settings.method, run.settings.seed].append(run)
        self._trained_here = {_run_id_in(log.stem) for log in project.logs.glob("*.log")}
        self.other_user_of = functools.cache(functools.partial(other_project_in, project))

    def _add(self, records: Records) -> None:
        project, plan, ended = self.project, records.plan, set()
        for name, run in plan.runs.items():
            self._planned[run.run_id] = run
            self.names.update(map(run.name_under, run.known_hashes))
            self.names.add(RunPaths.in_project(project, run, records).folder.name)
            if filed := records.status(name).file:
                self.names.add(filed.stem)
                ended.add(run.run_id)
            self.paths |= {project.store(run.source.key), project.stream(run.stream)}
            if run.features:
                self.paths.add(project.features(run.features))
        self.paths |= {*raw_data(plan.runs.values(), project.root), *observed_files(records)}
        self._unavailable.update(plan.skipped)
        for study in plan.studies:  # a search may have a new winner, whose runs succeed the old
            for index, cell in enumerate(study.cells):
                if all(each.has_ended(records) for each in runs_of(records, study, index)):
                    finals = (name for each in cell.candidates for name in each.finals)
                    ended.update(plan.runs[name].run_id for name in finals)
        self._reported |= {pair for pair in records.reported if pair[0] not in ended}

    def reason_to_keep(self, run: StoredRun) -> str | None:
        """Return why a run that no suite uses must stay all the same, or None if it may go."""
        for place in run.places:
            if other := self.other_user_of(place):
                return f"{display_path(self.project, place)} is shared with the project {other}"
            if place.parent.parent.name == "reports" and place.parent.name not in self.suites:
                return f"reports/{place.parent.name} has their records, and is no suite's folder"
        if run.places == [self.project.runs] and run.run_id not in self._trained_here:
            return "this project has neither a log nor a record of them"
        if self._may_be_planned_elsewhere(run):
            return "they may count with data, files or variables that this command cannot see"
        if (run.run_id, run.name[-8:]) in self._reported:
            return "the last report shows them; build it again first"
        return None

    def _may_be_planned_elsewhere(self, run: StoredRun) -> bool:
        """Return whether the run might be in use if a drive were mounted, or a variable set."""
        if planned := self._planned.get(run.run_id):
            return "made_from" in run.metadata and not self._is_outdated(run, planned)
        if "settings" not in run.metadata:
            return True
        stored = as_stored(run.metadata["settings"])
        if self._unavailable.intersection(map(str, stored.values())):
            return True
        return any(  # the same settings under another id mean other data
            all(stored.get(key, value) == value for key, value in each.settings.flat().items())
            for each in self._by_method_and_seed[stored["method"], stored["seed"]]
        )

    def _is_outdated(self, run: StoredRun, planned: Run) -> bool:
        """Return whether code or a file was edited since, or a later attempt replaced the run."""
        changes = Origin.of({"settings": {}} | run.metadata).changes(planned, self.project)
        for entry in changes:
            if kind_of(entry) in ("parts", "part", "core", "option"):
                return True
            if kind_of(entry) in ("code", "file") and registry.user_files().cached_hash(entry):
                return True
        return not changes


def _run_id_in(name: str) -> str | None:
    names = split_name(name)
    return names[0] if names else None


def stored_runs(project: Project) -> list[StoredRun]:
    """Return every run of which the project's folders hold a file that we wrote."""
    runs: dict[str, StoredRun] = {}
    for pattern in RUN_PLACES.split():
        for path in sorted(project.root.glob(f"{pattern}/[!.]*")):
            name = path.name if path.is_dir() else path.stem
            run_id = _run_id_in(name)
            if run_id and (files := ownership.our_files(path)):
                run = runs.setdefault(name, StoredRun(name, run_id))
                run.files += files
                run.places.append(path.parent)
    return list(runs.values())


def display_path(project: Project, path: Path) -> Path:
    """Return a path relative to the project, or in full if a link leads out of the project."""
    real, root = path.resolve(), project.root.resolve()
    return real.relative_to(root) if real.is_relative_to(root) else real
