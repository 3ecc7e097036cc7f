"""Find the files near a project's plugins, and copy the code among them for a build."""

import collections
import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from replaybench.provenance.codehash import files_used, modules_imported
from replaybench.provenance.imports import PACKAGE
from replaybench.provenance.user_files import SET_FOR_JOBS, SMALL_FILE_BYTES, Snapshot, UserFiles
from replaybench.util.files import digest

MAX_FILES = 2000
MAX_TOTAL_BYTES = 50 * SMALL_FILE_BYTES
MAX_NAMES = 300  # a folder with more is taken for a dataset


def code_files(files: UserFiles) -> list[Path]:
    """Return the files of the user's plugins, and of the helpers beside them that they import."""
    used = files_used(*files.plugins.values())
    return sorted(file for file in used if not file.is_relative_to(PACKAGE))


def nearby_files(
    files: UserFiles, known: Iterable[Path], datasets: Iterable[Path]
) -> tuple[list[Path], dict[str, list[str]]]:
    """Return the files that the user's plugins might read, nearest first, and their folders' names.

    These are the `known` files, and those in the project, beside its plugins, and in the user's
    packages that the plugins import. The search is breadth-first, and skips `datasets`.
    """
    found = dict.fromkeys([*code_files(files), *known])
    tops = [*(path.parent for path in files.plugins.values()), files.root]
    for file in code_files(files):
        packages = [module.partition(".")[0] for module in sorted(modules_imported(file)) if module]
        tops += filter(None, map(files.anchor, packages))
    waiting = collections.deque(tops)
    folders: dict[str, list[str]] = {}
    skipped = {*datasets, files.root / "data" / "downloads"}
    while waiting and len(found) + len(folders) < MAX_FILES:
        path = waiting.popleft()
        if path in skipped or not files.places.is_users(path):
            continue
        if not path.is_dir():
            found[path] = None
        elif str(path) not in folders and not (path / "pyvenv.cfg").exists():
            with contextlib.suppress(OSError):
                names = folders[str(path)] = files.names_in(path)
                if len(names) <= MAX_NAMES or path in tops:
                    waiting += [path / name for name in names]
                if path == files.root and (path / "data").is_dir():
                    waiting.append(path / "data")
    return [path for path in found if path.is_file() and os.access(path, os.R_OK)], folders


def within_size_limit(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the small files among these, up to a limit on their total size."""
    left = MAX_TOTAL_BYTES
    for path in paths:
        size = path.stat().st_size
        if size <= min(SMALL_FILE_BYTES, left):
            left -= size
            yield path


def take_snapshot(
    files: UserFiles, folder: Path, known: Iterable[Path] = (), datasets: Iterable[Path] = ()
) -> Snapshot:
    """Copy the user's modules into `folder`, so that an edit during the build changes no run."""
    if not files.plugins:
        return Snapshot()
    modules = [path for path in nearby_files(files, known, datasets)[0] if path.suffix == ".py"]
    variables = filter(SET_FOR_JOBS.match, files.environment)
    snapshot = Snapshot(variables={name: digest(files.environment[name], 16) for name in variables})
    for number, path in enumerate(dict.fromkeys([*files.sources, *within_size_limit(modules)])):
        with contextlib.suppress(FileNotFoundError):  # an editor's temporary file
            content = files.sources[path] if path in files.sources else path.read_bytes()
            target = folder / str(number) / path.name
            target.parent.mkdir(parents=True)
            target.write_bytes(content)
            snapshot.files[str(path)] = str(target)
    return snapshot
