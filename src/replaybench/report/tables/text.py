"""Text that can be set in both LaTeX and HTML, with any character escaped for each."""

import html
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

NAMED_ALIKE = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega "
    "pm times div leq geq approx rightarrow leftarrow uparrow downarrow dagger ddagger ell"
).split()
"""Symbols whose LaTeX command is also their HTML entity."""
SYMBOLS = {html.unescape(f"&{name};"): name for name in NAMED_ALIKE}
"""The LaTeX command for each mathematical character."""
SYMBOLS |= {"·": "cdot", "µ": "mu", "≠": "neq", "∞": "infty", "…": "ldots"}
SPECIAL = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"${mark}$" for mark in "<>|"},
    **{mark: f"{{{mark}}}" for mark in "[]*`"},  # options of \\, and the ligature ?`
    "\\": r"$\backslash$",
    "~": r"\~{}",
    "^": r"\^{}",
    "\n": " ",
    **{mark: f"$\\{name}$" for mark, name in SYMBOLS.items()},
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


def allow_maths(formulas: Iterable[str]) -> None:
    """Set the formulas, with their dollar signs, that are passed to LaTeX unescaped."""
    _maths[:] = dict.fromkeys(formulas)


def split_formulas(words: str) -> list[str]:
    """Split a string at the allowed formulas, which are then the pieces of odd index."""
    return re.split(f"({'|'.join(map(re.escape, _maths))})", words) if _maths else [words]


def escape(words: str) -> str:
    """Convert any string to LaTeX."""
    pieces = split_formulas(words)
    pieces[::2] = map(_escape_plain, pieces[::2])
    return "".join(pieces)


def _escape_plain(words: str) -> str:
    """Escape text that has no formulas.

    What pdflatex cannot set, such as Chinese, is given to it as code points, and to XeLaTeX and
    LuaLaTeX as it is.
    """

    def is_known(mark: str) -> bool:
        latin = "À" <= mark <= "ž" and mark not in UNSET_LATIN
        return " " <= mark <= "~" or mark in SPECIAL or latin

    pieces = []
    for known, marks in itertools.groupby(unicodedata.normalize("NFC", words), is_known):
        run = "".join(marks)
        points = "".join(f"U+{ord(mark):04X}" for mark in run)
        if known:
            pieces += [SPECIAL.get(mark, mark) for mark in run]
        elif run.isprintable():
            pieces.append(rf"\ifdefined\Umathcode{{{run}}}\else{{{points}}}\fi{{}}")
        else:
            pieces.append(points)
    return "".join(pieces)


def _formula_as_html(source: str) -> str:
    """Set a formula of symbols, subscripts and superscripts. Any other is shown as written."""
    signs = {name: mark for mark, name in SYMBOLS.items()}
    formula = re.sub(r"\\([A-Za-z]+)", lambda match: signs.get(match[1], match[0]), source[1:-1])
    for mark, tag in ("_", "sub"), (r"\^", "sup"):
        formula = re.sub(mark + r"(\{[^{}]*\}|\w)", rf"<{tag}>\1</{tag}>", formula)
    formula = re.sub(r"\\(mathrm|mathit|text)(?=\{)", "", formula)
    return source if re.search(r"[\\_^]", formula) else re.sub("[{}]", "", formula)


@dataclass(frozen=True)
class Text:
    """A piece of text, as LaTeX and as HTML. Adding a `str` to it escapes that first."""

    tex: str = ""
    html: str = ""
    runs: str = ""
    """The ids of the runs behind it, to which a web page links."""

    def __add__(self, other: "Text | str") -> "Text":
        other = text(other) if isinstance(other, str) else other
        return Text(self.tex + other.tex, self.html + other.html, self.runs or other.runs)

    @property
    def plain(self) -> str:
        """The text with no markup."""
        return html.unescape(re.sub("<[^>]*>", "", self.html))

    @property
    def formulas(self) -> list[str]:
        """The user's formulas that the text holds."""
        return [formula for formula in _maths if formula in self.tex]

    def with_runs(self, runs: str | None) -> "Text":
        """Return the same text, linked to these run ids."""
        return replace(self, runs=runs or "")


DASH = Text("--", "&ndash;")
PLUS_MINUS = Text(r"$\pm$", "±")
COLLAPSED = Text(r"$^\ddagger$", "<sup>‡</sup>")
OLDER = Text(r"$^\dagger$", "<sup>†</sup>")


def text(words: str) -> Text:
    """Make a `Text` of a string, in which no character is taken for markup."""
    pieces = [html.escape(piece) for piece in split_formulas(words)]
    pieces[1::2] = map(_formula_as_html, pieces[1::2])
    return Text(escape(words), "".join(pieces))


def italic(words: str) -> Text:
    """Set a string in italics."""
    upright = text(words)
    return Text(rf"\textit{{{upright.tex}}}", f"<i>{upright.html}</i>")


def marked(words: str, older_code: bool) -> Text:
    """Set a row's name, with a dagger if its runs were made by older code."""
    return text(words) + OLDER if older_code else text(words)


def older_code_note(older_code: Iterable[bool]) -> Text:
    """Return the note that explains the dagger, if any row has one."""
    return OLDER + "Includes runs made by older code." if any(older_code) else Text()


def joined(pieces: Iterable[Text | str], between: Text = Text(" ", " ")) -> Text:
    """Join the pieces that are not empty."""
    filled = [piece for piece in (Text() + piece for piece in pieces) if piece.tex]
    return Text(between.tex.join(p.tex for p in filled), between.html.join(p.html for p in filled))


def number(digits: str) -> Text:
    """Set a formatted number, with a true minus sign."""
    return Text(f"${digits}$", html.escape(digits).replace("-", "&minus;"))


def superscript(digits: str) -> Text:
    """Set the numbers of footnotes."""
    return Text(f"$^{{{digits}}}$", f"<sup>{digits}</sup>")


def plus_minus(mean: float, spread: float | None, decimals: int, bold: bool = False) -> Text:
    """Set a mean with its spread, if it has one."""
    digits = f"{mean:.{decimals}f}"
    tex, shown = digits, number(digits).html
    if bold:
        tex, shown = rf"\mathbf{{{tex}}}", f"<b>{shown}</b>"
    if spread is None:
        return Text(f"${tex}$", shown)
    return Text(rf"${tex} \pm {spread:.{decimals}f}$", f"{shown} ± {spread:.{decimals}f}")


def cost_range(costs: Sequence[float]) -> Text:
    """Set the least and the greatest of some costs, or one if they round alike."""
    ends = (f"{cost:.1f}" if cost >= 1 else f"{cost:.2g}" for cost in (min(costs), max(costs)))
    return joined(dict.fromkeys(ends), DASH)
