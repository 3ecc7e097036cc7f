"""What all figures share: a paper's sizes and fonts, a style for each method, panels and saving."""

import math
import textwrap
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text
from matplotlib.ticker import LogFormatter

from replaybench.plan import displays
from replaybench.plan.grid import Cell
from replaybench.report.stats.results import Result, StudyResults, group
from replaybench.report.tables.text import split_formulas
from replaybench.report.wording import capital, describe

Keywords = dict[str, Any]
"""Keyword arguments for Matplotlib."""
INCHES = {"column": 3.25, "text": 6.75}
TALLEST_INCHES = 8.0
TEXT_ROW_INCHES = 0.16
LINES = "-", "--", "-.", ":"
HATCHES = "", "////", "....", "xxxx"
MARKERS = "osD^vPX<>*"
ALIKE = 0.3
"""Two colours nearer than this, in RGB, get different lines."""
PALETTE = (
    "#e6194b #6a3d9a #33a02c #8c510a #f032e6 #1a1a80 #17becf #800020 #e6ab02 #00605a #9b7fe8"
).split()
"""For methods that declare no colour. None is that of ER, ER-ACE, DER++ or fine-tuning."""
PUBLISHED: Keywords = {
    "label": "published",
    "color": "0.1",
    "linestyle": "none",
    "linewidth": 1,
    "marker": "D",
    "markerfacecolor": "white",
    "markersize": 3.5,
}
"""How a published value is drawn."""
RC_PARAMS = {
    **dict.fromkeys(("font.size", "axes.titlesize", "axes.labelsize", "legend.fontsize"), 8),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), 8),
    **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 0.6),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 2.5),
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # like Times; both come with Matplotlib
    "mathtext.fontset": "stix",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "grid.linewidth": 0.5,
}


class MethodStyle(NamedTuple):
    """How a method is drawn."""

    colour: tuple[float, float, float]
    line: str
    hatch: str
    marker: str


_styles: dict[str, MethodStyle] = {}
"""By variant, for the study being drawn."""


def set_style(cells: Sequence[Cell]) -> None:
    """Set Matplotlib's theme, and choose the style of each of these cells' methods.

    A colour follows from the method's own declaration or name, so adding another method never
    changes it. Methods whose colours are alike differ in their lines, whatever order a study lists
    them in. A marker follows from the name too, unless another method has taken it.
    """
    sns.set_theme("paper", "ticks", rc=RC_PARAMS)
    _styles.clear()
    for name, declared in sorted({cell.variant: cell.colour for cell in cells}.items()):
        number = zlib.crc32(name.encode())
        colour = to_rgb(declared or PALETTE[number % len(PALETTE)])
        taken = {each.line for each in _styles.values() if math.dist(each.colour, colour) < ALIKE}
        free = next((index for index, line in enumerate(LINES) if line not in taken), 0)
        first = number % len(MARKERS)
        markers = MARKERS[first:] + MARKERS[:first]
        used = {each.marker for each in _styles.values()}
        marker = next((each for each in markers if each not in used), markers[0])
        _styles[name] = MethodStyle(colour, LINES[free], HATCHES[free], marker)


def style_of(result: Result) -> MethodStyle:
    """Return the colour, line, hatching and marker of a cell's method."""
    return _styles[result.cell.variant]


def point_style(result: Result) -> Keywords:
    """Return the arguments of `errorbar` that draw a cell as a labelled point."""
    style = style_of(result)
    shape = {"marker": style.marker, "markersize": 4, "linestyle": "none", "linewidth": 1}
    return shape | {"color": style.colour, "label": legend_label(result)}


def wrapped(label: str, letters: int) -> str:
    """Break a label into lines of at most this many letters, unless it may hold a formula."""
    return label if "$" in label else textwrap.fill(label, max(1, letters))


def legend_label(result: Result) -> str:
    """Return a cell's label, guarding a leading underscore, which would hide it from the legend."""
    label = result.cell.label
    return f" {label}" if label.startswith("_") else label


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


def _grow(figure: Figure, rows: int) -> None:
    """Make the figure taller by some rows of text, so that they do not squeeze its panels."""
    figure.set_figheight(figure.get_figheight() + TEXT_ROW_INCHES * rows)


