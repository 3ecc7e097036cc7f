"""What all figures share: one style, one colour per method, panels and a legend."""

import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text
from matplotlib.ticker import LogFormatter

from replaybench.plan.grid import StudyPlan
from replaybench.report.stats.results import Result
from replaybench.report.tables.layout import pieces_of

LINES = ("-", "--", "-.", ":")
PANEL_INCHES = 3.2, 2.6


_styles: dict[str, tuple[Any, str]] = {}
"""Each variant's colour and line, for the report being drawn."""


def set_style(studies: Sequence[StudyPlan]) -> None:
    """A variant that declares no colour gets the one farthest from its neighbours', and a line."""
    settings = {"pdf.fonttype": 42, "text.parse_math": False, "grid.color": "0.92"}
    sns.set_theme("paper", "ticks", rc=settings | {"axes.grid": True, "axes.axisbelow": True})
    cells = [cell for study in studies for cell in study.cells]
    _styles.clear()
    _styles.update({cell.variant: (to_rgb(cell.colour), "-") for cell in cells if cell.colour})
    choices = np.vstack([sns.husl_palette(18, l=lightness) for lightness in (0.55, 0.4, 0.7)])
    for study in studies:
        names = list(dict.fromkeys(cell.variant for cell in study.cells))
        for number, name in enumerate([name for name in names if name not in _styles]):
            taken = np.array([(1, 1, 1), *(_styles[n][0] for n in names if n in _styles)])
            distances = np.linalg.norm(choices[:, None] - taken, axis=2).min(1)
            _styles[name] = tuple(choices[distances.argmax()]), LINES[number % len(LINES)]


def colour(result: Result) -> Any:
    return _styles[result.cell.variant][0]


def legend_label(result: Result) -> str:
    """Matplotlib leaves a label out of the legend if it starts with an underscore."""
    label = result.cell.label
    return f" {label}" if label.startswith("_") else label


def panels(count: int, across: int = 3, **options: Any) -> tuple[Figure, list[Axes]]:
    across = min(count, 2 if count == 4 and across == 3 else across)
    down = math.ceil(count / across)
    width, height = options.pop("inches", PANEL_INCHES)
    size = max(across * width, 5.2), max(down * height, 2.9) + 0.5
    figure = Figure(size, layout="constrained")
    axes = list(figure.subplots(down, across, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def band(axes: Axes, x: Sequence[float], rows: Any, result: Result, width: float = 1.1) -> None:
    """The mean of `rows`, one per seed, with its standard error. A gap in the data stays a gap."""
    values = np.array(rows, dtype=float)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # points that no seed, or one, has
        mean = np.nanmean(values, 0)
        error = np.nanstd(values, 0, ddof=1) / np.sqrt((~np.isnan(values)).sum(0))
    line = _styles[result.cell.variant][1]
    axes.plot(x, mean, line, color=colour(result), label=legend_label(result), linewidth=width)
    axes.fill_between(x, mean - error, mean + error, color=colour(result), alpha=0.2, linewidth=0)


def mark_switches(axes: Axes, steps: Sequence[float]) -> None:
    axes.grid(visible=False, axis="x")
    for step in steps:
        axes.axvline(step, color="0.75", linewidth=0.6, linestyle=":", zorder=0)


def _columns(axes: Axes) -> int:
    grid = axes.get_gridspec()
    return grid.ncols if grid else 1


def _fit(title: Text, pixels: float) -> None:
    """Break a title into lines that are no wider than this."""
    words, letters = title.get_text(), len(title.get_text())
    while letters > 10 and (width := title.get_window_extent().width) > 0.92 * pixels:
        letters = min(letters - 1, int(letters * 0.92 * pixels / width))
        title.set_text(textwrap.fill(words, max(10, letters)))


class _PlainLogLabels(LogFormatter):
    """The usual labels are mathtext, which is off so that users' names stay text."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def _has_maths(words: str) -> bool:
    """Only where the user asked for it, and Matplotlib knows the formula."""
    pieces = pieces_of(words)
    if len(pieces) == 1 or "$" in "".join(pieces[::2]):
        return False
    try:
        return bool(MathTextParser("path").parse(words))
    except ValueError:
        return False


def save(figure: Figure, title: str, stem: Path) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= {
            label: h for h, label in zip(handles, labels, strict=True) if label not in entries
        }
        if legend := axes.get_legend():
            legend.remove()
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":
                axis.set_major_formatter(_PlainLogLabels())
                axis.set_minor_formatter(_PlainLogLabels())
    if entries:
        room = figure.get_figwidth() / (0.55 + 0.065 * max(map(len, entries)))
        columns = math.ceil(len(entries) / math.ceil(len(entries) / max(1, int(room))))
        figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
        )
    for words in figure.findobj(Text):
        words.set_parse_math(_has_maths(words.get_text()))
    _fit(figure.suptitle(title, fontsize="medium"), figure.bbox.width)
    for axes in figure.axes:
        _fit(axes.title, figure.bbox.width / max(1, _columns(axes)))
    sns.despine(figure)
    figure.savefig(f"{stem}.png", dpi=150, metadata={"Software": None})
    figure.set_layout_engine("none")
    figure.savefig(
        f"{stem}.pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None}
    )
