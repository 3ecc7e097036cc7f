"""`replaybench clean`: delete only what is provably this project's, and provably unused."""

import contextlib
import functools
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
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
LEFTOVER_SECONDS = 30 * 86400  # longer than a cluster job waits for its plan


@dataclass
class Unused:
    """What `delete` would remove, and what it would not."""

    runs: dict[str, list[Path]] = field(default_factory=dict)
    """The files of each run."""
    data: dict[Path, list[Path]] = field(default_factory=dict)
    """Those of each dataset cache, stream and set of features."""
    scratch: list[Path] = field(default_factory=list)
    """Plans of failed builds, a month old."""
    spared: dict[str, list[str]] = field(default_factory=dict)
    """The runs that no suite uses now but that stay, by the reason."""


@dataclass
class StoredRun:
    """A run as it is found on disk."""

    name: str
    run_id: str
    files: list[Path] = field(default_factory=list)
    places: list[Path] = field(default_factory=list)
    """The folders, among RUN_PLACES, in which it was found."""

    @functools.cached_property
    def about(self) -> dict[str, Any]:
        """Its record, or else what a checkpoint or a file of weights says."""
        records_first = sorted(self.files, key=lambda file: file.suffix != ".json")
        return next(filter(None, map(ownership.read_metadata, records_first)), {})

    @property
    def provenance(self) -> dict[str, Any]:
        """That of its record or checkpoint, if it has either."""
        return self.about.get("provenance", {})

    def inputs(self, project: Project) -> set[Path]:
        """Its dataset cache, stream and features."""
        made, label = self.provenance, self.name.partition("-")[0]
        found = (
            {project.store(f"{label}-{made['data']['fingerprint']}")} if "data" in made else set()
        )
        if made.get("stream"):
            found.add(project.stream(made["stream"]))
        if made.get("features"):
            found.add(project.features(made["features"]))
        return found


class Usage:
    """What the project's suites and studies use, as far as this call can see."""

    def __init__(self, project: Project):
        config, sources = load_config(project.root), Sources(project)
        in_suites = (suite.studies for suite in config.suites.values())
        if loose := set(config.own_studies).difference(*in_suites):
            others = Suite(studies=sorted(loose), on_code_change="keep")
            config = replace(config, suites=config.suites | {"-": others})
        self.project, self.suites = project, set(config.suites)
        self.names, self.paths = set[str](), set[Path]()
        self._planned: dict[str, Run] = {}
        self._unavailable, self._reported = set[str](), set[tuple[str, str]]()
        for suite in config.suites:
            self._add(Records(project, make_plan(config, sources, suite)))
        self.paths |= {path.with_name(RESULT) for path in self.paths}
        self._alike = defaultdict(list)
        for run in self._planned.values():
            self._alike[run.settings.method, run.settings.seed].append(run)
        self._trained_here = {_id_in(log.stem) for log in project.logs.glob("*.log")}
        self.sharer_of = functools.cache(functools.partial(other_project_in, project))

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

    def reason_to_spare(self, run: StoredRun) -> str | None:
        """Why a run that no suite uses now must stay all the same, if it must."""
        for place in run.places:
            if other := self.sharer_of(place):
                return f"{_shown(self.project, place)} is shared with the project {other}"
            if place.parent.parent.name == "reports" and place.parent.name not in self.suites:
                return f"reports/{place.parent.name} has their records, and is no suite's folder"
        if run.places == [self.project.runs] and run.run_id not in self._trained_here:
            return "this project has neither a log nor a record of them"
        if self._may_be_planned_elsewhere(run):
            return "they may count with data, files or variables that this call does not see"
        if (run.run_id, run.name[-8:]) in self._reported:
            return "the last report shows them; build it again first"
        return None

    def _may_be_planned_elsewhere(self, run: StoredRun) -> bool:
        """Whether it might be used if a drive were mounted, or a variable were set."""
        if planned := self._planned.get(run.run_id):
            return "made_from" in run.about and not self._is_outdated(run, planned)
        if "settings" not in run.about:
            return True
        stored = as_stored(run.about["settings"])
        if self._unavailable.intersection(map(str, stored.values())):
            return True
        return any(  # the same settings under another id mean other data
            all(stored.get(key, value) == value for key, value in each.settings.flat().items())
            for each in self._alike[stored["method"], stored["seed"]]
        )

    def _is_outdated(self, run: StoredRun, planned: Run) -> bool:
        """Whether code or a file was edited since, or else a later attempt has replaced it."""
        changes = Origin.of({"settings": {}} | run.about).changes(planned, self.project)
        for entry in changes:
            if kind_of(entry) in ("parts", "part", "core", "option"):
                return True
            if kind_of(entry) in ("code", "file") and registry.user_files().cached_hash(entry):
                return True
        return not changes


