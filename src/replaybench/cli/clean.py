"""`replaybench clean`: find the runs and data that we wrote, and that nothing refers to."""

import contextlib
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from replaybench.jobs.runner.paths import RunPaths
from replaybench.plan.freeze import observed_files
from replaybench.plan.grid import make_plan
from replaybench.plan.raw import raw_data
from replaybench.plan.records import Records
from replaybench.plan.runs import split_name
from replaybench.plan.sources import Sources
from replaybench.plan.studies import Suite, load_config
from replaybench.spec import marks
from replaybench.spec.catalog import DATASETS, resized_fingerprint
from replaybench.spec.project import RESULT, Project

RUN_PLACES = "results/runs .work/checkpoints .work/training reports/*/records reports/*/diverged"
DATA_PLACES = "data/stores data/streams data/features"
LEFTOVER_SECONDS = 30 * 86400  # longer than a cluster job waits for its plan


@dataclass
class Unused:
    runs: dict[str, list[Path]] = field(default_factory=dict)
    """The files of each run."""
    data: dict[Path, list[Path]] = field(default_factory=dict)
    """Those of each store, stream and set of features."""
    scratch: list[Path] = field(default_factory=list)
    """Plans of failed calls, a month old."""


def unused(project: Project) -> Unused:
    used, referred_to, seen = _in_use(project)
    runs: dict[str, list[Path]] = {}
    for name, path in _entries(project, RUN_PLACES):
        if split_name(name) and (files := marks.ours_in(path)):
            runs.setdefault(name, []).extend(files)
    for name, files in runs.items():
        said = (marks.about(file) or {} for file in files)
        made: dict[str, Any] = next(
            (each["provenance"] for each in said if "provenance" in each), {}
        )
        label, fingerprint = name.partition("-")[0], made.get("data", {}).get("fingerprint")
        if _needs_another_copy(label, fingerprint, seen) or referred_to.intersection(files):
            used |= {name, f"{label}-{fingerprint}", made.get("stream"), made.get("features")}
    found = Unused({name: files for name, files in runs.items() if name not in used})
    for name, files in found.runs.items():
        files += filter(Path.exists, [project.log(name)])
    for name, path in _entries(project, DATA_PLACES):
        files, label = marks.ours_in(path), name.partition("-")[0]
        store = marks.about(path / "store.json")
        if store and _needs_another_copy(label, store.get("fingerprint"), seen):
            continue
        ours = re.search(r"-[0-9a-f]{12,16}$", name) and files
        if ours and name not in used and referred_to.isdisjoint([path, *files]):
            found.data[path] = files
    calls = project.work.glob("calls/*")
    found.scratch = [p for p in calls if time.time() - p.stat().st_mtime > LEFTOVER_SECONDS]
    return found


def _entries(project: Project, places: str) -> Iterator[tuple[str, Path]]:
    for pattern in places.split():
        for path in sorted(project.root.glob(f"{pattern}/[!.]*")):
            yield (path.name if path.is_dir() else path.stem), path


def _in_use(project: Project) -> tuple[set[Any], set[Path], set[str]]:
    """By any suite or study: the names of runs and data, the files that are referred to, and the
    fingerprints of the data."""
    config, sources = load_config(project.root), Sources(project)
    if loose := set(config.own_studies).difference(*(s.studies for s in config.suites.values())):
        others = Suite(studies=sorted(loose), on_code_change="keep")
        config = replace(config, suites=config.suites | {"-": others})
    used, files, seen = set[Any](), set[Path](), set[str]()
    for suite in config.suites:
        records = Records(project, plan := make_plan(config, sources, suite))
        for name, run in plan.runs.items():
            filed = records.find(name) or records.divergence(name)
            used.update(map(run.name_under, run.known_hashes))
            used |= {RunPaths.in_project(project, run).folder.name, filed and filed.stem}
            used |= {run.source.key, run.stream, run.features}
            seen.add(run.source.fingerprint)
        files |= {*raw_data(plan.runs.values(), project.root), *observed_files(records)}
    files |= {file.with_name(RESULT) for file in files}
    return used, files, seen


def _needs_another_copy(label: str, fingerprint: str | None, seen: set[str]) -> bool:
    """A named dataset's local copy may be unknown to this call, so its runs cannot be judged."""
    if label not in DATASETS or fingerprint is None or fingerprint in seen:
        return False
    official = DATASETS[label].fingerprint
    return fingerprint != official and all(
        resized_fingerprint(official, side) != fingerprint for side in range(1025)
    )


def size(files: list[Path]) -> int:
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
