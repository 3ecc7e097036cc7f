"""A table before it is set, so that LaTeX and the web page show the same one."""

import functools
import html
import itertools
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

MATHS = {
    unicodedata.lookup(name): command
    for name, command in {
        "PLUS-MINUS SIGN": "pm",
        "MULTIPLICATION SIGN": "times",
        "DIVISION SIGN": "div",
        "MIDDLE DOT": "cdot",
        "MICRO SIGN": "mu",
        "LESS-THAN OR EQUAL TO": "leq",
        "GREATER-THAN OR EQUAL TO": "geq",
        "NOT EQUAL TO": "neq",
        "ALMOST EQUAL TO": "approx",
        "INFINITY": "infty",
        "RIGHTWARDS ARROW": "rightarrow",
        "LEFTWARDS ARROW": "leftarrow",
        "UPWARDS ARROW": "uparrow",
        "DOWNWARDS ARROW": "downarrow",
        "HORIZONTAL ELLIPSIS": "ldots",
        "DAGGER": "dagger",
        "SCRIPT SMALL L": "ell",
    }.items()
}


@functools.cache
def _greek() -> dict[str, str]:
    """The letters that LaTeX has a command for."""
    small = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma"
    capital = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
    letters = {}
    for name in f"{small} tau upsilon phi chi psi omega {capital}".split():
        case, letter = "SMALL" if name.islower() else "CAPITAL", name.upper().replace("MBDA", "MDA")
        letters[unicodedata.lookup(f"GREEK {case} LETTER {letter}")] = name
    return letters


SPECIAL = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"${mark}$" for mark in "<>|"},
    **{mark: f"{{{mark}}}" for mark in "[]*`"},  # options of \\, and the ligature ?`
    "\\": r"$\backslash$",
    "~": r"\~{}",
    "^": r"\^{}",
    "\n": " ",
    **{letter: f"$\\{name}$" for letter, name in _greek().items()},
    **{mark: f"$\\{name}$" for mark, name in MATHS.items()},
    "\u2013": "--",
    "\u2014": "---",
    "\u2212": "$-$",
    "\u00b0": r"$^\circ$",
    "\u00a0": "~",
    "\u2018": "`",
    "\u2019": "'",
    "\u201c": "``",
    "\u201d": "''",
    "\u00b2": "$^2$",
    "\u00b3": "$^3$",
}
UNSET_LATIN = "ÐðÞþĐđĄąĘęĮįŲųĦħŊŋŦŧŉĸſĿŀ"  # absent from LaTeX's default font encoding


_maths: list[str] = []
"""The formulas in the labels of the report being made, where the user has asked for those."""


def allow_maths(spans: Iterable[str]) -> None:
    _maths[:] = dict.fromkeys(spans)


def pieces_of(words: str) -> list[str]:
    """Text, a formula, text, and so on."""
    return re.split(f"({'|'.join(map(re.escape, _maths))})", words) if _maths else [words]


def escape(words: str) -> str:
    """Any text, as LaTeX."""
    pieces = enumerate(pieces_of(words))
    return "".join(piece if place % 2 else _escaped(piece) for place, piece in pieces)


def _escaped(words: str) -> str:
    """What pdflatex cannot set, such as Chinese, is given to XeLaTeX and LuaLaTeX as it is, and to
    pdflatex as code points."""

    def is_known(mark: str) -> bool:
        latin = "À" <= mark <= "ž" and mark not in UNSET_LATIN
        return " " <= mark <= "~" or mark in SPECIAL or latin

    parts = []
    for known, marks in itertools.groupby(unicodedata.normalize("NFC", words), is_known):
        run = "".join(marks)
        points = "".join(f"U+{ord(mark):04X}" for mark in run)
        if known:
            parts += [SPECIAL.get(mark, mark) for mark in run]
        elif run.isprintable():
            parts.append(rf"\ifdefined\Umathcode{{{run}}}\else{{{points}}}\fi{{}}")
        else:
            parts.append(points)
    return "".join(parts)


def _as_html(words: str) -> str:
    """A formula of symbols and scripts is set as such. Any other is shown as it was written."""
    signs = {name: mark for mark, name in (_greek() | MATHS).items()}
    pieces = [html.escape(piece) for piece in pieces_of(words)]
    for place in range(1, len(pieces), 2):
        formula = re.sub(r"\\([A-Za-z]+)", lambda m: signs.get(m[1], m[0]), pieces[place][1:-1])
        for mark, tag in ("_", "sub"), (r"\^", "sup"):
            formula = re.sub(mark + r"(\{[^{}]*\}|\w)", rf"<{tag}>\1</{tag}>", formula)
        formula = re.sub(r"\\(mathrm|mathit|text)(?=\{)", "", formula)
        if not re.search(r"[\\_^]", formula):
            pieces[place] = re.sub("[{}]", "", formula)
    return "".join(pieces)


