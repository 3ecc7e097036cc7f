"""Lay out each published table as its paper has it, with our results from all studies in it."""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from replaybench.config import metrics
from replaybench.plan.published import rows_of, stem_of
from replaybench.report.stats.published import SECOND_HAND, Line, decimals_of, marks_of
from replaybench.report.stats.results import Row, StudyResults
from replaybench.report.stats.verdicts import JUDGED, outcome, published_matches, verdict_of
from replaybench.report.tables.layout import TableLayout
from replaybench.report.tables.text import (
    DASH,
    PLUS_MINUS,
    Text,
    cost_range,
    italic,
    joined,
    marked,
    older_code_note,
    plus_minus,
    text,
)
from replaybench.report.wording import capital, span

Column = dict[str, str]
"""A column of a table: its values of `ACROSS`, its `metric` and its `heading`."""
ACROSS = "dataset", "setting", "buffer"
"""The fields of a published number that may go across a table, from the outermost."""
MARKS = {
    "higher": (Text(r"$^\uparrow$", "<sup>↑</sup>"), "Significantly higher."),
    "lower": (Text(r"$^\downarrow$", "<sup>↓</sup>"), "Significantly lower."),
    "not comparable": (Text("$^*$", "<sup>*</sup>"), "Not comparable; the verdicts say why."),
    "no verdict": (Text(r"$^\circ$", "<sup>°</sup>"), "Not judged; the verdicts say why."),
}


@dataclass(frozen=True)
class _Entry:
    """A published number, and the verdict of our cell for it, if that has a result."""

    printed: Line
    metric: str | None
    ours: Row | None

    @property
    def is_cost(self) -> bool:
        return metrics.kind_of(self.metric) == "cost"

    @property
    def heading(self) -> str:
        if self.metric:
            return metrics.find(self.metric).heading
        return foreign_heading(self.printed["metric"])

    def is_in_row(self, method: str, augment: str) -> bool:
        """Return whether it belongs in a row. `augment` is blank if the rows do not give it."""
        agrees = not augment or self.printed["augment"] in (augment, "either")
        return agrees and self.printed["method"] == method


def paper_tables(studies: Sequence[StudyResults]) -> dict[str, TableLayout]:
    """Return each published table for which the suite has a comparable result, by file stem."""
    records = studies[0].records
    found: dict[tuple[str, ...], list[Row]] = {}
    for study in studies:
        for match in published_matches(study):
            verdict = verdict_of(study, match)
            if verdict["ours"] is not None:
                found.setdefault(tuple(match.row.values()), []).append(verdict)
    tables = {}
    references = {stem_of(r): r for study in studies for r in study.plan.study.published}
    for stem, reference in references.items():
        lines, key = rows_of(records.project, reference)
        entries = []
        for line in lines:
            ours = max(found.get(tuple(line.values()), []), key=_preference, default=None)
            entries.append(_Entry(line, key["metrics"].get(line["metric"]), ours))
        if any(entry.ours and outcome(entry.ours) != "not comparable" for entry in entries):
            second_hand = any(marks_of(line, key) or SECOND_HAND in line["note"] for line in lines)
            tables[stem] = _layout(entries, second_hand, records.plan.suite.note)
    return tables


def _preference(verdict: Row) -> tuple[bool, int]:
    """Return a sort key for our cells: first that it follows the protocol, then its seeds."""
    return outcome(verdict) in JUDGED, verdict["ours_runs"] or 0


def _layout(entries: list[_Entry], second_hand: bool, suffix: str) -> TableLayout:
    """Lay out one table, with a row of the paper's numbers and a row of ours for each method."""
    scores = [entry for entry in entries if not entry.is_cost] or entries
    across = _fields_across(scores)
    by_augment = {"yes", "no"} <= {entry.printed["augment"] for entry in scores}
    columns = _columns(entries, across)
    head = [text("Method"), *([text("Aug.")] if by_augment else []), Text()]
    names = len(head)

    rows = [(e.printed["method"], e.printed["augment"] if by_augment else "") for e in scores]
    body: list[tuple[list[Text], str]] = []
    gaps = set()
    for method, augment in dict.fromkeys(rows):
        members = [entry for entry in entries if entry.is_in_row(method, augment)]
        cells = [[entry for entry in members if _is_at(entry, column)] for column in columns]
        verdicts = [entry.ours for entry in members if entry.ours]
        label = [marked(method, any(row["older_code"] for row in verdicts))]
        if by_augment:
            label.append(text(augment))
        gaps.add(len(body))
        body.append(([*label, italic("paper"), *map(_published, cells)], ""))
        if any(entry.ours and entry.printed["augment"] != "either" for entry in members):
            runs = " | ".join(dict.fromkeys(row["run_ids"] or "" for row in verdicts))
            blanks = [Text()] * len(label)
            body.append(([*blanks, italic("ours"), *map(_ours, cells)], runs))

    table, datasets = entries[0].printed["table"], {e.printed["dataset"] for e in entries}
    on = f" on {datasets.pop()}" if len(datasets) == 1 and datasets != {"not stated"} else ""
    return TableLayout(
        joined([f"{table}{on}, with our results under the published ones.", suffix]),
        "l" * names + "c" * len(columns),
        head + [text(column["heading"]) for column in columns],
        body,
        [[(Text(), names), *_titles(columns, across[: n + 1])] for n in range(len(across))],
        _note(entries, second_hand),
        gaps=frozenset(gaps),
    ).without_empty_columns()


