"""`replaybench clean`: find the runs and data that no suite uses."""

import contextlib
import os
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from filelock import Timeout

from replaybench.jobs.runner.paths import RunPaths
from replaybench.plan.grid import make_plan
from replaybench.plan.records import Records
from replaybench.plan.runs import split_name
from replaybench.plan.sources import Sources
from replaybench.plan.studies import load_config
from replaybench.spec.project import Project
from replaybench.util.files import walk

RUN_FILES = (
    *("results/runs/*", ".work/checkpoints/*", ".work/training/*", "logs/*.log"),
    *("reports/*/records/*", "reports/*/diverged/*"),
)
DATA_FILES = "data/stores/[!.]*", "data/streams/[!.]*", "data/features/[!.]*"
LEFTOVER_SECONDS = 30 * 86400  # longer than a cluster job waits for its plan


@dataclass
class Unused:
    runs: dict[str, list[Path]] = field(default_factory=dict)
    """Each run's folder, checkpoint, log and records."""
    data: list[Path] = field(default_factory=list)
    """Stores, streams and features. `dvc push` would send them."""
    scratch: list[Path] = field(default_factory=list)
    """Plans of failed calls and drafts of reports, a month old."""


def unused(project: Project) -> Unused:
    """A run on data that this machine lacks cannot be judged, and counts as used."""
    config, sources = load_config(project.root), Sources(project)
    used, unplanned = set[str | None](), set[str]()
    for suite in config.suites:
        records = Records(project, make_plan(config, sources, suite))
        for run in records.plan.runs.values():
            used.update(map(run.name_under, run.known_hashes))
            used.add(RunPaths.in_project(project, run).folder.name)
            used.update((run.source.key, run.stream, run.features))
        used |= {
            path.stem
            for path in (records.find(n) or records.divergence(n) for n in records.plan.runs)
            if path
        }
        unplanned |= records.plan.skipped.keys()
    found = Unused()
    for pattern in RUN_FILES:
        for path in sorted(project.root.glob(pattern)):
            name = path.name.partition(".")[0]
            if split_name(name) and name not in used and name.partition("-")[0] not in unplanned:
                found.runs.setdefault(name, []).append(path)
    for path in sorted(path for pattern in DATA_FILES for path in project.root.glob(pattern)):
        name = path.name.removesuffix(".npz")
        if name not in used and name.partition("-")[0] not in unplanned:
            found.data.append(path)
    drafts = (path for kind in ("calls", "reports") for path in project.work.glob(f"{kind}/*"))
    found.scratch = [p for p in drafts if time.time() - p.stat().st_mtime > LEFTOVER_SECONDS]
    return found


def size(paths: list[Path]) -> int:
    return sum(
        os.path.getsize(f) for path in paths for f in (walk(path) if path.is_dir() else [path])
    )


def delete(project: Project, found: Unused) -> int:
    """Return how many runs went. One that is training is left alone, and then so is all data."""
    count = 0
    for name, paths in found.runs.items():
        with contextlib.suppress(Timeout), project.lock(name).acquire(timeout=0):
            for path in paths:
                _remove(path)
            count += 1
    if count == len(found.runs):
        for path in found.data:
            _remove(path)
    for path in found.scratch:
        shutil.rmtree(path, ignore_errors=True)
    return count


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
