"""Read other people's results from a user's CSV. docs/analysis.md describes the file."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replaybench.config import metrics
from replaybench.config.project import Project
from replaybench.data.readers.spreadsheet import CsvFile
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.grid import Cell, StudyPlan
from replaybench.plugins import registry
from replaybench.settings import DEFAULTS, is_path
from replaybench.util.files import locate
from replaybench.util.yamlfile import parse_yaml

COLUMNS = "method", "metric", "value", "seed", "se", "sd", "runs", "source", "ours"
Cells = dict[str, str]


@dataclass(frozen=True)
class Quoted:
    """One result from another source, such as a paper."""

    line: int
    label: str
    at: dict[str, Any]
    """The settings that the file gives for it."""
    metric: str
    mean: float
    se: float | None
    runs: int
    """0 if that is not known."""
    digits: int
    """The number of decimals with which it was printed."""
    source: str
    ours: str
    """Our method to compare it with, if that is not the one with its label."""

    def stands_beside(self, cell: Cell) -> bool:
        """Return whether a cell has the settings that the file gives for this result."""
        return all(cell.value(key) == value for key, value in self.at.items())

    def is_for(self, cell: Cell) -> bool:
        """Return whether a cell is our own run of this result's method and settings."""
        if self.ours:
            return self.stands_beside(cell) and cell.variant == self.ours
        names = cell.label.casefold(), cell.variant.casefold()
        return self.stands_beside(cell) and self.label.casefold() in names


def quoted_by(study: StudyPlan, project: Project) -> list[Quoted]:
    """Return the results in a study's `quoted` file whose settings agree with one of its cells."""
    if not study.study.quoted:
        return []
    file = locate(study.study.quoted, project.root)
    matching = [each for each in read_quoted(file) if any(map(each.stands_beside, study.cells))]
    if not matching:
        raise ReplaybenchError(
            f"no line of {file} agrees with a cell of the study. Correct its settings' columns."
        )
    for axis in study.axes[1:]:
        varies = len({repr(cell.value(axis)) for cell in study.cells}) > 1
        if varies and not any(axis in each.at for each in matching):
            raise ReplaybenchError(
                f"the study has several values of '{axis}', and {file} does not say which its "
                f"numbers are for. Add a column '{axis}'."
            )
    variants = {cell.variant for cell in study.cells}
    for each in matching:
        if each.ours and each.ours not in variants:
            raise _error(file, each.line, unknown("method of the study", each.ours, variants))
        for other in matching[: matching.index(each)]:
            if (other.label, other.metric, other.source) != (each.label, each.metric, each.source):
                continue
            if any(each.stands_beside(cell) and other.stands_beside(cell) for cell in study.cells):
                raise _error(file, each.line, f"it is for the same cell as line {other.line}")
    return matching


def read_quoted(file: Path) -> list[Quoted]:
    """Return every result in a CSV. Lines that differ only in their seed are averaged."""
    if not file.is_file():
        raise ReplaybenchError(f"'quoted': {file} is not a file. Correct the path.")
    by_result: dict[str, list[tuple[int, Cells]]] = {}
    for line, cells in _rows(file):
        same = {k: v for k, v in cells.items() if k not in ("value", "seed", "se", "sd", "runs")}
        by_result.setdefault(repr(same), []).append((line, cells))
    return [_quoted(file, rows) for rows in by_result.values()]


def _rows(file: Path) -> Iterator[tuple[int, Cells]]:
    try:
        sheet = CsvFile(file)
    except ReplaybenchError as error:  # less its advice on local.yaml, which is for datasets
        raise ReplaybenchError(str(error).partition(", or name")[0] + ".") from None
    lines = sheet.lines(sheet.delimiters[0])
    headings = [cell.lower() for cell in next(lines, (1, []))[1]]
    known = [*COLUMNS, *DEFAULTS, *registry.option_fields()]
    for heading in filter(None, headings):
        if heading not in known:
            raise _error(file, 1, unknown("column", heading, known))
        if headings.count(heading) > 1:
            raise _error(file, 1, f"the column '{heading}' is there twice. Keep one")
    if missing := [name for name in ("method", "value") if name not in headings]:
        raise _error(file, 1, f"there is no column '{missing[0]}'. Add it")
    for line, cells in lines:
        if any(cells[len(headings) :]):
            raise _error(file, line, "it has more cells than headings. Quote any comma")
        if row := {key: cell for key, cell in zip(headings, cells, strict=False) if key and cell}:
            yield line, row


def _quoted(file: Path, rows: list[tuple[int, Cells]]) -> Quoted:
    """Make one result from a single line, or from a line for each seed."""
    line, first = rows[0]
    seeds = [cells.get("seed") for _, cells in rows]
    for index, (number, cells) in enumerate(rows):
        if "method" not in cells or "value" not in cells:
            raise _error(file, number, "its method or its value is empty. Fill that in")
        if index and (None in seeds or seeds[index] in seeds[:index]):
            raise _error(file, number, f"it repeats line {line}. Give each its own 'seed'")
        if len(cells.keys() & {"seed", "se", "sd"}) > 1:
            raise _error(file, number, "give only one of 'seed', 'se' and 'sd'")
    values = [_number(file, number, cells, "value", -math.inf) for number, cells in rows]
    runs = _number(file, line, first, "runs", 1) if "runs" in first else 0
    se = None
    if seeds[0]:
        runs = len(values)
        se = statistics.stdev(values) / math.sqrt(runs) if runs > 1 else None
    elif spread := next((key for key in ("se", "sd") if key in first), None):
        if runs < 2 or runs % 1:
            raise _error(file, line, f"'{spread}' needs 'runs', a whole number from 2. Add that")
        se = _number(file, line, first, spread, 0) / (math.sqrt(runs) if spread == "sd" else 1)
    metric = first.get("metric", "final_acc")
    try:
        metrics.find(metric)
        given = ((key, cell) for key, cell in first.items() if key not in COLUMNS)
        at = {key: cell if is_path(key) else parse_yaml(cell, key) for key, cell in given}
    except ReplaybenchError as error:
        raise _error(file, line, error) from None
    if metrics.kind_of(metric) == "accuracy" and not 1 < max(values) <= 100:
        raise _error(
            file, line, f"{metric} is in percent, and {max(values):g} is unlikely. Use 0 to 100"
        )
    digits, source = len(first["value"].partition(".")[2]), first.get("source", file.name)
    mean, ours = statistics.fmean(values), first.get("ours", "")
    return Quoted(line, first["method"], at, metric, mean, se, int(runs), digits, source, ours)


def _number(file: Path, line: int, cells: Cells, key: str, least: float) -> float:
    try:
        value = float(cells[key].removesuffix("%"))
    except ValueError:
        value = math.nan
    if not least <= value < math.inf:
        raise _error(file, line, f"'{key}' cannot be '{cells[key]}'. Write one positive number")
    return value


def _error(file: Path, line: int, cause: object) -> ReplaybenchError:
    words = str(cause)
    return ReplaybenchError(f"{file}, line {line}: {words}{'' if words[-1] in '.?' else '.'}")
