"""Figures of final results: against a setting, as bars, and against their cost."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replaybench.config import metrics
from replaybench.plan import displays
from replaybench.report.figures import canvas, styles
from replaybench.report.stats.published import quoted_matches
from replaybench.report.stats.results import Result, StudyResults, group
from replaybench.report.stats.statistics import Estimate
from replaybench.report.stats.verdicts import published_matches
from replaybench.report.wording import heading, spell

LETTERS_PER_INCH = 17
Published = dict[Result, float]
"""The published value of one metric, for the cells that have one."""


def sweep(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw each method's metrics against the setting `spec.x`, as lines."""
    return _against(study, results, spec, as_bars=False)


def bars(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw each method's metrics against the setting `spec.x`, as bars."""
    return _against(study, results, spec, as_bars=True)


def _against(
    study: StudyResults, results: list[Result], spec: displays.Figure, as_bars: bool
) -> Figure:
    """Draw a panel for each condition and metric. If `x` has one value, bars name the methods."""
    groups = canvas.facets(study, results, but=[spec.x])
    by_name = spec.x == "method" or not study.spreads_over(results, spec.x)
    height = 0.6 + 0.2 * max(len(cells) for _, cells in groups) if by_name else None
    shared = len(spec.metrics) == 1 and not by_name
    across = len(spec.metrics) if len(spec.metrics) > 1 else (3 if shared else 2)
    count = len(groups) * len(spec.metrics)
    figure, panels = canvas.panels(count, spec, across, height, sharey=shared)
    published = {metric: _published(study, metric) for metric in spec.metrics}
    for title, cells in groups:
        for metric in spec.metrics:
            axes = panels.pop(0)
            axes.set_title(title)
            if by_name:
                _named_bars(axes, cells, metric, published[metric])
            else:
                _by_level(axes, cells, spec.x, metric, published[metric], as_bars)
    return figure


def _published(study: StudyResults, metric: str) -> Published:
    """Return the published and quoted values that were measured under a cell's own protocol."""
    return {
        study.results[match.cell]: match.estimate.mean
        for match in published_matches(study) + quoted_matches(study)
        if match.cell is not None and match.metric == metric and not (match.obstacles or match.over)
    }


def _by_level(
    axes: Axes, results: list[Result], key: str, metric: str, published: Published, as_bars: bool
) -> None:
    """Draw the methods side by side, at each value of a setting."""
    levels = [at[key] for at, _ in group(results, [key])]
    if all(isinstance(level, int | float) for level in levels):
        levels.sort()
    methods = [cells for _, cells in group(results, ["method"])]
    width = (0.8 if as_bars else 0.15) / len(methods)
    for rank, cells in enumerate(methods):
        shift = (rank - (len(methods) - 1) / 2) * width
        places = {levels.index(cell.cell.value(key)) + shift: cell for cell in cells}
        ours = {x: value for x in sorted(places) if (value := places[x].estimate(metric))}
        theirs = {x: published[places[x]] for x in sorted(places) if places[x] in published}
        if as_bars:
            for x, value in ours.items():
                label = styles.legend_label(cells[0])
                axes.bar(x, value.mean, width, yerr=value.se, label=label, **_bar_style(cells[0]))
        else:
            _line(axes, cells[0], ours, theirs)
        if theirs:
            axes.plot(list(theirs), list(theirs.values()), **styles.PUBLISHED)
    axes.set_xlabel("Buffer size" if key == "buffer" else heading(key))
    axes.set_ylabel(metrics.find(metric).words)
    axes.grid(visible=False, axis="x")
    _name_ticks(axes, [spell(key, level) for level in levels])


def _line(
    axes: Axes, method: Result, ours: dict[float, Estimate], theirs: dict[float, float]
) -> None:
    """Draw a method's line, and a faint one through its published values."""
    style = styles.style_of(method)
    means, errors = [each.mean for each in ours.values()], [each.se or 0 for each in ours.values()]
    line: styles.Keywords = styles.point_style(method) | {"linestyle": style.line}
    axes.errorbar(list(ours), means, errors, **line)
    if theirs:
        axes.plot(list(theirs), list(theirs.values()), ":", color=style.colour, linewidth=0.9)


def _named_bars(axes: Axes, results: list[Result], metric: str, published: Published) -> None:
    for y, result in enumerate(results):
        if value := result.estimate(metric):
            axes.barh(y, value.mean, 0.7, xerr=value.se, **_bar_style(result))
        if result in published:
            axes.plot(published[result], y, **styles.PUBLISHED)
    axes.set_yticks(
        range(len(results)), [canvas.wrapped(result.cell.label, 26) for result in results]
    )
    axes.set(xlabel=metrics.find(metric).words, ylim=(len(results) - 0.4, -0.6))
    axes.grid(visible=False, axis="y")


def _bar_style(result: Result) -> styles.Keywords:
    style = styles.style_of(result)
    return {"color": style.colour, "hatch": style.hatch, "error_kw": {"linewidth": 0.8}}


def _name_ticks(axes: Axes, names: list[str]) -> None:
    """Label the x axis. Names are wrapped, or slanted if even their words are too long."""
    letters = int(LETTERS_PER_INCH * axes.bbox.width / axes.figure.dpi / len(names))
    if any(len(word) > letters for name in names for word in name.split()):
        axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(range(len(names)), [canvas.wrapped(name, letters) for name in names])


def on_frontier(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the Pareto frontier of some pairs of cost and score, cheapest first."""
    kept: list[tuple[float, float]] = []
    for cost, score in sorted(points, key=lambda point: (point[0], -point[1])):
        if not kept or score > kept[-1][1]:
            kept.append((cost, score))
    return kept


def frontier(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw a metric against the measured compute, with the Pareto frontier.

    Upper bounds and cells that ended at chance level are drawn, but are not on the frontier.
    """
    metric = metrics.find(spec.metrics[0])
    sign = -1 if metric.better == "lower" else 1
    figure, panels = canvas.panels_by_condition(study, results, spec, sharey=True)
    for axes, cells in panels:
        points = []
        for result in cells:
            cost, score = result.estimate("tflops_measured"), result.estimate(spec.metrics[0])
            if cost and score:
                axes.errorbar(cost.mean, score.mean, score.se, **styles.point_style(result))
                if not result.cell.is_ceiling and not result.collapsed:
                    points.append((cost.mean, sign * score.mean))
        if best := on_frontier(points):
            costs, scores = [cost for cost, _ in best], [sign * score for _, score in best]
            axes.step(costs, scores, where="post", label="frontier", c="0.6", lw=0.8, zorder=0)
        label = "Measured TFLOPs"
        if any(run.features for result in cells for run, _ in result.counted):
            label += ", without the frozen encoder"
        axes.set(xscale="log", xlabel=label, ylabel=metric.words)
    return figure
