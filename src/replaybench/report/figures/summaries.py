"""Figures of final results: against a setting, as bars, and against the published values."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replaybench.config import metrics
from replaybench.plan import displays
from replaybench.report.figures.canvas import MARKERS, colour, legend_label, look, panels
from replaybench.report.figures.curves import facets
from replaybench.report.stats.published import SECOND_HAND
from replaybench.report.stats.results import Result, Row, StudyResults, group
from replaybench.report.stats.statistics import MARGIN_POINTS
from replaybench.report.stats.verdicts import WORDS, word
from replaybench.report.wording import heading, spell

LETTERS_PER_INCH = 17
VERDICT_COLOURS = {
    "reproduced": "#1b7837",
    "higher": "#2166ac",
    "lower": "#b2182b",
    "undecided": "#a6761d",
    "not comparable": "0.45",
    "no verdict": "0.7",
}


def _against(
    study: StudyResults, results: list[Result], spec: displays.Figure, bars: bool
) -> Figure:
    """Means with standard errors. Where the setting has one value, each method gets a named bar."""
    groups = facets(study, results, but=[spec.x])
    count, across = len(groups) * len(spec.metrics), len(spec.metrics)
    by_name = spec.x == "method" or not study.spreads_over(results, spec.x)
    height = 0.6 + 0.2 * max(len(own) for _, own in groups) if by_name else None
    shared = across == 1 and not by_name
    figure, axes = panels(count, spec, across if across > 1 else 2 + shared, height, sharey=shared)
    places = iter(axes)
    for title, own in groups:
        levels = [at[spec.x] for at, _ in group(own, [spec.x])]
        if all(isinstance(level, int | float) for level in levels):
            levels.sort()
        for metric in spec.metrics:
            place = next(places)
            place.set_title(title)
            if by_name:
                _named_bars(place, own, metric)
                continue
            place.set_ylabel(metrics.find(metric).words)
            place.grid(visible=False, axis="x")
            methods = [cells for _, cells in group(own, ["method"])]
            for rank, cells in enumerate(methods):
                at = {levels.index(result.cell.value(spec.x)): result for result in cells}
                offset = (rank - (len(methods) - 1) / 2) / len(methods)
                if not bars:
                    _line(place, at, 0.15 * offset, metric)
                for position, result in at.items() if bars else ():
                    _bar(place, position + 0.8 * offset, 0.8 / len(methods), result, metric)
            place.set_xlabel("Buffer size" if spec.x == "buffer" else heading(spec.x))
            _name_ticks(place, [spell(spec.x, level) for level in levels])
    return figure


def _bar(axes: Axes, x: float, width: float, result: Result, metric: str) -> None:
    if value := result.estimate(metric):
        axes.bar(x, value.mean, width, yerr=value.se, label=legend_label(result), **_fill(result))


def _named_bars(axes: Axes, results: list[Result], metric: str) -> None:
    for line, result in enumerate(results):
        if value := result.estimate(metric):
            axes.barh(line, value.mean, 0.7, xerr=value.se, **_fill(result))
    axes.set_yticks(range(len(results)), [_wrapped(result.cell.label, 26) for result in results])
    axes.set(xlabel=metrics.find(metric).words, ylim=(len(results) - 0.4, -0.6))
    axes.grid(visible=False, axis="y")


def _fill(result: Result) -> dict[str, Any]:
    own = look(result)
    return {"color": own.colour, "hatch": own.hatch, "error_kw": {"linewidth": 0.8}}


def _line(axes: Axes, at: dict[int, Result], offset: float, metric: str) -> None:
    points = [(x, value) for x in sorted(at) if (value := at[x].estimate(metric))]
    result = next(iter(at.values()))
    axes.errorbar(
        [x + offset for x, _ in points],
        [value.mean for _, value in points],
        [value.se or 0 for _, value in points],
        color=look(result).colour,
        linestyle=look(result).line,
        marker=look(result).marker,
        markersize=3.5,
        linewidth=1,
        label=legend_label(result),
    )


def _name_ticks(axes: Axes, names: list[str]) -> None:
    """Names are broken into lines, or slanted if even their words are too long to stand level."""
    letters = int(LETTERS_PER_INCH * axes.bbox.width / axes.figure.dpi / len(names))
    if max(len(word) for name in names for word in [*name.split(), ""]) > letters:
        axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(range(len(names)), [_wrapped(name, letters) for name in names])


def _wrapped(name: str, letters: int) -> str:
    return name if "$" in name else textwrap.fill(name, max(1, letters))


def sweep(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    return _against(study, results, spec, bars=False)


def bars(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    return _against(study, results, spec, bars=True)


def on_frontier(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Those pairs of cost and score that nothing as cheap surpasses, cheapest first."""
    kept: list[tuple[float, float]] = []
    for cost, score in sorted(points, key=lambda point: (point[0], -point[1])):
        if not kept or score > kept[-1][1]:
            kept.append((cost, score))
    return kept


def frontier(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Accuracy against the compute that was really spent."""
    groups, metric = facets(study, results), spec.metrics[0]
    figure, places = panels(len(groups), spec, sharey=True)
    for axes, (title, own) in zip(places, groups, strict=True):
        points = []
        for result in own:
            cost, score = result.estimate("tflops_measured"), result.estimate(metric)
            if cost and score:
                style: dict[str, Any] = {"color": colour(result), "label": legend_label(result)}
                axes.errorbar(
                    cost.mean,
                    score.mean,
                    score.se,
                    fmt=look(result).marker,
                    markersize=4.5,
                    linewidth=1,
                    **style,
                )
                if not result.cell.is_ceiling:
                    points.append((cost.mean, score.mean))
        if best := on_frontier(points):
            line: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}
            axes.step(*zip(*best, strict=True), where="post", label="frontier", **line)
        axes.set(
            xscale="log", xlabel="Measured TFLOPs", ylabel=metrics.find(metric).words, title=title
        )
    return figure


def agreement(rows: Sequence[Row]) -> Figure | None:
    """Every judged accuracy against the published one, with a colour for each paper."""
    papers: dict[str, set[tuple[float, float]]] = {}
    for row in rows:
        if word(row) in WORDS and metrics.kind_of(row["metric"]) == "accuracy":
            paper = row["table"].split()[0] + f" ({SECOND_HAND})" * row["note"].startswith(
                SECOND_HAND
            )
            papers.setdefault(paper, set()).add((row["published"], row["ours"]))
    if not papers:
        return None
    figure, (axes,) = panels(1, height=3.1)
    for place, (paper, points) in enumerate(papers.items()):
        marker = MARKERS[place % len(MARKERS)]
        style: dict[str, Any] = {"markersize": 3.5, "markeredgewidth": 0, "alpha": 0.85}
        axes.plot(
            *zip(*sorted(points), strict=True), marker, color=f"C{place}", label=paper, **style
        )
    axes.plot([0, 100], [0, 100], color="0.4", linewidth=0.6, zorder=1)
    axes.set(
        xlabel="Published accuracy (%)", ylabel="Our accuracy (%)", xlim=(0, 100), ylim=(0, 100)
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
    wide = displays.Figure(kind="verdicts", width="text") if max(map(len, names)) > 24 else None
    figure, places = panels(len(shown), wide, 4, height=0.5 + 0.17 * len(names), sharey=True)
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
        axes.set_yticks(range(len(names)), [_wrapped(name, 60) for name in names])
    return figure
