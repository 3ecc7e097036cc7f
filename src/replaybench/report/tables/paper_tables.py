"""Each published table in the paper's own layout, with our results from all studies set in it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from replaybench.config import metrics
from replaybench.plan.published import rows_of, stem_of
from replaybench.plan.records import Records
from replaybench.report.stats.published import SECOND_HAND, marks_of, matches
from replaybench.report.stats.results import Row, StudyResults
from replaybench.report.stats.verdicts import WORDS, verdict_of, word
from replaybench.report.tables.layout import (
    DASH,
    OLDER,
    PLUS_MINUS,
    TableLayout,
    Text,
    italic,
    joined,
    marked,
    plus_minus,
    text,
)
from replaybench.report.tables.result_tables import cost
from replaybench.report.wording import capital, span

Printed = dict[str, str]
"""A line of a file in workflow/published/."""
ACROSS = "dataset", "setting", "buffer"
MARKS = {
    "higher": (Text(r"$^\uparrow$", "<sup>↑</sup>"), "Significantly higher."),
    "lower": (Text(r"$^\downarrow$", "<sup>↓</sup>"), "Significantly lower."),
    "not comparable": (Text("$^*$", "<sup>*</sup>"), "Not comparable; the verdicts say why."),
    "no verdict": (Text(r"$^\circ$", "<sup>°</sup>"), "Not judged; the verdicts say why."),
}


@dataclass(frozen=True)
class _Entry:
    """A published figure, and the verdict of our cell that stands for it, if that has a result."""

    printed: Printed
    metric: str | None
    ours: Row | None

    @property
    def is_cost(self) -> bool:
        return metrics.kind_of(self.metric) == "cost"


def paper_tables(records: Records, studies: Sequence[StudyResults]) -> dict[str, TableLayout]:
    """By the stem of its file, each published table for which the suite has a comparable result."""
    found: dict[tuple[str, ...], list[Row]] = {}
    for study in studies:
        for match in matches(records.project, records.plan, study.plan):
            if (verdict := verdict_of(study, match))["ours"] is not None:
                found.setdefault(tuple(match.row.values()), []).append(verdict)
    tables = {}
    references = {stem_of(r): r for study in studies for r in study.plan.study.published}
    for stem, reference in references.items():
        lines, key = rows_of(records.project, reference)
        entries = []
        for line in lines:
            ours = max(found.get(tuple(line.values()), []), key=_standing, default=None)
            entries.append(_Entry(line, key["metrics"].get(line["metric"]), ours))
        if any(entry.ours and word(entry.ours) != "not comparable" for entry in entries):
            hearsay = any(marks_of(line, key) or SECOND_HAND in line["note"] for line in lines)
            tables[stem] = _layout(entries, hearsay, records.plan.suite.note)
    return tables


def _standing(verdict: Row) -> tuple[bool, int]:
    """Of several cells, one that follows the paper's protocol is shown, then that of most seeds."""
    return word(verdict) in WORDS, verdict["ours_runs"] or 0


def _layout(entries: list[_Entry], hearsay: bool, suffix: str) -> TableLayout:
    scores = [entry for entry in entries if not entry.is_cost] or entries
    across = _across(scores)
    by_augment = {"yes", "no"} <= {entry.printed["augment"] for entry in scores}
    places = _places(entries, across)
    head = [text("Method"), *([text("Aug.")] if by_augment else []), Text()]
    names = len(head)

    rows: dict[tuple[str, str], list[_Entry]] = {}
    for entry in scores:
        rows[entry.printed["method"], entry.printed["augment"] if by_augment else ""] = []
    for (method, augment), own in rows.items():
        of_method = [entry for entry in entries if entry.printed["method"] == method]
        own += [e for e in of_method if not augment or e.printed["augment"] in (augment, "either")]

    body: list[tuple[list[Text], str]] = []
    gaps = set()
    for (method, augment), own in rows.items():
        cells = [[entry for entry in own if _is_at(entry, place)] for place in places]
        verdicts = [entry.ours for entry in own if entry.ours]
        label = [marked(method, any(row["older_code"] for row in verdicts))]
        label += [text(augment)] if by_augment else []
        gaps.add(len(body))
        body.append(([*label, italic(text("paper")), *map(_published, cells)], ""))
        if any(entry.ours and entry.printed["augment"] != "either" for entry in own):
            runs = " | ".join(dict.fromkeys(row["run_ids"] or "" for row in verdicts))
            body.append(([*[Text()] * len(label), italic(text("ours")), *map(_ours, cells)], runs))

    table, datasets = entries[0].printed["table"], {e.printed["dataset"] for e in entries}
    on = f" on {datasets.pop()}" if len(datasets) == 1 and datasets != {"not stated"} else ""
    return TableLayout(
        joined([f"{table}{on}, with our results under the published ones.", suffix]),
        "l" * names + "c" * len(places),
        head + [text(place["heading"]) for place in places],
        body,
        [[(Text(), names), *_titles(places, across[: n + 1])] for n in range(len(across))],
        _note(entries, hearsay),
        gaps=frozenset(gaps),
    ).without_empty_columns()


