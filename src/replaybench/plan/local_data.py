"""Find the user's own files that a plan's runs read their data and weights from."""

import itertools
import os
from collections.abc import Collection
from pathlib import Path

from replaybench.plan.runs import Run
from replaybench.plan.surveys import files_of
from replaybench.settings.datasets import Source


def raw_data(runs: Collection[Run], root: Path) -> set[Path]:
    """Return the local datasets and files of weights that these runs of a project read."""
    found: set[Path] = set()
    for run in runs:
        found.update(Path(each.path) for each in (run.weights, run.backbone_weights) if each)
    sources = {run.source.path: run.source for run in runs if run.source.path}
    return found.union(*(_dataset_paths(source, root) for source in sources.values()))


def _dataset_paths(source: Source, root: Path) -> set[Path]:
    """For a CSV, also return folders that hold its images, but never one that holds `root`."""
    path = Path(str(source.path))
    listed = list(itertools.islice(files_of(source), 1, None)) if path.is_file() else []
    if not listed:
        return {path}
    common = Path(os.path.commonpath(listed))
    if not root.is_relative_to(common):
        return {path, common}
    found, too_wide = {path}, {root, *root.parents}
    for file in map(Path, listed):
        found.add(next(each for each in (*reversed(file.parents), file) if each not in too_wide))
    return found
