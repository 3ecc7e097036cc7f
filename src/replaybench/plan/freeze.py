"""Fix the code that a call trains with, so that an edit while it runs changes nothing."""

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
    """The user's files that earlier runs of this plan used, or looked for."""
    files = registry.user_files()
    names = (entry.partition(" ") for entry in records.observed())
    kinds = "code", "file", "path", "folder"
    paths = (files.path_of(name) for kind, _, name in names if kind in kinds)
    return sorted({path for path in paths if path})


def copy_user_files(records: Records, folder: Path) -> Snapshot:
    root = records.project.root
    datasets = raw_data(records.plan.runs.values(), root) if registry.user_plugins() else ()
    copy = take_snapshot(
        registry.user_files(), root / folder / "own", observed_files(records), datasets
    )
    copy.commit = commit_of(root)
    return copy


@contextlib.contextmanager
def frozen(records: Records, folder: Path) -> Iterator[None]:
    """For runs that are trained in this very process."""
    files = registry.user_files()
    before, files.snapshot = files.snapshot, copy_user_files(records, folder)
    try:
        yield
    finally:
        files.snapshot = before
        shutil.rmtree(folder, ignore_errors=True)


def copy_package(folder: Path) -> None:
    """Have the processes that this one starts use a copy of the package, if it is a checkout."""
    if PACKAGE.parent.name == "src":
        shutil.copytree(PACKAGE, copy := folder.resolve() / "code" / PACKAGE.name)
        (copy / "shipped").symlink_to(SHIPPED)
        paths = filter(None, [str(copy.parent), os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def without_code_copy() -> dict[str, str]:
    """The environment for a process that outlives the call, whose copy of the package then goes."""
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    kept = (path for path in paths if not Path(path).match(".work/builds/*/code"))
    return os.environ | {"PYTHONPATH": os.pathsep.join(kept)}


def commit_of(root: Path) -> dict[str, Any]:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    own = [str(file) for file in code_files(registry.user_files()) if file.is_relative_to(root)]
    try:
        edits = git("status", "--porcelain", "--", "src", *own)
        return {"commit": git("rev-parse", "HEAD"), "uncommitted_code": bool(edits)}
    except (OSError, subprocess.CalledProcessError):
        return Snapshot().commit