def _fields_across(scores: list[_Entry]) -> list[str]:
    """Return the fields that make columns of the table.

    Those are the ones in which a method's numbers differ, and that earlier fields do not decide.
    """
    across: list[str] = []
    for key in ACROSS:
        values: dict[tuple[str, ...], set[str]] = {}
        for line in (entry.printed for entry in scores):
            known = ("method", *across) if key != "dataset" else ()
            values.setdefault(tuple(line[each] for each in known), set()).add(line[key])
        if any(len(each) > 1 for each in values.values()):
            across.append(key)
    return across


def _columns(entries: list[_Entry], across: list[str]) -> list[Column]:
    """Return the table's columns in order. Costs close each dataset's columns."""
    columns = []
    for entry in entries:
        line = entry.printed
        column = {key: line[key] if key == "dataset" or not entry.is_cost else "" for key in across}
        if not entry.is_cost and column.get("buffer") in ("", "0"):
            continue  # a method with no buffer stands under every size
        columns.append(column | {"metric": line["metric"], "heading": entry.heading})

    known = [metric.heading for metric in metrics.BUILT_IN.values()]

    def order(column: Column) -> list[int]:
        ranks = [[each[key] for each in columns].index(column[key]) for key in across]
        for level, key in enumerate(across):
            if not column[key]:
                ranks[level] = sys.maxsize  # a cost, which comes last
            elif key == "buffer" and column[key].isdigit():
                ranks[level] = int(column[key])
        heading = column["heading"]
        return [*ranks, known.index(heading) if heading in known else len(known)]

    return sorted({tuple(column.values()): column for column in columns}.values(), key=order)


def foreign_heading(metric: str) -> str:
    """Return a heading for a paper's metric that we have no name for."""
    return metric.removeprefix("A_T_").removeprefix("memory_").replace("_", " ")


def _is_at(entry: _Entry, column: Column) -> bool:
    """Return whether a number belongs in a column. A blank field belongs under every value."""
    line = entry.printed | ({"buffer": ""} if entry.printed["buffer"] == "0" else {})
    keys = (key for key in (*ACROSS, "metric") if column.get(key) and line[key])
    return all(line[key] == column[key] for key in keys)


def _titles(columns: list[Column], keys: list[str]) -> list[tuple[Text, int]]:
    """Return the row of titles for the last of `keys`, with the columns that each covers."""
    titles = []
    places = ([column[key] for key in keys] for column in columns)
    for (*_, value), members in itertools.groupby(places):
        words = f"Buffer {value}" if keys[-1] == "buffer" and value else capital(value)
        titles.append((text(words), len(list(members))))
    return titles


def _published(entries: list[_Entry]) -> Text:
    """Set numbers as they were printed. Several costs make a range, and several others a list."""
    if not entries:
        return DASH
    lines = [entry.printed for entry in entries]
    if entries[0].is_cost:
        means = sorted((line["mean"] for line in lines), key=float)
        return joined(dict.fromkeys([means[0], means[-1]]), DASH)
    printed = []
    for line in lines:
        spread = float(line["spread"]) if line["spread"] else None
        printed.append(plus_minus(float(line["mean"]), spread, decimals_of(line)))
    return joined(printed, text(", "))


def _ours(entries: list[_Entry]) -> Text:
    """Set our result for these published numbers, with the mark of its verdict."""
    if not (verdicts := [entry.ours for entry in entries if entry.ours]):
        return DASH
    row = verdicts[0]
    if entries[0].is_cost:
        shown = cost_range([each["ours"] for each in verdicts])
    else:
        shown = plus_minus(row["ours"], row["ours_se"], max(1, decimals_of(entries[0].printed)))
    for name in dict.fromkeys(outcome(each) for each in verdicts if outcome(each) in MARKS):
        shown += MARKS[name][0]
    return shown.with_runs(row["run_ids"])


def _note(entries: list[_Entry], second_hand: bool) -> Text:
    verdicts = [entry.ours for entry in entries if entry.ours]
    seeds = span([row["ours_runs"] for row in verdicts if row["ours_runs"]] or [1])
    sentences: list[Text | str] = ["Ours are from one seed."]
    if seeds != "1":
        sentences = ["Ours are the mean", PLUS_MINUS, f"standard error over {seeds} seeds."]
    if any(entry.printed["spread"] for entry in entries):
        sentences.append("The paper's spreads are as printed.")
    if second_hand:
        sentences.append("Published figures are quoted from other sources than the paper.")
    used = {outcome(row) for row in verdicts}
    sentences += [mark + meaning for name, (mark, meaning) in MARKS.items() if name in used]
    return joined([*sentences, older_code_note(row["older_code"] for row in verdicts)])
