"""Write booktabs tables, which need no other package, and documents of them."""

import itertools
import logging
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from replaybench.report.manifest import PDF_MARK
from replaybench.report.tables.layout import TableLayout, Text
from replaybench.util.files import write_bytes

log = logging.getLogger(__name__)
ROWS_PER_TABLE = 45
LONGEST_CELL = 30  # characters, in a table that is too wide
FONTS = {125: "footnotesize", 140: "scriptsize"}


def _row(cells: Sequence[Text], runs: str = "") -> str:
    return " & ".join(cell.tex for cell in cells) + r" \\" + (f" % runs: {runs}" if runs else "")


def _wrapped(cell: Text) -> Text:
    if len(cell.tex) <= LONGEST_CELL or "$" in cell.tex or "Umathcode" in cell.tex:
        return cell
    return Text(rf"\parbox[t]{{{LONGEST_CELL // 2}em}}{{\raggedright {cell.tex}\strut}}")


def _spans(spans: Sequence[tuple[Text, int]]) -> list[str]:
    cells, rules = [], []
    for (title, width), end in zip(spans, itertools.accumulate(w for _, w in spans), strict=True):
        if title.tex:
            cells.append(Text(rf"\multicolumn{{{width}}}{{c}}{{{title.tex}}}"))
            rules.append(rf"\cmidrule(lr){{{end - width + 1}-{end}}}")
        else:
            cells += [Text()] * width
    return [_row(cells), " ".join(rules)] if rules else []


def table(layout: TableLayout, label: str) -> str:
    """A long body goes on in further floats, each with the same head."""
    head = [*_spans(layout.spans), _row(layout.head)]
    body = [_row(cells, runs) for cells, runs in layout.body]
    if _font([head[-1], *body]) == "tiny":
        body = [_row([*map(_wrapped, cells)], runs) for cells, runs in layout.body]
    lines = []
    for start in range(0, len(body), ROWS_PER_TABLE):
        lines += [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{layout.caption.tex}}}\label{{tab:{label}}}"
            if start == 0
            else r"\addtocounter{table}{-1}\caption{Continued.}",
            rf"\smallskip\{_font([head[-1], *body])}\setlength{{\tabcolsep}}{{4pt}}",
            rf"\begin{{tabular}}{{{layout.alignment}}}",
            r"\toprule",
            *head,
            r"\midrule",
            *body[start : start + ROWS_PER_TABLE],
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _font(rows: Sequence[str]) -> str:
    """A smaller one for a table that would run off the page, judging by its characters."""
    cells = (re.sub(r"\\[a-z]+|[${}^]", "", row.partition(r" \\")[0]).split(" & ") for row in rows)
    width = sum(2 + max(map(len, column)) for column in zip(*cells, strict=False))
    return next((font for most, font in FONTS.items() if width <= most), "tiny")


def document(studies: Sequence[Sequence[str]]) -> str:
    """A file that pdflatex compiles as it is, with a page or more per study.

    Each study lists files in the report: tables/*.tex and figures/*.pdf.
    """
    lines = [r"\documentclass{article}", r"\usepackage[margin=15mm]{geometry}"]
    lines += [r"\usepackage{booktabs,graphicx}", r"\begin{document}"]
    box = r"width=\linewidth,height=0.6\textheight,keepaspectratio"
    for files in studies:
        for file in files:
            picture = (
                rf"\begin{{figure}}[htbp]\centering\includegraphics[{box}]{{{file}}}\end{{figure}}"
            )
            lines.append(picture if file.endswith(".pdf") else rf"\input{{{file}}}")
        lines.append(r"\clearpage")
    return "\n".join([*lines, r"\end{document}"]) + "\n"


def write_pdf(source: str, folder: Path, target: Path) -> bool:
    """Compile a document whose files are in `folder`, if TeX is installed."""
    if not shutil.which("pdflatex"):
        return False
    with tempfile.TemporaryDirectory() as scratch:
        for part in "tables", "figures":
            Path(scratch, part).symlink_to((folder / part).resolve())
        Path(scratch, "all.tex").write_text(source, encoding="utf-8")
        command = [
            "pdflatex",
            "-no-shell-escape",
            "-interaction=batchmode",
            "-halt-on-error",
            "all",
        ]
        undated = os.environ | {"SOURCE_DATE_EPOCH": "0"}
        done = subprocess.run(command, cwd=scratch, env=undated, capture_output=True)
        made, told = Path(scratch, "all.pdf"), Path(scratch, "all.log")
        if done.returncode:
            cause = re.search(
                r"^! (.*)", told.read_text(errors="replace") if told.exists() else "", re.M
            )
            log.warning(
                "There is no %s, as pdflatex failed: %s", target.name, cause[1] if cause else ""
            )
        elif made.exists():
            write_bytes(target, made.read_bytes() + PDF_MARK)
        return not done.returncode and made.exists()
