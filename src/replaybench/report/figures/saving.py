"""Finish a figure, by adding its legend and fitting its labels, and save it as PDF and PNG."""

import math
import textwrap
from pathlib import Path
from typing import Any

import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text
from matplotlib.ticker import LogFormatter

from replaybench.plan import displays
from replaybench.report.tables.text import split_formulas

TEXT_ROW_INCHES = 0.16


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
