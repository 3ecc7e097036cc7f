"""Read the papers' figures."""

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
    """A paper's figures, and the key to their words."""
    sources = {file.stem: file for file in project.workflow_files("published")}
    if name not in sources:
        raise unknown("published source", name, sources)
    return _read(sources[name])


def rows_of(project: Project, reference: Published) -> tuple[list[dict[str, str]], dict[str, Any]]:
    """Those of one table."""
    rows, key = source_of(project, reference.source)
    if not (own := [row for row in rows if row["table"] == reference.table]):
        raise unknown("published table", reference.table, {row["table"] for row in rows})
    if reference.dataset and reference.dataset not in key["datasets"].values():
        raise unknown("published dataset", reference.dataset, key["datasets"].values())
    return own, key


def stem_of(reference: Published) -> str:
    """The stem of the report's file that sets our results in this table of a paper."""
    return "published-" + re.sub(r"[^a-z0-9]+", "_", reference.table.lower()).strip("_")


@functools.cache
def _read(stem: Path) -> tuple[list[dict[str, str]], dict[str, Any]]:
    with stem.with_suffix(".csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file)), read_yaml_cached(stem.with_suffix(".yaml"))
