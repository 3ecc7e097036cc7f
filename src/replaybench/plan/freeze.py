"""Copy the code that a build trains with, so that an edit during the build changes no run."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from replaybench.config.project import SHIPPED
from replaybench.plan.local_data import raw_data
from replaybench.plan.records import Records
from replaybench.plugins import registry
from replaybench.provenance.imports import PACKAGE
from replaybench.provenance.snapshot import code_files, take_snapshot
from replaybench.provenance.user_files import Snapshot


def observed_files(records: Records) -> list[Path]:
    """Return the user's files that earlier runs of this plan read, or looked for."""
    files = registry.user_files()
    entries = (entry.partition(" ") for entry in records.observed())
    kinds = "code", "file", "path", "folder"
    paths = (files.path_of(name) for kind, _, name in entries if kind in kinds)
    return sorted({path for path in paths if path})


def copy_user_files(records: Records, folder: Path) -> Snapshot:
    """Copy the user's modules into `folder`, and note the project's Git commit."""
    root = records.project.root
    datasets = raw_data(records.plan.runs.values(), root) if registry.user_plugins() else ()
    files, observed = registry.user_files(), observed_files(records)
    snapshot = take_snapshot(files, root / folder / "own", observed, datasets)
    snapshot.commit = commit_of(root)
    return snapshot


@contextlib.contextmanager
def frozen(records: Records, folder: Path) -> Iterator[None]:
    """Make runs in this process use a copy of the user's modules, and delete it afterwards."""
    files = registry.user_files()
    before = files.snapshot
    files.snapshot = copy_user_files(records, folder)
    try:
        yield
    finally:
        files.snapshot = before
        shutil.rmtree(folder, ignore_errors=True)


def copy_package(folder: Path) -> None:
    """Make child processes import a copy of the package, if it is an editable checkout."""
    if PACKAGE.parent.name == "src":
        copy = folder.resolve() / "code" / PACKAGE.name
        shutil.copytree(PACKAGE, copy)
        (copy / "shipped").symlink_to(SHIPPED)
        paths = filter(None, [str(copy.parent), os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def without_code_copy() -> dict[str, str]:
    """Return the environment for a process that outlives the build and its copy of the package."""
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    kept = (path for path in paths if not Path(path).match(".work/builds/*/code"))
    return os.environ | {"PYTHONPATH": os.pathsep.join(kept)}


def commit_of(root: Path) -> dict[str, Any]:
    """Return the project's Git commit, and whether its code has uncommitted changes."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    own = [str(file) for file in code_files(registry.user_files()) if file.is_relative_to(root)]
    try:
        edits = git("status", "--porcelain", "--", "src", *own)
        return {"commit": git("rev-parse", "HEAD"), "uncommitted_code": bool(edits)}
    except (OSError, subprocess.CalledProcessError):
        return Snapshot().commit
