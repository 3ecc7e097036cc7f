"""Check the temporary copy of a project in which `dvc exp run --temp` or `--queue` works."""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.plan.local_data import raw_data
from replaybench.plan.records import Records
from replaybench.tracking.dvc_deps import input_paths, plan_stage
from replaybench.util.files import walk

log = logging.getLogger(__name__)
COPY_HINT = (
    "This experiment runs in a temporary copy of the project, which has only what Git or DVC "
    "tracks. Track your data with 'dvc add PATH', or pass '-C PATH' to 'dvc exp run'. Give data "
    "outside the project by its absolute path."
)


def original_project(root: Path) -> Path | None:
    """Return the user's project, if `root` is a copy that DVC made of it for an experiment."""
    if "DVC_ROOT" not in os.environ:
        return None
    original = Path(os.environ["DVC_ROOT"]).resolve()
    top = next((folder for folder in (root, *root.parents) if (folder / ".dvc").is_dir()), original)
    return None if top == original else original / root.relative_to(top)


@contextlib.contextmanager
def explaining_copy() -> Iterator[None]:
    """Add to any error within this that the experiment runs in a copy, and how to complete that."""
    try:
        yield
    except ReplaybenchError as error:
        raise ReplaybenchError(f"{error}\n{COPY_HINT}") from None


def warn_of_missing_deps(root: Path, original: Path) -> None:
    """Name the `deps` that the copy at `root` lacks. DVC stops at them, but does not say why."""
    for dep in map(str, plan_stage(root)["deps"]):
        if (original / dep).exists() and not (root / dep).exists():
            log.warning("%s is missing. %s", dep, COPY_HINT)


def check_copy(records: Records, original: Path) -> None:
    """Raise if the copy lacks any of the suite's files that the `original` project has.

    The experiment would otherwise train on a dataset cache that was made from earlier files.
    """
    root = records.project.root
    datasets = raw_data(records.plan.runs.values(), root)
    for path in sorted({*input_paths(records), *datasets}):
        if path.exists() and not path.is_relative_to(root):
            continue  # not copied, but read where it lies
        real = original / os.path.relpath(path, root)
        files = walk(real) if path in datasets and real.is_dir() else [str(real)]
        for file in files:
            name = os.path.relpath(file, original)
            if os.path.exists(file) and not os.path.exists(os.path.normpath(root / name)):
                raise ReplaybenchError(f"{name} is missing.")
