"""The fonts of all figures, and the colour, line and marker of each method."""

import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import seaborn as sns
from matplotlib.colors import to_rgb

from replaybench.plan.grid import Cell
from replaybench.report.stats.results import Result

Keywords = dict[str, Any]
"""Keyword arguments for Matplotlib."""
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


def legend_label(result: Result) -> str:
    """Return a cell's label, guarding a leading underscore, which would hide it from the legend."""
    label = result.cell.label
    return f" {label}" if label.startswith("_") else label
