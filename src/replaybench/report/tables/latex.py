"""Write tables as LaTeX that needs only booktabs, and compile the report's PDF."""

import logging
import math
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from replaybench.report.tables import fitting
from replaybench.report.tables.fitting import Block, lines_of, width_of
from replaybench.report.tables.layout import TableLayout
from replaybench.report.tables.text import Text, escape
from replaybench.util.files import write_bytes
from replaybench.util.ownership import PDF_TRAILER

log = logging.getLogger(__name__)
COLUMN, NARROW_PAGE, MEDIUM_PAGE, WIDE_PAGE = 234, 345, 396, 486
"""In points: a column of a two-column paper, and the text of LaTeX's own `article`, of NeurIPS and
ICLR, and of a two-column paper."""
LINES_PER_FLOAT = 50


def table(layout: TableLayout, name: str) -> str:
    """Return a table as floats that fit both a one-column and a two-column paper.

    If it must be wrapped or split for a narrower page, the text has each form, and LaTeX takes one.
    """
    aside = [f"% {' '.join(layout.aside.split())}"] if layout.aside else []
    label = layout.label or f"tab:{name}"
    columns = list(range(len(layout.head)))
    plain = [fitting.measure(layout, columns, math.inf, broken) for broken in (False, True)]
    for room, kind in (COLUMN, "table"), (NARROW_PAGE, "table*"):
        if block := next((block for block in plain if block.width <= room), None):
            return "\n".join([*aside, *_floats(layout, [block], label, kind)]) + "\n"
    lines, endings = [], []
    blocks = fitting.fit(layout, WIDE_PAGE)
    for room in MEDIUM_PAGE, NARROW_PAGE:
        needed = max(block.width for block in blocks)
        if needed > room:
            lines.append(rf"\ifdim\textwidth>{needed:.0f}pt % a form for a narrower page follows")
            lines += [*_floats(layout, blocks, label, "table*"), r"\else"]
            endings.append(r"\fi")
            blocks = fitting.fit(layout, room)
    lines += _floats(layout, blocks, label, "table*")
    return "\n".join([*aside, *lines, *endings]) + "\n"


def tabular(layout: TableLayout) -> str:
    """Return a table as one bare `tabular`, with no float, caption, note or font size."""
    columns = list(range(len(layout.head)))
    block = fitting.whole(layout, WIDE_PAGE) or fitting.measure(layout, columns, math.inf)
    rows = [row for row, _ in _body(layout, block)]
    return "\n".join(_tabular(layout, block, rows)) + "\n"


def _floats(layout: TableLayout, blocks: Sequence[Block], label: str, kind: str) -> list[str]:
    """Return the lines of a table's floats: several, if it is too long for one page.

    The last has the note, unless that is so long that it must follow as running text.
    """
    room = COLUMN if kind == "table" else NARROW_PAGE
    note, after = layout.note, []
    if lines_of(note, room) > LINES_PER_FLOAT / 2:
        after = [rf"\par{{\footnotesize\sloppy Notes to Table~\thetable. {note.tex}\par}}"]
        note = Text()
    prose_lines = lines_of(note, room) + 1.5 * lines_of(layout.caption, 0.8 * room)
    floats = _paged(layout, blocks, max(15, LINES_PER_FLOAT - prose_lines))
    lines = []
    for place, tabulars in enumerate(floats):
        caption = rf"\caption{{{layout.caption.tex}}}\label{{{label}}}"
        lines += [
            rf"\begin{{{kind}}}[htbp]",
            r"\centering",
            r"\addtocounter{table}{-1}\caption{Continued.}" if place else caption,
            r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
            "\n\\par\\medskip\n".join("\n".join(each) for each in tabulars),
        ]
        if note.tex and place == len(floats) - 1:
            lines.append(rf"\par\smallskip\parbox{{\linewidth}}{{\sloppy {note.tex}}}")
        lines.append(rf"\end{{{kind}}}")
    return lines + after


def _paged(layout: TableLayout, blocks: Sequence[Block], most: float) -> list[list[list[str]]]:
    """Deal the blocks into floats of at most `most` lines, and return each float's tabulars.

    A block is cut only if it is too long for a float alone. A group's heading is then repeated.
    """
    head = 4 + len(layout.titles)
    floats: list[list[list[str]]] = []
    used = math.inf
    for block in blocks:
        rows = list(_body(layout, block))
        if used + head + sum(lines for _, lines in rows) > most:
            floats.append([])
            used = 0
        used += head
        taken: list[str] = []
        heading: list[str] = []
        for (cells, _), (row, lines) in zip(layout.body, rows, strict=True):
            is_heading = len(cells) < len(layout.head)
            if is_heading:
                heading = [row]
            if taken and used + lines + is_heading > most:  # a heading needs a row below it
                floats[-1].append(_tabular(layout, block, taken))
                floats.append([])
                taken, used = [] if is_heading else [*heading], head
            taken.append(row)
            used += lines
        floats[-1].append(_tabular(layout, block, taken))
    return floats


