"""Write the report's data files: CSV files of runs, cells, claims and verdicts, and metrics.json.

docs/formats.md describes their columns.
"""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from replaybench.config import metrics
from replaybench.plan.records import Records
from replaybench.plugins import registry
from replaybench.report.stats.agreement import AGREEMENT_COLUMNS, agreement
from replaybench.report.stats.claims import CLAIM_COLUMNS, claims
from replaybench.report.stats.record_metrics import metric_of, thinned
from replaybench.report.stats.results import Row, StudyResults, gather
from replaybench.report.stats.sampling import has_collapsed
from replaybench.report.stats.scoreboard import SCOREBOARD_COLUMNS, scoreboard
from replaybench.report.stats.tuning import TUNING_COLUMNS, tuning
from replaybench.report.stats.verdicts import VERDICT_COLUMNS, verdicts
from replaybench.util.files import escape_formula, write_bytes

HEADLINE = "final_acc", "anytime_acc", "forgetting"
"""The built-in metrics in metrics.json."""
CELL_COLUMNS = (
    "study method cell metric mean se runs planned older_code run_ids diverged failed collapsed"
).split()
CURVE_COLUMNS = "study", "cell", "step", "acc"
CURVE_POINTS = 50


def write_data(records: Records, folder: Path) -> None:
    """Write a suite's data files into `folder`."""
    studies = gather(records)
    _write(folder / "cells.csv", (row for s in studies for row in cell_rows(s)), CELL_COLUMNS)
    _write(folder / "claims.csv", (row for s in studies for row in claims(s)), CLAIM_COLUMNS)
    _write(folder / "curves.csv", (row for s in studies for row in _curves(s)), CURVE_COLUMNS)
    judged = [row for study in studies for row in verdicts(study)]
    _write(folder / "verdicts.csv", judged, VERDICT_COLUMNS)
    if tables := agreement(judged):
        _write(folder / "agreement.csv", tables, AGREEMENT_COLUMNS)
    if searches := [row for study in studies for row in tuning(study)]:
        _write(folder / "tuning.csv", searches, TUNING_COLUMNS)
    if board := scoreboard(records, studies):
        _write(folder / "scoreboard.csv", board, list(SCOREBOARD_COLUMNS))
    means = {study.plan.name: _headline(study) for study in studies}
    write_bytes(folder / "metrics.json", json.dumps(means, indent=1).encode() + b"\n")
    runs = [row for study in studies for row in _runs(study)]
    columns = dict.fromkeys(["study", "run_id", *(key for row in runs for key in row)])
    options_last = sorted(columns, key=lambda key: "." in key)
    _write(folder / "results.csv", runs, options_last)


def _write(file: Path, rows: Iterable[Row], columns: Sequence[str]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _for_csv(value) for key, value in row.items()} for row in rows)
    write_bytes(file, text.getvalue().encode())


def _for_csv(value: Any) -> Any:
    """Escape text, and round floats to twelve digits, so that any machine writes the same file."""
    if isinstance(value, str):
        return escape_formula(value)
    return float(f"{value:.12g}") if isinstance(value, float) else value


def _runs(study: StudyResults) -> Iterable[Row]:
    """Return a row of results.csv for each of a study's finished runs."""
    of_probes = [name for probe in registry.every("probe").values() for name in probe.about.metrics]
    rows = {}
    for result in study.results:
        for run, record in result.finished:
            made = record["provenance"]
            scalars = {k: v for k, v in record.items() if not isinstance(v, dict | list)}
            rows[run.run_id] = {
                "study": study.plan.name,
                "run_id": run.run_id,
                "variant": result.cell.variant,
                **run.settings.flat(),
                **{k: v for k, v in scalars.items() if k not in ("format", "checksum")},
                **{name: metric_of(record, name) for name in of_probes},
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
    """Yield a row of cells.csv for each cell and metric. A cell with no result has one row."""
    for result in study.results:
        for metric in metrics.every():
            value = result.estimate(metric)
            if value or (not result.counted and metric == "final_acc"):
                yield {
                    "study": study.plan.name,
                    "method": result.cell.variant,
                    "cell": study.condition_of(result),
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
    """Yield some points of each cell's accuracy curve, as the mean over seeds, for `dvc plots`."""
    for result in (result for result in study.results if result.counted):
        curves = [record["curve"] for record in result.records]
        name = ", ".join(filter(None, (result.cell.label, study.condition_of(result))))
        length = min(len(curve["step"]) for curve in curves)
        for point in thinned(length, curves[0]["task_end"], CURVE_POINTS):
            yield {
                "study": study.plan.name,
                "cell": name,
                "step": round(fmean(curve["step"][point] for curve in curves)),
                "acc": round(fmean(curve["acc"][point] for curve in curves), 2),
            }


def _headline(study: StudyResults) -> dict[str, Any]:
    """Return the means of the main metrics and of the user's, by cell."""
    cells = {}
    for result in study.results:
        settings = [f"{key}={value}" for key, value in result.at(study.conditions).items()]
        found = {name: result.estimate(name) for name in (*HEADLINE, *registry.every("metric"))}
        means = {name: round(value.mean, 2) for name, value in found.items() if value}
        cells[",".join([result.cell.variant, *settings])] = means
    return cells
