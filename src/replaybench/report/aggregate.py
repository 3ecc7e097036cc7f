"""The report's data files."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from replaybench.config import metrics
from replaybench.config.setting_sources import as_yaml
from replaybench.plan.grid import Cell
from replaybench.plan.records import Records
from replaybench.plugins import registry
from replaybench.report.stats.agreement import AGREEMENT_COLUMNS, agreement
from replaybench.report.stats.claims import CLAIM_COLUMNS, claims
from replaybench.report.stats.results import Row, StudyResults, metric_of
from replaybench.report.stats.sampling import has_collapsed
from replaybench.report.stats.verdicts import VERDICT_COLUMNS, verdicts
from replaybench.report.summary import SCOREBOARD_COLUMNS, scoreboard
from replaybench.report.wording import describe
from replaybench.util.files import escape_formula, write_bytes

HEADLINE = ("final_acc", "anytime_acc", "forgetting")
CELL_COLUMNS = (
    "study method cell metric mean se runs planned older_code run_ids diverged failed collapsed"
).split()
CURVE_COLUMNS, CURVE_POINTS = ("study", "cell", "step", "acc"), 50
TUNING_COLUMNS = (
    "study method cell settings_tried choice validation_acc winner run_ids validation_labels "
    "grid at_edge"
).split()


def aggregate(records: Records, studies: list[StudyResults], folder: Path) -> None:
    _write(folder / "cells.csv", (row for s in studies for row in cell_rows(s)), CELL_COLUMNS)
    _write(folder / "claims.csv", (row for s in studies for row in claims(s)), CLAIM_COLUMNS)
    judged = [row for study in studies for row in verdicts(records, study)]
    _write(folder / "verdicts.csv", judged, VERDICT_COLUMNS)
    if tables := agreement(judged):
        _write(folder / "agreement.csv", tables, AGREEMENT_COLUMNS)
    _write(folder / "curves.csv", (row for s in studies for row in _curves(s)), CURVE_COLUMNS)
    if searches := [row for study in studies for row in tuning(records, study)]:
        _write(folder / "tuning.csv", searches, TUNING_COLUMNS)
    if board := scoreboard(records, studies):
        _write(folder / "scoreboard.csv", board, list(SCOREBOARD_COLUMNS))
    means = {study.plan.name: _headline(study) for study in studies}
    write_bytes(folder / "metrics.json", json.dumps(means, indent=1).encode() + b"\n")
    runs = [row for study in studies for row in _runs(study)]
    columns = dict.fromkeys(["study", "run_id", *(key for row in runs for key in row)])
    _write(folder / "results.csv", runs, sorted(columns, key=lambda key: "." in key))


def _write(file: Path, rows: Iterable[Row], columns: Sequence[str]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _short(value) for key, value in row.items()} for row in rows)
    write_bytes(file, text.getvalue().encode())


def _short(value: Any) -> Any:
    """Twelve digits, so that a rebuild elsewhere gives the same file."""
    if isinstance(value, str):
        return escape_formula(value)
    return float(f"{value:.12g}") if isinstance(value, float) else value


def _runs(study: StudyResults) -> Iterable[Row]:
    rows = {}
    for result in study.results:
        for run, record in result.finished:
            made = record["provenance"]
            scalars = {k: v for k, v in record.items() if not isinstance(v, dict | list)}
            scalars = {k: v for k, v in scalars.items() if k not in ("format", "checksum")}
            rows[run.run_id] = {
                "study": study.plan.name,
                "run_id": run.run_id,
                "variant": result.cell.variant,
                **run.settings.flat(),
                **scalars,
                **{key: metric_of(record, key) for key in ("drift_task2", "probe_acc")},
                **record.get("measures", {}),
                "parent_run_id": made.get("parent", {}).get("run_id"),
                "older_code": result.older_code,
                "collapsed": not study.smoke and has_collapsed(run, record),
                **({"smoke": True} if study.smoke else {}),
                "data_fingerprint": made["data"]["fingerprint"],
                "data_variant": made["data"]["variant"],
                **{key: made[key] for key in ("commit", "device", "execution")},
            }
    return rows.values()


def cell_rows(study: StudyResults) -> Iterator[Row]:
    axes = study.varying(study.results, but=["method"])
    for result in study.results:
        for metric in metrics.every():
            value = result.estimate(metric)
            if value or (not result.counted and metric == "final_acc"):
                yield {
                    "study": study.plan.name,
                    "method": result.cell.variant,
                    "cell": describe({key: result.cell.value(key) for key in axes}),
                    "metric": metric,
                    "mean": value and value.mean,
                    "se": value and value.se,
                    "runs": len(result.counted or result.finished),
                    "planned": result.planned,
                    "older_code": result.older_code,
                    "run_ids": result.run_ids,
                    "diverged": result.diverged,
                    "failed": result.failed,
                    "collapsed": result.collapsed,
                }


def _curves(study: StudyResults) -> Iterator[Row]:
    """Each cell's mean over seeds, thinned, for `dvc plots`. Task ends are kept."""
    axes = study.varying(study.results, but=["method"])
    for result in (result for result in study.results if result.counted):
        curves = [record["curve"] for record in result.records]
        at = describe({key: result.cell.value(key) for key in axes})
        count = min(len(curve["step"]) for curve in curves)
        points = {*range(0, count, -(-count // CURVE_POINTS)), *curves[0]["task_end"]}
        for point in sorted(point for point in points if point < count):
            yield {
                "study": study.plan.name,
                "cell": ", ".join(filter(None, (result.cell.label, at))),
                "step": round(fmean(curve["step"][point] for curve in curves)),
                "acc": round(fmean(curve["acc"][point] for curve in curves), 2),
            }


def _headline(study: StudyResults) -> dict[str, Any]:
    axes = study.varying(study.results, but=["method"])
    cells = {}
    for result in study.results:
        name = ",".join([result.cell.variant, *(f"{key}={result.cell.value(key)}" for key in axes)])
        found = {
            metric: result.estimate(metric) for metric in (*HEADLINE, *registry.every("metric"))
        }
        cells[name] = {metric: round(value.mean, 2) for metric, value in found.items() if value}
    return cells


def tuning(records: Records, study: StudyResults) -> Iterator[Row]:
    """A row per candidate. A method that the search left alone has one, with no score."""
    if not study.plan.study.search:
        return
    axes = study.varying(study.results, but=["method"])
    for place, cell in enumerate(study.plan.cells):
        if not (outcome := records.search(study.plan, place)):
            continue
        grid = {key: _values_tried(cell, key) for key in cell.searched}
        for index, tried in enumerate(outcome["candidates"] or [{}] * len(cell.candidates)):
            yield {
                "study": study.plan.name,
                "method": cell.label,
                "cell": describe({key: cell.value(key) for key in axes}),
                "settings_tried": len(cell.candidates),
                "choice": describe(tried.get("choice", {})),
                "validation_acc": tried.get("validation_acc"),
                "validation_labels": tried.get("validation_labels"),
                "winner": index == (outcome["winner"] or 0),
                "run_ids": " ".join(tried.get("run_ids", ())),
                "grid": "; ".join(f"{key} {', '.join(map(as_yaml, grid[key]))}" for key in grid),
                "at_edge": " ".join(_at_edge(tried.get("choice", {}), grid)),
            }


def _values_tried(cell: Cell, key: str) -> list[Any]:
    values = (each.choice[key] for each in cell.candidates if key in each.choice)
    return list({repr(value): value for value in values}.values())


def _at_edge(choice: dict[str, Any], grid: dict[str, list[Any]]) -> Iterator[str]:
    """The numbers whose best value may lie beyond those tried."""
    for key, values in grid.items():
        if all(type(value) in (int, float) for value in values):
            if choice.get(key) in (min(values), max(values)):
                yield key