def _fit(title: Text, pixels: float) -> None:
    """Break a title or label into lines that are no longer than this."""
    words, letters = title.get_text(), len(title.get_text())
    while letters > 10 and not title.get_parse_math():
        box = title.get_window_extent()
        length = box.height if title.get_rotation() else box.width
        if length <= 0.95 * pixels:
            return
        letters = min(letters - 1, int(letters * 0.95 * pixels / length))
        title.set_text(textwrap.fill(words, max(10, letters), break_long_words=False))


def _adjust(axes: Axes, spec: displays.Figure) -> None:
    """Give a panel the study's own labels and limits."""
    for axis, label in (axes.xaxis, spec.xlabel), (axes.yaxis, spec.ylabel):
        if label is not None and (axis.get_label_text() or len(axes.figure.axes) == 1):
            axis.set_label_text(label)
    if spec.xlim:
        axes.set_xlim(*spec.xlim)
    if spec.ylim:
        axes.set_ylim(*spec.ylim)


def _label_rows_once(figure: Figure) -> None:
    """Remove a panel's y label if the panel to its left has the same one."""
    labels: dict[int, str] = {}
    for axes in figure.axes:
        if (place := axes.get_subplotspec()) and (label := axes.get_ylabel()):
            if labels.get(place.rowspan.start) == label:
                axes.set_ylabel("")
            labels[place.rowspan.start] = label


def _add_legend(figure: Figure, entries: dict[str, Any]) -> None:
    """Add a legend below the panels, in as few rows as fit."""
    for rows in range(1, len(entries) + 1):
        legend = figure.legend(
            entries.values(),
            entries,
            loc="outside lower center",
            ncols=math.ceil(len(entries) / rows),
            frameon=False,
            borderpad=0,
            labelspacing=0.3,
            columnspacing=1.2,
            handlelength=1.7,
            handletextpad=0.5,
        )
        if legend.get_window_extent().width < 0.98 * figure.bbox.width or rows == len(entries):
            break
        legend.remove()
    for label in legend.texts:
        label.set_parse_math(_has_maths(label.get_text()))
        _fit(label, 0.85 * figure.bbox.width)
    _grow(figure, rows)


class _PlainLogLabels(LogFormatter):
    """Labels a log axis in plain numbers, since mathtext is off to keep users' names as text."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def _has_maths(words: str) -> bool:
    """Return whether text has a formula that the user asked for, and that Matplotlib can set."""
    pieces = split_formulas(words)
    if len(pieces) == 1 or "$" in "".join(pieces[::2]):
        return False
    try:
        return bool(MathTextParser("path").parse(words))
    except ValueError:
        return False


def save(
    figure: Figure, stem: Path, spec: displays.Figure | None = None, warning: str = ""
) -> None:
    """Write the figure as PDF and PNG. It has no title, unless there is a `warning` to give."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        for handle, label in zip(handles, labels, strict=True):
            entries.setdefault(label, handle)
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":
                axis.set_major_formatter(_PlainLogLabels())
                axis.set_minor_formatter(_PlainLogLabels())
        if spec and axes.get_label() != "<colorbar>":
            _adjust(axes, spec)
    _label_rows_once(figure)
    if entries:
        _add_legend(figure, entries)
    for words in figure.findobj(Text):
        words.set_parse_math(_has_maths(words.get_text()))
    if warning:
        title = figure.suptitle(warning, fontsize="medium", color="#b2182b", parse_math=False)
        _fit(title, figure.bbox.width)
        _grow(figure, title.get_text().count("\n") + 1)
    if spec and spec.height:
        figure.set_figheight(spec.height)
    for axes in figure.axes:
        grid = axes.get_gridspec()
        rows, columns = grid.get_geometry() if grid else (1, 1)
        _fit(axes.title, 0.9 * figure.bbox.width / columns)
        _fit(axes.xaxis.label, 0.9 * figure.bbox.width / columns)
        _fit(axes.yaxis.label, 0.8 * figure.bbox.height / rows)
    sns.despine(figure)
    figure.savefig(f"{stem}.png", dpi=200, metadata={"Software": None})
    figure.set_layout_engine("none")
    undated = dict.fromkeys(("CreationDate", "Creator", "Producer"))  # so that bytes repeat
    figure.savefig(f"{stem}.pdf", metadata=undated)
