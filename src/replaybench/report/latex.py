"""Write a booktabs table. It needs no other package."""

import re
import unicodedata
from collections.abc import Sequence

SPECIAL = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"${mark}$" for mark in "<>|"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # these would be read as options of \\
    "\\": r"$\backslash$",
    "~": r"\~{}",
    "^": r"\^{}",
    "\n": " ",
}
UNSET_LATIN = "ÐðÞþĐđĄąĘęĮįŲųĦħŊŋŦŧŉĸſĿŀ"  # absent from LaTeX's default font encoding
ROWS_PER_TABLE = 45
FONTS = {125: "footnotesize", 140: "scriptsize"}


def escape(text: str) -> str:
    """Any text, as text. A character that pdflatex cannot set becomes its code point."""

    def one(mark: str) -> str:
        latin = "À" <= mark <= "ž" and mark not in UNSET_LATIN
        return (
            SPECIAL.get(mark, mark)
            if " " <= mark <= "~" or mark == "\n" or latin
            else f"U+{ord(mark):04X}"
        )

    return "".join(map(one, unicodedata.normalize("NFC", text)))


def row(cells: Sequence[str], comment: str = "") -> str:
    return " & ".join(cells) + r" \\" + (f" % {comment}" if comment else "")


def table(
    label: str, caption: str, alignment: str, head: Sequence[str], body: Sequence[str]
) -> str:
    """A long body goes on in further floats, each with the same head."""
    lines = []
    for start in range(0, len(body), ROWS_PER_TABLE):
        lines += [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{caption}}}\label{{tab:{label}}}"
            if start == 0
            else r"\addtocounter{table}{-1}\caption{Continued.}",
            rf"\smallskip\{_font([head[-1], *body])}\setlength{{\tabcolsep}}{{4pt}}",
            rf"\begin{{tabular}}{{{alignment}}}",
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
    """A file that pdflatex compiles as it is, with a page or more per study."""
    lines = [r"\documentclass{article}", r"\usepackage[margin=15mm]{geometry}"]
    lines += [r"\usepackage{booktabs}", r"\begin{document}"]
    for names in studies:
        lines += [*(rf"\input{{tables/{name}}}" for name in names), r"\clearpage"]
    return "\n".join([*lines, r"\end{document}"]) + "\n"
