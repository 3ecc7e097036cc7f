"""Fit a table to a width without shrinking its type: break long cells, and then split its columns.

Widths are in points, for Computer Modern at 8 pt: `\\footnotesize` in a 10 pt paper. Times is
narrower, so what fits here fits there.
"""

import functools
import html
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from replaybench.report.tables.layout import TableLayout
from replaybench.report.tables.text import Text, escape, text

EM = 8.5
COLUMN_GAP = 8
GLYPH_EMS = {
    "il.,:;!'[]|": 0.28,
    " -fj": 0.34,
    "It()rs": 0.4,
    "cez": 0.45,
    "0123456789ago/*_–↑↓†‡°": 0.5,  # noqa: RUF001
    "kqvxybdhnpuSJ": 0.56,
    "m%": 0.84,
    "MW": 1.03,
}
"""The width of each group of characters, in ems."""
OTHER_EMS = 0.78
CODE_POINT_EMS = 4.3
FORMULA_SLACK = 15
"""Points to spare beside a formula, for the brackets around it and the spaces within."""
TEXT_WIDTHS = 200, 160, 130, 110, 90, 75
"""The limits that are tried in turn for a column of words."""
TEXT_WIDTH_WHEN_SPLIT = 110


@functools.cache
def width_of(cell: Text) -> float:
    """Return the width of a cell on one line, in points."""
    width = _plain_width(cell.plain.replace(" ± ", "±")) + 0.48 * EM * cell.plain.count(" ± ")
    for tag, scale in ("b", 1.15), ("sup", 0.9):
        for words in re.findall(f"<{tag}>(.*?)</{tag}>", cell.html):
            width += (scale - 1) * _plain_width(html.unescape(words))
    return width


def _plain_width(words: str) -> float:
    return EM * sum(map(_ems, words))


@functools.cache
def _ems(glyph: str) -> float:
    is_set_as_code_point = not glyph.isascii() and "U+" in escape(glyph)
    if is_set_as_code_point:
        return CODE_POINT_EMS
    return next((ems for glyphs, ems in GLYPH_EMS.items() if glyph in glyphs), OTHER_EMS)


def lines_of(cell: Text, width: float) -> int:
    """Return how many lines a cell takes when it is wrapped to this width."""
    if width_of(cell) <= width:
        return 1
    lines, used = 1, 0.0
    for word in map(_plain_width, cell.plain.split()):
        if used and used + word > width + 1e-6:
            lines, used = lines + 1, 0
        used += word + _plain_width(" ")
    return lines


@dataclass(frozen=True)
class Block:
    """One `tabular`: some of a table's columns, with the width to which each one's cells break."""

    columns: list[int]
    widths: list[float]

    @property
    def width(self) -> float:
        """The width of the whole block, in points."""
        return sum(self.widths) + COLUMN_GAP * (len(self.widths) - 1)


def whole(layout: TableLayout, room: float) -> Block | None:
    """Fit a table into `room` points in one piece, wrapped least. None if that cannot be done."""
    columns = list(range(len(layout.head)))
    tries = itertools.chain(
        [measure(layout, columns, math.inf, break_headings=False)],
        (measure(layout, columns, limit) for limit in (math.inf, *TEXT_WIDTHS)),
    )
    return next((block for block in tries if block.width <= room), None)


def fit(layout: TableLayout, room: float) -> list[Block]:
    """Fit a table into `room` points in as few blocks as possible. Each repeats the rows' names."""
    if block := whole(layout, room):
        return [block]
    leading_text = len(layout.alignment) - len(layout.alignment.lstrip("l"))
    names = list(range(leading_text))
    pieces: list[list[int]] = [[]]
    for group in _column_groups(layout, names, list(range(len(names), len(layout.head))), room):
        wider = measure(layout, [*names, *pieces[-1], *group], TEXT_WIDTH_WHEN_SPLIT)
        if pieces[-1] and wider.width > room:
            pieces.append([])
        pieces[-1] += group
    limits = [limit for limit in (*TEXT_WIDTHS, 50) if limit <= TEXT_WIDTH_WHEN_SPLIT]
    blocks = []
    for piece in pieces:
        tries = [measure(layout, [*names, *piece], limit) for limit in limits]
        blocks.append(next((block for block in tries if block.width <= room), tries[-1]))
    return blocks


def _column_groups(
    layout: TableLayout, names: list[int], columns: list[int], room: float, level: int = 0
) -> Iterator[list[int]]:
    """Yield the columns in groups, keeping those under one title together where they fit."""
    if level == len(layout.titles):
        yield from ([column] for column in columns)
        return
    owners = [place for place, (_, width) in enumerate(layout.titles[level]) for _ in range(width)]
    for _, same in itertools.groupby(columns, owners.__getitem__):
        group = list(same)
        if measure(layout, [*names, *group], min(TEXT_WIDTHS)).width <= room:
            yield group
        else:
            yield from _column_groups(layout, names, group, room, level + 1)


def measure(
    layout: TableLayout, columns: list[int], limit: float, break_headings: bool = True
) -> Block:
    """Measure these columns, wrapping those of words at `limit` unless a single word is wider."""
    widths = []
    for column in columns:
        cells, heading = layout.column(column), layout.head[column]
        width = max((width_of(cell) for cell in cells), default=0)
        if layout.alignment[column] == "l":
            width = min(width, max([limit, *map(_longest_word, cells)]))
        widths.append(max(width, _longest_word(heading) if break_headings else width_of(heading)))
    for spans in reversed(layout.titles_over(columns)):
        start = 0
        for title, count in spans:
            needed = _longest_word(title) if break_headings else width_of(title)
            under = Block([], widths[start : start + count]).width
            widths[start + count - 1] += max(0, needed - under)
            start += count
    return Block(columns, widths)


def _longest_word(cell: Text) -> float:
    """Return the widest piece that cannot be wrapped. A line may break after `/` or `_`."""
    if cell.formulas:  # which are never broken, and neither is any word beside one
        pieces = [*cell.plain.split(), *(text(formula).plain for formula in cell.formulas)]
        return max(map(_plain_width, pieces)) + FORMULA_SLACK
    words = cell.plain.replace("/", "/ ").replace("_", "_ ").split()
    return max(map(_plain_width, words), default=0)
