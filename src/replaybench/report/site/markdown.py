"""Write text and tables as Markdown, for report.md, which a Git host displays."""

import re
from collections.abc import Iterator

from replaybench.report.tables.layout import TableLayout
from replaybench.report.tables.text import Text

MARKUP = r"[\\`*_\[\]|$~#]"


def escaped(words: Text) -> str:
    """Return the text's HTML, with whatever Markdown would read as markup escaped."""
    line = " ".join(words.html.split()).replace("&#x27;", "'")
    return re.sub(MARKUP, r"\\\g<0>", line)


def table(layout: TableLayout) -> Iterator[str]:
    """Yield a table's lines. Markdown has one row of headings, so each takes its titles."""
    above = [[title for title, width in row for _ in range(width)] for row in layout.titles]
    columns = zip(*above, layout.head, strict=True)
    head = ["<br>".join(filter(None, map(escaped, column))) for column in columns]
    rules = [{"l": "---", "c": ":-:"}[side] for side in layout.alignment]
    body = ([*map(escaped, cells)] for cells, _ in layout.body)
    yield from (escaped(layout.caption), "")
    yield from (f"| {' | '.join(row)} |" for row in (head, rules, *body))
    yield ""
    if layout.note.html:
        yield f"<sub>{escaped(layout.note)}</sub>\n"
