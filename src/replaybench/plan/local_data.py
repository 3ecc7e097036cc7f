"""Where the user's own copies of a plan's data lie."""

import itertools
import os
from collections.abc import Collection
from pathlib import Path

from replaybench.plan.runs import Run
from replaybench.plan.sources import files_of
from replaybench.settings.datasets import Source


def raw_data(runs: Collection[Run], root: Path) -> set[Path]:
    """Each local copy, the folders of the images that a list names, and files of weights."""
    sources = {run.source.path: run.source for run in runs if run.source.path}
    files = (each for run in runs for each in (run.weights, run.backbone_weights))
    found = {Path(each.path) for each in files if each}
    return found.union(*(_places(source, root) for source in sources.values()))


def _places(source: Source, root: Path) -> set[Path]:
    path = Path(str(source.path))
    listed = list(itertools.islice(files_of(source), 1, None)) if path.is_file() else []
    if not listed:
        return {path}
    if not root.is_relative_to(top := Path(os.path.commonpath(listed))):
        return {path, top}
    holding = {root, *root.parents}
    steps = ((*reversed(Path(file).parents), Path(file)) for file in listed)
    return {path, *(next(step for step in each if step not in holding) for each in steps)}
