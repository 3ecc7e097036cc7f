"""Measure how closely we match each published table as a whole."""

import math
from collections.abc import Iterable
from statistics import fmean

from replaybench.config.metrics import kind_of
from replaybench.report.stats.published import SECOND_HAND
from replaybench.report.stats.results import Row
from replaybench.report.stats.statistics import rank_correlation
from replaybench.report.stats.verdicts import BOTH_READINGS, judged_once

AGREEMENT_COLUMNS = (
    "table metric cells mean_difference mean_absolute_difference rank_correlation studies "
    "noise_distance"
).split()


def agreement(verdicts: Iterable[Row]) -> list[Row]:
    """Return a row of agreement.csv for each table and metric that has several judged cells."""
    tables: dict[tuple[str, str], list[Row]] = {}
    for row in judged_once(verdicts):
        if kind_of(row["metric"]) in ("accuracy", "points"):
            table = row["table"]
            if row["note"].startswith(SECOND_HAND):
                table += f", {SECOND_HAND}"
            tables.setdefault((table, row["metric"]), []).append(row)
    return [_row(*key, cells) for key, cells in tables.items() if len(cells) > 1]


def _row(table: str, metric: str, cells: list[Row]) -> Row:
    ours, theirs = [row["ours"] for row in cells], [row["published"] for row in cells]
    gaps = [row["difference"] for row in cells]
    return {
        "table": table,
        "metric": metric,
        "cells": len(cells),
        "mean_difference": fmean(gaps),
        "mean_absolute_difference": fmean(map(abs, gaps)),
        "rank_correlation": rank_correlation(ours, theirs),
        "studies": " ".join(dict.fromkeys(row["study"] for row in cells)),
        "noise_distance": _noise_distance(cells),
    }


def _noise_distance(cells: list[Row]) -> float | None:
    """Return the mean absolute difference to expect from our seeds and theirs alone.

    Our deviation between seeds stands for theirs where they print none, or a doubtful one.
    """
    errors = []
    for row in cells:
        if row["ours_se"] is None:
            return None
        like_ours = row["ours_se"] * math.sqrt(row["ours_runs"] / (row["published_runs"] or 1))
        doubted = not row["published_se"] or BOTH_READINGS in row["note"]
        errors.append(math.hypot(row["ours_se"], like_ours if doubted else row["published_se"]))
    return math.sqrt(2 / math.pi) * fmean(errors)
