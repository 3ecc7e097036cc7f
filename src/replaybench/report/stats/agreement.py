"""How near we come to each published table as a whole, which says more than any of its cells."""

import math
from collections.abc import Iterable
from statistics import fmean

from replaybench.config.metrics import kind_of
from replaybench.report.stats.published import SECOND_HAND
from replaybench.report.stats.results import Row
from replaybench.report.stats.statistics import rank_correlation
from replaybench.report.stats.verdicts import BOTH_READINGS, WORDS, word

AGREEMENT_COLUMNS = (
    "table metric cells mean_difference mean_absolute_difference rank_correlation studies "
    "noise_distance"
).split()


def agreement(verdicts: Iterable[Row]) -> list[Row]:
    """A row for each table and metric in points, over its judged cells, if it has several."""
    tables: dict[tuple[str, str], dict[tuple[str, float], Row]] = {}
    for row in verdicts:
        if word(row) in WORDS and kind_of(row["metric"]) in ("accuracy", "points"):
            table = row["table"] + f", {SECOND_HAND}" * row["note"].startswith(SECOND_HAND)
            cells = tables.setdefault((table, row["metric"]), {})
            cells.setdefault((row["run_ids"], row["published"]), row)
    return [_row(*key, list(cells.values())) for key, cells in tables.items() if len(cells) > 1]


def _row(table: str, metric: str, cells: list[Row]) -> Row:
    ours, theirs, gaps = ([row[k] for row in cells] for k in ("ours", "published", "difference"))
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
    """The mean absolute difference to expect if only the seeds, ours and theirs, made us differ.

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