@dataclass(frozen=True)
class Text:
    tex: str = ""
    html: str = ""
    runs: str = ""
    """The ids of the runs behind it."""

    def __add__(self, other: "Text | str") -> "Text":
        other = text(other) if isinstance(other, str) else other
        return Text(self.tex + other.tex, self.html + other.html, self.runs or other.runs)

    @property
    def plain(self) -> str:
        return html.unescape(re.sub("<[^>]*>", "", self.html))

    @property
    def has_formula(self) -> bool:
        """Whether it holds one of the user's."""
        return any(formula in self.tex for formula in _maths)

    def of(self, runs: str | None) -> "Text":
        return replace(self, runs=runs or "")


DASH = Text("--", "&ndash;")
PLUS_MINUS = Text(r"$\pm$", "±")
COLLAPSED = Text(r"$^\ddagger$", "<sup>‡</sup>")
OLDER = Text(r"$^\dagger$", "<sup>†</sup>")


def text(words: str) -> Text:
    """Whatever characters it holds, it stays text."""
    return Text(escape(words), _as_html(words))


def italic(words: Text) -> Text:
    """The same text in italics."""
    return Text(rf"\textit{{{words.tex}}}", f"<i>{words.html}</i>", words.runs)


def marked(words: str, older_code: bool) -> Text:
    return text(words) + OLDER if older_code else text(words)


def joined(pieces: Iterable[Text | str], between: Text = Text(" ", " ")) -> Text:
    filled = [piece for piece in (Text() + piece for piece in pieces) if piece.tex]
    return Text(between.tex.join(p.tex for p in filled), between.html.join(p.html for p in filled))


def figures(digits: str) -> Text:
    return Text(f"${digits}$", html.escape(digits).replace("-", "&minus;"))


def raised(digits: str) -> Text:
    return Text(f"$^{{{digits}}}$", f"<sup>{digits}</sup>")


def plus_minus(mean: float, se: float | None, decimals: int, bold: bool = False) -> Text:
    digits = f"{mean:.{decimals}f}"
    tex, shown = digits, figures(digits).html
    if bold:
        tex, shown = rf"\mathbf{{{tex}}}", f"<b>{shown}</b>"
    if se is None:
        return Text(f"${tex}$", shown)
    return Text(rf"${tex} \pm {se:.{decimals}f}$", f"{shown} ± {se:.{decimals}f}")


@dataclass(frozen=True)
class TableLayout:
    """A table's words and figures, before they are fitted to a page."""

    caption: Text
    alignment: str
    """For each column, `l` for words or `c` for figures."""
    head: list[Text]
    body: list[tuple[list[Text], str]]
    """Each row's cells, and the run ids behind them all. A lone cell heads the rows below it."""
    titles: list[list[tuple[Text, int]]] = field(default_factory=list)
    """Rows above the head: titles, and the columns that each covers."""
    note: Text = field(default_factory=Text)
    """Set below the table."""
    aside: str = ""
    """For the author alone: a comment in LaTeX."""
    label: str | None = None
    gaps: frozenset[int] = frozenset()
    """The rows that begin a group."""

    @property
    def spans(self) -> list[tuple[Text, int]]:
        """The row of titles just above the head, if there is one."""
        return self.titles[-1] if self.titles else []

    def without_empty_columns(self) -> "TableLayout":
        """The table without the columns that hold only blanks or dashes."""
        rows = [cells for cells, _ in self.body if len(cells) == len(self.head)]
        used = [
            column == 0 or any(cells[column].tex not in ("", DASH.tex) for cells in rows)
            for column in range(len(self.head))
        ]
        spans = []
        for row in self.titles:
            flags = iter(used)
            counts = [(title, sum(itertools.islice(flags, width))) for title, width in row]
            spans.append([span for span in counts if span[1]])
        return replace(
            self,
            alignment="".join(itertools.compress(self.alignment, used)),
            head=[*itertools.compress(self.head, used)],
            body=[([*itertools.compress(cells, used)], runs) for cells, runs in self.body],
            titles=[row for row in spans if any(title.tex for title, _ in row)],
        )
