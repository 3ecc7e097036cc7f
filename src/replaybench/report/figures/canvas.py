"""What all figures share: a paper's sizes and type, one colour per method, panels and a legend."""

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
from replaybench.report.stats.results import Result
from replaybench.report.tables.layout import pieces_of

INCHES = {"column": 3.25, "text": 6.75}
TALLEST, LEGEND_ROW = 8.0, 0.16
LINES = "-", "--", "-.", ":"
HATCHES = "", "////", "....", "xxxx"
MARKERS = "osD^vPX<>*"
ALIKE = 0.3
"""Two colours nearer than this, in RGB, get different lines."""
PALETTE = (
    "#e6194b #6a3d9a #33a02c #8c510a #f032e6 #1a1a80 #17becf #800020 #e6ab02 #00605a #9b7fe8"
).split()
"""For methods that declare no colour. None is that of ER, ER-ACE, DER++ or fine-tuning."""
STYLE = {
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


class Look(NamedTuple):
    """How a method is drawn."""

    colour: tuple[float, float, float]
    line: str
    hatch: str
    marker: str


_looks: dict[str, Look] = {}
"""By variant, for the study being drawn."""


def set_style(cells: Sequence[Cell]) -> None:
    """Prepare to draw these cells.

    A colour follows from the method's own declaration or name, so adding another method never
    changes it. Methods whose colours are alike differ in their lines.
    """
    sns.set_theme("paper", "ticks", rc=STYLE)
    _looks.clear()
    for cell in cells:
        if cell.variant not in _looks:
            shade = to_rgb(cell.colour or PALETTE[zlib.crc32(cell.variant.encode()) % len(PALETTE)])
            taken = {look.line for look in _looks.values() if math.dist(look.colour, shade) < ALIKE}
            free = next((place for place, line in enumerate(LINES) if line not in taken), 0)
            marker = MARKERS[len(_looks) % len(MARKERS)]
            _looks[cell.variant] = Look(shade, LINES[free], HATCHES[free], marker)


def look(result: Result) -> Look:
    """The colour, line, hatching and marker of a cell's method."""
    return _looks[result.cell.variant]


def colour(result: Result) -> Any:
    return look(result).colour


def legend_label(result: Result) -> str:
    """Matplotlib leaves a label out of the legend if it starts with an underscore."""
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
    """A figure of `count` panels, at the size at which it is to be printed.

    A row has at most `across` panels, each at least `narrowest` inches wide and `height` tall.
    """
    across = min(count, 2 if count == 4 and across == 3 else across)
    asked = (spec and spec.width) or ("column" if across == 1 else "text")
    width = INCHES[asked] if isinstance(asked, str) else asked
    across = max(1, min(across, int(width / narrowest)))
    down = math.ceil(count / across)
    height = height or min(2.0, 0.5 + 0.6 * width / across)
    figure = Figure((width, min(down * height, TALLEST)), layout="constrained")
    axes = list(figure.subplots(down, across, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def band(axes: Axes, x: Sequence[float], rows: Any, result: Result, **style: Any) -> None:
    """The mean of `rows`, one per seed, with its standard error. A gap in the data stays a gap."""
    length = min(len(x), *map(len, rows))
    x, values = x[:length], np.array([row[:length] for row in rows], dtype=float)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # points that no seed, or one, has
        mean = np.nanmean(values, 0)
        error = np.nanstd(values, 0, ddof=1) / np.sqrt((~np.isnan(values)).sum(0))
    own, style = look(result), {"linewidth": 1.0, "markersize": 3} | style
    if length == 1:
        style["marker"] = own.marker
    axes.plot(x, mean, linestyle=own.line, color=own.colour, label=legend_label(result), **style)
    axes.fill_between(x, mean - error, mean + error, color=own.colour, alpha=0.15, linewidth=0)


def mark_switches(axes: Axes, steps: Sequence[float]) -> None:
    axes.grid(visible=False, axis="x")
    for step in steps:
        axes.axvline(step, color="0.75", linewidth=0.6, linestyle=":", zorder=0)


def _grid(axes: Axes) -> tuple[int, int]:
    grid = axes.get_gridspec()
    return (grid.nrows, grid.ncols) if grid else (1, 1)


def _fit(title: Text, pixels: float) -> None:
    """Break a title or label into lines that are no longer than this."""
    words, letters = title.get_text(), len(title.get_text())
    while letters > 10 and not title.get_parse_math():
        box = title.get_window_extent()
        if (length := box.height if title.get_rotation() else box.width) <= 0.95 * pixels:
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


def _add_legend(figure: Figure, entries: dict[str, Any]) -> None:
    """Below the panels, in as few rows as fit. The figure grows to hold it."""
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
    figure.set_figheight(figure.get_figheight() + LEGEND_ROW * rows)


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


def save(
    figure: Figure, stem: Path, spec: displays.Figure | None = None, warning: str = ""
) -> None:
    """Write the figure as PDF and PNG. It has no title, unless there is a `warning` to give."""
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
        if spec and axes.get_label() != "<colorbar>":
            _adjust(axes, spec)
    if entries:
        _add_legend(figure, entries)
    if spec and spec.height:
        figure.set_figheight(spec.height)
    for words in figure.findobj(Text):
        words.set_parse_math(_has_maths(words.get_text()))
    if warning:
        title = figure.suptitle(warning, fontsize="medium", color="#b2182b", parse_math=False)
        _fit(title, figure.bbox.width)
    for axes in figure.axes:
        _fit(axes.title, 0.9 * figure.bbox.width / _grid(axes)[1])
        _fit(axes.xaxis.label, 0.9 * figure.bbox.width / _grid(axes)[1])
        _fit(axes.yaxis.label, 0.8 * figure.bbox.height / _grid(axes)[0])
    sns.despine(figure)
    figure.savefig(f"{stem}.png", dpi=200, metadata={"Software": None})
    figure.set_layout_engine("none")
    figure.savefig(
        f"{stem}.pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None}
    )
