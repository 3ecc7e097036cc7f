"""`replaybench clean`: delete only what is provably this project's, and provably unused."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from replaybench.cli.stored_runs import Usage, display_path, stored_runs
from replaybench.config.project import Project
from replaybench.util import ownership

LEFTOVER_SECONDS = 30 * 86400  # longer than a cluster job waits for its plan


@dataclass
class Unused:
    """What may be deleted, and the unused runs that may not."""

    runs: dict[str, list[Path]] = field(default_factory=dict)
    """The files of each run."""
    data: dict[Path, list[Path]] = field(default_factory=dict)
    """The files of each dataset cache, stream and set of features."""
    scratch: list[Path] = field(default_factory=list)
    """The folders that failed builds left over a month ago."""
    kept: dict[str, list[str]] = field(default_factory=dict)
    """The names of runs that no suite uses but that must stay, grouped by the reason."""


def find_unused(project: Project) -> Unused:
    """Find the runs that may be deleted, and the data that only they used."""
    usage, found, stored = Usage(project), Unused(), stored_runs(project)
    idle = [r for r in stored if r.name not in usage.names and usage.paths.isdisjoint(r.files)]
    reasons = {run.name: usage.reason_to_keep(run) for run in idle}
    parents = [run.provenance.get("parent", {}) for run in idle if reasons[run.name]]
    needed_weights = {parent.get("weights_sha256") for parent in parents}
    for run in idle:
        reason = reasons[run.name]
        if not reason and run.metadata.get("weights_sha256", "") in needed_weights:
            reason = "a run that stays started from their weights"
        if reason:
            found.kept.setdefault(reason, []).append(run.name)
        else:
            found.runs[run.name] = [*run.files, *filter(Path.exists, [project.log(run.name)])]
    freed, in_use = set[Path](), set(usage.paths)
    for run in stored:
        if run.name in found.runs:
            freed |= run.inputs(project)
        else:
            in_use |= run.inputs(project)
    for path in sorted(freed - in_use):
        files = ownership.our_files(path)
        if files and in_use.isdisjoint(files) and not usage.other_user_of(path.parent):
            found.data[path] = files
    for path in project.work.glob("builds/*"):
        if time.time() - path.stat().st_mtime > LEFTOVER_SECONDS:
            found.scratch.append(path)
    return found


def listing(project: Project, found: Unused) -> Iterator[str]:
    """Yield a line for each place that would lose files, and for each reason to keep runs."""
    for name, files in found.runs.items():
        places = dict.fromkeys(file.parent if file.parent.name == name else file for file in files)
        first, *others = (display_path(project, place) for place in places)
        also = "".join(f", and in {Path(other).parent}" for other in others)
        yield f"{_megabytes(files)}  {first}{also}"
    for path, files in found.data.items():
        yield f"{_megabytes(files)}  {display_path(project, path)}"
    for path in found.scratch:
        yield f"{'scratch':>12}  {display_path(project, path)}"
    for reason, names in found.kept.items():
        yield f"{len(names)} runs stay, such as {names[0]}: {reason}."


def _megabytes(files: list[Path]) -> str:
    return f"{sum(file.stat().st_size for file in files) / 1e6:9.1f} MB"


def delete_unused(project: Project, found: Unused) -> int:
    """Delete what was found, and return how many runs were deleted.

    A run that is training is left alone, and then so is all data.
    """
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
    """Delete the files, and their folder only if nothing of the user's is left in it."""
    for file in files:
        file.unlink()
        if file.parent.name == folder_name and not any(file.parent.iterdir()):
            file.parent.rmdir()
