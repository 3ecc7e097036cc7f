"""Make a figure's panels at a paper's sizes, and draw what several kinds of figure share."""

import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replaybench.plan import displays
from replaybench.report.figures.styles import Keywords, legend_label, style_of
from replaybench.report.stats.results import Result, StudyResults, group
from replaybench.report.wording import capital, describe

INCHES = {"column": 3.25, "text": 6.75}
TALLEST_INCHES = 8.0


def wrapped(label: str, letters: int) -> str:
    """Break a label into lines of at most this many letters, unless it may hold a formula."""
    return label if "$" in label else textwrap.fill(label, max(1, letters))


def panels(
    count: int,
    spec: displays.Figure | None = None,
    across: int = 3,
    height: float | None = None,
    narrowest: float = 1.6,
    **options: Any,
) -> tuple[Figure, list[Axes]]:
    """Make a figure of `count` panels, at the size at which it is to be printed.

    A row has at most `across` panels, each at least `narrowest` inches wide and `height` tall.
    `options` go to Matplotlib's `subplots`.
    """
    if (count, across) == (4, 3):
        across = 2  # rather than leave one panel alone in its row
    across = min(count, across)
    asked = (spec and spec.width) or ("column" if across == 1 else "text")
    width = INCHES[asked] if isinstance(asked, str) else asked
    across = max(1, min(across, int(width / narrowest)))
    down = math.ceil(count / across)
    height = height or min(2.0, 0.5 + 0.6 * width / across)
    figure = Figure((width, min(down * height, TALLEST_INCHES)), layout="constrained")
    axes = list(figure.subplots(down, across, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def facets(
    study: StudyResults, results: list[Result], but: Sequence[str] = ()
) -> list[tuple[str, list[Result]]]:
    """Group cells by the settings that vary, except the method and `but`, and title each group."""
    keys = study.varying(results, but=["method", *but])
    return [(capital(describe(at)), cells) for at, cells in group(results, keys)]


def panels_by_condition(
    study: StudyResults, results: list[Result], spec: displays.Figure, **options: Any
) -> tuple[Figure, list[tuple[Axes, list[Result]]]]:
    """Make a titled panel for each facet, and return the figure and each panel with its cells."""
    groups = facets(study, results)
    figure, made = panels(len(groups), spec, **options)
    for axes, (title, _) in zip(made, groups, strict=True):
        axes.set_title(title)
    return figure, [(axes, cells) for axes, (_, cells) in zip(made, groups, strict=True)]


def panels_by_cell(
    study: StudyResults, results: list[Result], spec: displays.Figure, **options: Any
) -> tuple[Figure, list[tuple[Axes, Result]]]:
    """Make a titled panel for each cell, and return the figure, and each panel with its cell."""
    figure, made = panels(len(results), spec, **options)
    for axes, result in zip(made, results, strict=True):
        axes.set_title(cell_title(study, results, result))
    return figure, list(zip(made, results, strict=True))


def cell_title(study: StudyResults, results: list[Result], result: Result) -> str:
    """Name a cell by its method, and by the settings that set it apart from the other `results`."""
    condition = describe(result.at(study.varying(results, but=["method"])))
    return ", ".join(filter(None, (result.cell.label, condition)))


def mean_and_error(rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard error of [seeds, points] values. None is a missing value."""
    values = np.array(rows, dtype=float)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # points that no seed, or one, has
        error = np.nanstd(values, 0, ddof=1) / np.sqrt((~np.isnan(values)).sum(0))
        return np.nanmean(values, 0), error


def band(axes: Axes, x: Sequence[float], rows: Any, result: Result, **options: Any) -> None:
    """Draw the mean of `rows`, one per seed, in a band of its standard error."""
    length = min(len(x), *map(len, rows))
    mean, error = mean_and_error([row[:length] for row in rows])
    x, style = x[:length], style_of(result)
    line: Keywords = {"linewidth": 1.0, "markersize": 3, "linestyle": style.line, **options}
    if length == 1:
        line["marker"] = style.marker
    axes.plot(x, mean, color=style.colour, label=legend_label(result), **line)
    axes.fill_between(x, mean - error, mean + error, color=style.colour, alpha=0.15, linewidth=0)


def mark_switches(axes: Axes, steps: Sequence[float]) -> None:
    """Draw a dotted line at each step where the task changes."""
    axes.grid(visible=False, axis="x")
    for step in steps:
        axes.axvline(step, color="0.75", linewidth=0.6, linestyle=":", zorder=0)
