"""Find the files near a project's plugins, and copy the code among them for a build."""

import collections
import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from replaybench.provenance.codehash import files_used, modules_imported
from replaybench.provenance.imports import PACKAGE
from replaybench.provenance.user_files import SET_FOR_JOBS, SMALL, Snapshot, UserFiles
from replaybench.util.files import digest

MOST_FILES, MOST_BYTES = 2000, 50 * SMALL
MOST_NAMES = 300  # a folder with more is taken for a dataset


def code_files(files: UserFiles) -> list[Path]:
    """The parts, and the helpers beside them that they name."""
    used = files_used(*files.plugins.values())
    return sorted(file for file in used if not file.is_relative_to(PACKAGE))


def nearby_files(
    files: UserFiles, known: Iterable[Path], datasets: Iterable[Path]
) -> tuple[list[Path], dict[str, list[str]]]:
    """The `known` files and all others in the project, beside its parts and in the user's packages
    that those import, nearest first; and the names in those folders."""
    found = dict.fromkeys([*code_files(files), *known])
    tops = [*(path.parent for path in files.plugins.values()), files.root]
    modules = (module for file in code_files(files) for module in sorted(modules_imported(file)))
    tops += filter(None, (files.anchor(module.partition(".")[0]) for module in modules if module))
    waiting, folders = collections.deque(tops), dict[str, list[str]]()
    barred = {*datasets, files.root / "data" / "downloads"}
    while waiting and len(found) + len(folders) < MOST_FILES:
        if (path := waiting.popleft()) in barred or not files.places.is_users(path):
            continue
        if not path.is_dir():
            found[path] = None
        elif str(path) not in folders and not (path / "pyvenv.cfg").exists():
            with contextlib.suppress(OSError):
                names = folders[str(path)] = files.names_in(path)
                if len(names) <= MOST_NAMES or path in tops:
                    waiting += [path / name for name in names]
                if path == files.root and (path / "data").is_dir():
                    waiting.append(path / "data")
    return [path for path in found if path.is_file() and os.access(path, os.R_OK)], folders


def within_size_limit(paths: Iterable[Path]) -> Iterator[Path]:
    left = MOST_BYTES
    for path in paths:
        if (size := path.stat().st_size) <= min(SMALL, left):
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
    copy = Snapshot(variables={name: digest(files.environment[name], 16) for name in variables})
    for number, path in enumerate(dict.fromkeys([*files.sources, *within_size_limit(modules)])):
        with contextlib.suppress(FileNotFoundError):  # an editor's passing file
            content = files.sources[path] if path in files.sources else path.read_bytes()
            (target := folder / str(number) / path.name).parent.mkdir(parents=True)
            target.write_bytes(content)
            copy.files[str(path)] = str(target)
    return copy