def _across(scores: list[_Entry]) -> list[str]:
    """The columns of the file that make columns of the table: those in which a method's figures
    differ, and that the columns before them do not decide."""
    across: list[str] = []
    for key in ACROSS:
        values: dict[tuple[str, ...], set[str]] = {}
        for line in (entry.printed for entry in scores):
            known = ("method", *across) if key != "dataset" else ()
            values.setdefault(tuple(line[each] for each in known), set()).add(line[key])
        if any(len(each) > 1 for each in values.values()):
            across.append(key)
    return across


def _places(entries: list[_Entry], across: list[str]) -> list[Printed]:
    """Each column's values of `across`, metric and heading. Costs close each dataset's columns."""
    places = []
    for entry in entries:
        line = entry.printed
        place = {key: line[key] if key == "dataset" or not entry.is_cost else "" for key in across}
        if not entry.is_cost and place.get("buffer") in ("", "0"):
            continue  # a method with no buffer stands under every size
        heading = metrics.find(entry.metric).heading if entry.metric else own_words(line["metric"])
        places.append(place | {"metric": line["metric"], "heading": heading})

    known = [metric.heading for metric in metrics.BUILT_IN.values()]

    def order(place: Printed) -> list[int]:
        ranks = [[each[key] for each in places].index(place[key]) for key in across]
        for level, key in enumerate(across):
            if not place[key]:
                ranks[level] = 2**31
            elif key == "buffer" and place[key].isdigit():
                ranks[level] = int(place[key])
        return [*ranks, known.index(place["heading"]) if place["heading"] in known else len(known)]

    return sorted({tuple(place.values()): place for place in places}.values(), key=order)


def own_words(metric: str) -> str:
    """A heading for a paper's metric that we have no name for."""
    return metric.removeprefix("A_T_").removeprefix("memory_").replace("_", " ")


def _is_at(entry: _Entry, place: Printed) -> bool:
    line = entry.printed | ({"buffer": ""} if entry.printed["buffer"] == "0" else {})
    keys = (key for key in (*ACROSS, "metric") if place.get(key) and line[key])
    return all(line[key] == place[key] for key in keys)


def _titles(places: list[Printed], keys: list[str]) -> list[tuple[Text, int]]:
    titles = []
    for (*_, value), own in itertools.groupby(places, lambda place: [place[key] for key in keys]):
        words = f"Buffer {value}" if keys[-1] == "buffer" and value else capital(value)
        titles.append((text(words), len(list(own))))
    return titles


def _published(entries: list[_Entry]) -> Text:
    """As it was printed. Several costs make a range, and several other figures a list."""
    if not entries:
        return DASH
    lines = [entry.printed for entry in entries]
    if entries[0].is_cost:
        means = sorted((line["mean"] for line in lines), key=float)
        return joined(dict.fromkeys([means[0], means[-1]]), DASH)
    printed = (
        plus_minus(
            float(line["mean"]), float(line["spread"]) if line["spread"] else None, _digits(line)
        )
        for line in lines
    )
    return joined(printed, text(", "))


def _digits(line: Printed) -> int:
    return len(line["mean"].partition(".")[2])


def _ours(entries: list[_Entry]) -> Text:
    if not (verdicts := [entry.ours for entry in entries if entry.ours]):
        return DASH
    row = verdicts[0]
    if entries[0].is_cost:
        means = sorted(each["ours"] for each in verdicts)
        shown = joined(dict.fromkeys([cost(means[0]), cost(means[-1])]), DASH)
    else:
        shown = plus_minus(row["ours"], row["ours_se"], max(1, _digits(entries[0].printed)))
    for name in dict.fromkeys(word(each) for each in verdicts if word(each) in MARKS):
        shown += MARKS[name][0]
    return shown.of(row["run_ids"])


def _note(entries: list[_Entry], hearsay: bool) -> Text:
    verdicts = [entry.ours for entry in entries if entry.ours]
    seeds = span([row["ours_runs"] for row in verdicts if row["ours_runs"]] or [1])
    sentences: list[Text | str] = ["Ours are from one seed."]
    if seeds != "1":
        sentences = ["Ours are the mean", PLUS_MINUS, f"standard error over {seeds} seeds."]
    if any(entry.printed["spread"] for entry in entries):
        sentences.append("The paper's spreads are as printed.")
    if hearsay:
        sentences.append("Published figures are quoted from other sources than the paper.")
    used = {word(row) for row in verdicts}
    sentences += [mark + meaning for name, (mark, meaning) in MARKS.items() if name in used]
    if any(row["older_code"] for row in verdicts):
        sentences.append(OLDER + "Includes runs made by older code.")
    return joined(sentences)