def _id_in(name: str) -> str | None:
    names = split_name(name)
    return names[0] if names else None


def _stored_runs(project: Project) -> list[StoredRun]:
    runs: dict[str, StoredRun] = {}
    for pattern in RUN_PLACES.split():
        for path in sorted(project.root.glob(f"{pattern}/[!.]*")):
            name = path.name if path.is_dir() else path.stem
            if (run_id := _id_in(name)) and (files := ownership.our_files(path)):
                run = runs.setdefault(name, StoredRun(name, run_id))
                run.files += files
                run.places.append(path.parent)
    return list(runs.values())


def unused(project: Project) -> Unused:
    """Find the runs that may be deleted, and the data that only they used."""
    usage, found, stored = Usage(project), Unused(), _stored_runs(project)
    idle = [r for r in stored if r.name not in usage.names and usage.paths.isdisjoint(r.files)]
    reasons = {run.name: usage.reason_to_spare(run) for run in idle}
    needed = {
        run.provenance.get("parent", {}).get("weights_sha256") for run in idle if reasons[run.name]
    }
    for run in idle:
        reason = reasons[run.name]
        if not reason and run.about.get("weights_sha256", "") in needed:
            reason = "a run that stays started from their weights"
        if reason:
            found.spared.setdefault(reason, []).append(run.name)
        else:
            found.runs[run.name] = [*run.files, *filter(Path.exists, [project.log(run.name)])]
    freed, kept = set[Path](), set(usage.paths)
    for run in stored:
        (freed if run.name in found.runs else kept).update(run.inputs(project))
    for path in sorted(freed - kept):
        files = ownership.our_files(path)
        if files and kept.isdisjoint(files) and not usage.sharer_of(path.parent):
            found.data[path] = files
    calls = project.work.glob("builds/*")
    found.scratch = [p for p in calls if time.time() - p.stat().st_mtime > LEFTOVER_SECONDS]
    return found


def listing(project: Project, found: Unused) -> Iterator[str]:
    """A line for each place from which `delete` would remove files, and for each kind it spares."""
    for name, files in found.runs.items():
        places = dict.fromkeys(file.parent if file.parent.name == name else file for file in files)
        first, *others = (_shown(project, place) for place in places)
        also = "".join(f", and in {Path(other).parent}" for other in others)
        yield f"{size(files) / 1e6:9.1f} MB  {first}{also}"
    for path, files in found.data.items():
        yield f"{size(files) / 1e6:9.1f} MB  {_shown(project, path)}"
    for path in found.scratch:
        yield f"{'scratch':>12}  {_shown(project, path)}"
    for reason, names in found.spared.items():
        yield f"{len(names)} runs stay, such as {names[0]}: {reason}."


def _shown(project: Project, path: Path) -> Path:
    """Where it really is: in full, if a link leads out of the project."""
    real, root = path.resolve(), project.root.resolve()
    return real.relative_to(root) if real.is_relative_to(root) else real


def size(files: list[Path]) -> int:
    """The bytes in these files."""
    return sum(file.stat().st_size for file in files)


def delete(project: Project, found: Unused) -> int:
    """Return how many runs went. One that is training is left alone, and then so is all data."""
    count = 0
    for name, files in found.runs.items():
        with contextlib.suppress(TimeoutError), project.lock(name).acquire(timeout=0):
            _remove(files, name)
            count += 1
    if count == len(found.runs):
        for path, files in found.data.items():
            _remove(files, path.name)
    for path in found.scratch:
        shutil.rmtree(path, ignore_errors=True)
    return count


def _remove(files: list[Path], folder_name: str) -> None:
    """A folder goes only if nothing of the user's is in it."""
    for file in files:
        file.unlink()
        if file.parent.name == folder_name and not any(file.parent.iterdir()):
            file.parent.rmdir()