def _tabular(layout: TableLayout, block: Block, rows: Sequence[str]) -> list[str]:
    alignment = "".join(layout.alignment[column] for column in block.columns)
    head = [
        _wrapped(layout.head[column], width, "b", side)
        for column, width, side in zip(block.columns, block.widths, alignment, strict=True)
    ]
    return [
        rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}",
        r"\toprule",
        *_title_rows(layout, block),
        _row(head),
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]


def _title_rows(layout: TableLayout, block: Block) -> Iterator[str]:
    for spans in layout.titles_over(block.columns):
        cells, rules, start = [], [], 0
        for title, count in spans:
            end = start + count
            if title.tex:
                room = Block([], block.widths[start:end]).width
                edge = "c@{}" if end == len(block.columns) else "c"
                words = _wrapped(title, room, "b", "c")
                cells.append(rf"\multicolumn{{{count}}}{{{edge}}}{{{words}}}")
                rules.append(rf"\cmidrule({'lr' if edge == 'c' else 'l'}){{{start + 1}-{end}}}")
            else:
                cells += [""] * count
            start = end
        yield from (_row(cells), " ".join(rules))


def _body(layout: TableLayout, block: Block) -> Iterator[tuple[str, float]]:
    """Yield each row's LaTeX, and its height in lines."""
    for place, (cells, runs) in enumerate(layout.body):
        if len(cells) < len(layout.head):
            heading = _wrapped(cells[0], block.width, "t", "l")
            row = _row([rf"\multicolumn{{{len(block.columns)}}}{{@{{}}l@{{}}}}{{{heading}}}"])
            lines = lines_of(cells[0], block.width)
        else:
            shown = list(zip((cells[c] for c in block.columns), block.widths, strict=True))
            row = _row([_wrapped(cell, width, "t", "l") for cell, width in shown], runs)
            lines = max(lines_of(cell, width) for cell, width in shown)
        if place and place in layout.gaps:
            yield f"\\addlinespace[3pt]\n{row}", lines + 0.35
        else:
            yield row, lines


def _row(cells: Sequence[str], runs: str = "") -> str:
    return " & ".join(cells) + r" \\" + (f" % runs: {runs}" if runs.strip(" |") else "")


def _wrapped(cell: Text, width: float, baseline: str, side: str) -> str:
    """Return a cell's LaTeX, in a `parbox` if it is wider than `width`."""
    if width_of(cell) <= width + 1e-6:
        return cell.tex
    words = cell.tex if cell.formulas else re.sub(r"(/|\\_)", r"\1\\allowbreak{}", cell.tex)
    shape = r"\raggedright" if side == "l" else r"\centering"
    return rf"\parbox[{baseline}]{{{width / fitting.EM:.2f}em}}{{{shape}\strut {words}\strut}}"


def input_table(name: str) -> str:
    """Return the command that reads one of the report's tables."""
    return rf"\input{{tables/{name}}}"


def figure(file: str, caption: str) -> str:
    """Return a float that shows one of the report's figures, with its caption if it has one."""
    below = rf"\caption{{{escape(caption)}}}" if caption else ""
    return rf"\begin{{figure}}[htbp]\centering\includegraphics{{{file}}}{below}\end{{figure}}"


def document(sections: Sequence[Sequence[str]]) -> str:
    """Return a whole LaTeX document, in which each list of floats begins a new page."""
    lines = [r"\documentclass{article}", r"\usepackage[margin=15mm]{geometry}"]
    lines += [r"\usepackage{booktabs,graphicx}", r"\begin{document}"]
    for floats in filter(None, sections):
        lines += [*floats, r"\clearpage"]
    return "\n".join([*lines, r"\end{document}"]) + "\n"


def write_pdf(source: str, folder: Path, target: Path) -> None:
    """Compile a document whose tables and figures are in `folder`, if TeX is installed."""
    if not shutil.which("pdflatex"):
        return
    with tempfile.TemporaryDirectory() as scratch:
        for name in "tables", "figures":
            Path(scratch, name).symlink_to((folder / name).resolve())
        Path(scratch, "all.tex").write_text(source, encoding="utf-8")
        command = "pdflatex -no-shell-escape -interaction=nonstopmode -halt-on-error all".split()
        undated = os.environ | {"SOURCE_DATE_EPOCH": "0"}
        done = subprocess.run(command, cwd=scratch, env=undated, capture_output=True)
        if done.returncode:
            causes = re.findall(r"^! (.*)", done.stdout.decode(errors="replace"), re.MULTILINE)
            log.warning("There is no %s, as pdflatex failed: %s", target.name, "".join(causes[:1]))
        elif (made := Path(scratch, "all.pdf")).exists():
            write_bytes(target, made.read_bytes() + PDF_TRAILER)
