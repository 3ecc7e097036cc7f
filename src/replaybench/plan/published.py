"""Read the results that papers report, from `workflow/published/`."""

import csv
import functools
import re
from pathlib import Path
from typing import Any

from replaybench.config.project import Project
from replaybench.errors import unknown
from replaybench.plan.studies import Published
from replaybench.util.yamlfile import read_yaml_cached


def source_of(project: Project, name: str) -> tuple[list[dict[str, str]], dict[str, Any]]:
    """Return all rows of a paper's CSV, and the YAML that maps its names to our settings."""
    sources = {file.stem: file for file in project.workflow_files("published")}
    if name not in sources:
        raise unknown("published source", name, sources)
    return _read(sources[name])


def rows_of(project: Project, reference: Published) -> tuple[list[dict[str, str]], dict[str, Any]]:
    """Return the rows of one of a paper's tables, and the YAML that maps its names to ours."""
    rows, key = source_of(project, reference.source)
    if not (in_table := [row for row in rows if row["table"] == reference.table]):
        raise unknown("published table", reference.table, {row["table"] for row in rows})
    if reference.dataset and reference.dataset not in key["datasets"].values():
        raise unknown("published dataset", reference.dataset, key["datasets"].values())
    return in_table, key


def stem_of(reference: Published) -> str:
    """Return the stem of the report's file that shows our results in a paper's table."""
    return "published-" + re.sub(r"[^a-z0-9]+", "_", reference.table.lower()).strip("_")


@functools.cache
def _read(stem: Path) -> tuple[list[dict[str, str]], dict[str, Any]]:
    with stem.with_suffix(".csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file)), read_yaml_cached(stem.with_suffix(".yaml"))
