"""A table's contents, from which its LaTeX, HTML and Markdown forms are all written."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from replaybench.report.tables.text import DASH, Text


@dataclass(frozen=True)
class TableLayout:
    """A table's words and numbers, before they are fitted to a page."""

    caption: Text
    alignment: str
    """For each column, `l` for words or `c` for numbers."""
    head: list[Text]
    body: list[tuple[list[Text], str]]
    """Each row's cells, and the run ids behind them all. A lone cell heads the rows below it."""
    titles: list[list[tuple[Text, int]]] = field(default_factory=list)
    """Rows above the head: each title, and the number of columns that it covers."""
    note: Text = field(default_factory=Text)
    """Set below the table."""
    aside: str = ""
    """A remark for the author alone, which is a comment in LaTeX."""
    label: str | None = None
    gaps: frozenset[int] = frozenset()
    """The indices of the rows that begin a group."""

    @property
    def spans(self) -> list[tuple[Text, int]]:
        """The row of titles just above the head, if there is one."""
        return self.titles[-1] if self.titles else []

    def column(self, index: int) -> list[Text]:
        """Return the cells of one column, leaving out the rows that head a group."""
        return [cells[index] for cells, _ in self.body if len(cells) == len(self.head)]

    def titles_over(self, columns: Sequence[int]) -> list[list[tuple[Text, int]]]:
        """Return `titles` as they stand over only these columns, without any blank row."""
        rows = []
        for row in self.titles:
            owners = [index for index, (_, width) in enumerate(row) for _ in range(width)]
            kept = itertools.groupby(owners[column] for column in columns)
            rows.append([(row[index][0], len(list(same))) for index, same in kept])
        return [row for row in rows if any(title.tex for title, _ in row)]

    def without_empty_columns(self) -> "TableLayout":
        """Return the table without the columns that hold only blanks or dashes."""
        used = [0]
        for index in range(1, len(self.head)):
            if any(cell.tex not in ("", DASH.tex) for cell in self.column(index)):
                used.append(index)
        return replace(
            self,
            alignment="".join(self.alignment[index] for index in used),
            head=[self.head[index] for index in used],
            body=[([row[i] for i in used if i < len(row)], runs) for row, runs in self.body],
            titles=self.titles_over(used),
        )
