"""Figures of final results: against a setting, as bars, and against the published values."""

import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from replaybench.plan import studies
from replaybench.report.figures.canvas import colour, legend_label, panels
from replaybench.report.figures.curves import facets
from replaybench.report.stats.results import Result, Row, StudyResults
from replaybench.report.stats.statistics import MARGIN_POINTS
from replaybench.report.stats.verdicts import WORDS, word
from replaybench.report.wording import heading, spell
from replaybench.spec import metrics

VERDICT_COLOURS = {
    "reproduced": "#1b7837",
    "higher": "#2166ac",
    "lower": "#b2182b",
    "undecided": "#a6761d",
    "not comparable": "0.45",
    "no verdict": "0.7",
}


def _against(
    study: StudyResults, results: list[Result], spec: studies.Figure, bars: bool
) -> Figure:
    groups = facets(study, results, but=[spec.x])
    figure, axes = panels(
        len(groups) * len(spec.metrics), max(len(spec.metrics), 2), sharey=len(spec.metrics) == 1
    )
    places = iter(axes)
    for title, own in groups:
        levels = list({repr(r.cell.value(spec.x)): r.cell.value(spec.x) for r in own}.values())
        if all(isinstance(level, int | float) for level in levels):
            levels.sort()
        for metric in spec.metrics:
            rows = [
                (spell(spec.x, result.cell.value(spec.x)), value, legend_label(result))
                for result in own
                for value in result.by_seed(metric).values()
            ]
            place = next(places)
            common: dict[str, Any] = {
                "data": pd.DataFrame(rows, columns=["x", "y", "method"]),
                "x": "x",
                "y": "y",
                "hue": "method",
                "errorbar": "se",
                "ax": place,
                "order": [spell(spec.x, level) for level in levels],
                "palette": {legend_label(result): colour(result) for result in own},
                "err_kws": {"linewidth": 1},
            }
            if rows and bars:
                sns.barplot(**common, saturation=1)
            elif rows:
                apart = 0.15 if len({row[2] for row in rows}) > 1 else False
                sns.pointplot(**common, dodge=apart, linewidth=1.2, markersize=4)
            label = "Buffer (slots)" if spec.x == "buffer" else heading(spec.x)
            place.set(xlabel=label, ylabel=metrics.find(metric).words, title=title)
            if spec.x in ("selector", "adapter"):
                place.set_xticks(
                    range(len(levels)), [textwrap.fill(x, 10) for x in common["order"]]
                )
    return figure


def sweep(study: StudyResults, results: list[Result], spec: studies.Figure) -> Figure:
    return _against(study, results, spec, bars=False)


def bars(study: StudyResults, results: list[Result], spec: studies.Figure) -> Figure:
    return _against(study, results, spec, bars=True)


def on_frontier(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Those pairs of cost and score that nothing as cheap surpasses, cheapest first."""
    kept: list[tuple[float, float]] = []
    for cost, score in sorted(points, key=lambda point: (point[0], -point[1])):
        if not kept or score > kept[-1][1]:
            kept.append((cost, score))
    return kept


def frontier(study: StudyResults, results: list[Result], spec: studies.Figure) -> Figure:
    """Accuracy against the compute that was really spent."""
    groups, metric = facets(study, results), spec.metrics[0]
    figure, places = panels(len(groups), sharey=True)
    for axes, (title, own) in zip(places, groups, strict=True):
        points = []
        for result in own:
            cost, score = result.estimate("tflops_measured"), result.estimate(metric)
            if cost and score:
                style: dict[str, Any] = {"color": colour(result), "label": legend_label(result)}
                axes.errorbar(cost.mean, score.mean, score.se, fmt="o", markersize=5, **style)
                if not result.cell.is_ceiling:
                    points.append((cost.mean, score.mean))
        if best := on_frontier(points):
            line: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}
            axes.step(*zip(*best, strict=True), where="post", label="frontier", **line)
        axes.set(
            xscale="log", xlabel="Measured TFLOPs", ylabel=metrics.find(metric).words, title=title
        )
    return figure


def against_published(rows: Sequence[Row]) -> Figure | None:
    """A line per cell and a panel per metric, with standard errors and the verdict."""
    plotted = [name for name, metric in metrics.every().items() if metric.is_ranked]
    rows = [row for row in rows if row["ours"] is not None and row["metric"] in plotted]
    if not rows:
        return None
    shown = [metric for metric in plotted if any(row["metric"] == metric for row in rows)]

    def name(row: Row) -> str:
        return ", ".join(filter(None, (row["method"], row["cell"])))

    names = list(dict.fromkeys(map(name, rows)))
    size = 2.6 + 0.06 * max(map(len, names)) / len(shown), 0.7 + 0.2 * len(names)
    figure, places = panels(len(shown), 4, inches=size, sharey=True)
    for axes, metric in zip(places, shown, strict=True):
        own = [row for row in rows if row["metric"] == metric]
        for row in sorted(own, key=lambda row: word(row) in WORDS):  # a verdict goes on top
            line, verdict = names.index(name(row)), word(row)
            theirs = {"color": "0.1", "fmt": "D", "markerfacecolor": "white", "label": "published"}
            ours = {"color": VERDICT_COLOURS[verdict], "fmt": "o", "label": f"ours: {verdict}"}
            for key, shift, style in ("published", -0.14, theirs), ("ours", 0.14, ours):
                mean, error = row[key], row[f"{key}_se"]
                axes.errorbar(mean, line + shift, xerr=error, markersize=3.5, linewidth=1, **style)  # type: ignore[arg-type]
        low, high = axes.get_xlim()
        if (lacking := 2 * MARGIN_POINTS - (high - low)) > 0 and metrics.kind_of(metric) != "cost":
            axes.set_xlim(low - lacking / 2, high + lacking / 2)
        axes.set(xlabel=metrics.find(metric).words, ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), names)
    return figure
