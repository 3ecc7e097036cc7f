"""Lay out the tables of verdicts, claims, tuning and agreement, from their CSV rows."""

from collections.abc import Sequence
from dataclasses import replace

from replaybench.config import metrics
from replaybench.report.stats.results import Row
from replaybench.report.stats.verdicts import outcome
from replaybench.report.tables.layout import TableLayout
from replaybench.report.tables.paper_tables import foreign_heading
from replaybench.report.tables.text import (
    DASH,
    PLUS_MINUS,
    Text,
    cost_range,
    italic,
    joined,
    marked,
    number,
    older_code_note,
    plus_minus,
    superscript,
    text,
)
from replaybench.report.wording import capital, in_prose, listed

P = Text("$p$", "<i>p</i>")


def verdict_table(title: str, rows: Sequence[Row], suite_note: str) -> TableLayout:
    """Lay out our results beside the published ones, with each verdict."""
    body, known = [], metrics.every()
    for row in rows:
        foreign = metrics.Metric(foreign_heading(row["metric"]), "", decimals=2)
        metric = known.get(row["metric"], foreign)
        if row["ours"] is None:
            ours = DASH
        elif metric.kind == "cost":
            ours = cost_range([row["ours"]])
        else:
            ours = plus_minus(row["ours"], row["ours_se"], metric.decimals)
            ours += _run_count(row["ours_runs"])
        theirs = plus_minus(row["published"], row["published_se"], metric.decimals)
        if metric.kind == "cost":
            theirs = number(f"{row['published']:g}")
        cells = [
            marked(row["method"], row["older_code"]),
            text(metric.heading),
            ours.with_runs(row["run_ids"]),
            theirs + _run_count(row["published_runs"]),
            _interval(row, metric.decimals),
            text(outcome(row)),
        ]
        body.append((cells, row["run_ids"] or ""))
    note = joined(["Mean", PLUS_MINUS]) + (
        " standard error (runs), and the 95% Welch interval of the difference. A cell is "
        "reproduced if two one-sided tests find it within 2 points, and otherwise higher or lower "
        "if the interval excludes 0, as it does by chance for up to one true match in twenty."
    )
    if any(metrics.kind_of(row["metric"]) == "cost" for row in rows):
        note += " A cost is reproduced if it is within 2.5%, or one in its last printed digit."
    head = [*map(text, ("Method", "Metric", "Ours", "Published", "Interval", "Verdict"))]
    caption = joined([f"{title}: ours against {listed(row['table'] for row in rows)}.", suite_note])
    return _grouped(TableLayout(caption, "llcccl", head, body, note=note), rows)


def claim_table(title: str, rows: Sequence[Row], suite_note: str) -> TableLayout:
    """Lay out the paired test of each claim."""
    body = []
    several_metrics = len({row["metric"] for row in rows}) > 1
    for row in rows:
        metric = metrics.find(row["metric"])
        runs = f"{row['run_ids']} | {row['other_run_ids']}"
        p = _optional(row["p_holm"], ".3f")
        if row["p_holm"] is not None and row["p_holm"] < 0.001:
            p = number("<0.001")
        lead = _optional(row["advantage"], f"+.{metric.decimals}f")
        cells = [
            marked(f"{in_prose(row['method'])} beats {in_prose(row['beats'])}", row["older_code"]),
            text(metric.heading if several_metrics else ""),
            text(str(row["seeds"])),
            lead if row["advantage"] is None else lead.with_runs(runs),
            _interval(row, metric.decimals),
            p,
            text(row["verdict"]),
        ]
        body.append((cells, runs))
    note = text(
        "Leads are paired by seed, and their error counts both the seeds and the finite test set. "
    )
    note += text("The ") + P + "-values are Holm-corrected within the study; "
    note += "the 95% intervals are not."
    head = [*map(text, ("Claim", "Metric", "Seeds", "Lead", "Interval")), P, text("Verdict")]
    subject = "" if several_metrics else f" ({metrics.find(rows[0]['metric']).heading})"
    caption = joined([f"{title}: tests of its claims{subject}.", suite_note])
    return _grouped(TableLayout(caption, "llccccl", head, body, note=note), rows)


def _grouped(layout: TableLayout, rows: Sequence[Row]) -> TableLayout:
    """Group a table's rows under a heading for each `cell`, and make footnotes of their `note`."""
    footnotes: dict[str, int] = {}
    sections: dict[str, list[tuple[list[Text], str]]] = {"": []}
    for row, (cells, runs) in zip(rows, layout.body, strict=True):
        remarks = filter(None, row["note"].split("; "))
        if numbers := [footnotes.setdefault(remark, len(footnotes) + 1) for remark in remarks]:
            cells = [*cells[:-1], cells[-1] + superscript(_ranges(numbers))]
        sections.setdefault(row["cell"] or "", []).append((cells, runs))
    body: list[tuple[list[Text], str]] = []
    gaps = set()
    for name, lines in sections.items():
        if name:
            gaps.add(len(body))
            body.append(([italic(capital(name))], ""))
        body += lines
    notes = [superscript(str(n)) + f"{capital(remark)}." for remark, n in footnotes.items()]
    note = joined([layout.note, *notes, older_code_note(row["older_code"] for row in rows)])
    return replace(layout, body=body, note=note, gaps=frozenset(gaps)).without_empty_columns()


def agreement_table(rows: Sequence[Row]) -> TableLayout:
    """Lay out how closely we match each published table as a whole."""
    body = []
    for row in rows:
        cells = [
            *map(text, (row["table"], metrics.find(row["metric"]).heading, str(row["cells"]))),
            _optional(row["mean_difference"], "+.2f"),
            _optional(row["mean_absolute_difference"], ".2f"),
            _optional(row["noise_distance"], ".2f"),
            _optional(row["rank_correlation"], ".2f"),
        ]
        body.append((cells, ""))
    names = "Table", "Metric", "Cells", "Mean difference", "Mean distance", "From noise alone"
    head = [*map(text, names), text("Rank correlation")]
    caption = text("Agreement with each published table, over its judged cells.")
    note = text(
        "The difference is ours less theirs, in points, and the distance its absolute value. An "
        "exact reimplementation would have the distance that seed noise alone gives. The "
        "correlation is Spearman's."
    )
    return TableLayout(caption, "llccccc", head, body, note=note)


def tuning_table(title: str, rows: Sequence[Row], suite_note: str) -> TableLayout:
    """Lay out the settings that each hyperparameter search chose."""
    winners = [row for row in rows if row["winner"]]
    body = []
    for row in winners:
        score = DASH if row["validation_acc"] is None else text(f"{row['validation_acc']:.1f}")
        words = row["method"], row["cell"], str(row["settings_tried"]), row["choice"]
        cells = [*map(text, words), score.with_runs(row["run_ids"]), text(row["at_edge"])]
        body.append((cells, row["run_ids"]))
    notes = ["The search used other seeds than the results."]
    if counts := sorted({row["validation_labels"] for row in rows} - {None}):
        notes.append(f"The split takes {' or '.join(map(str, counts))} further labels.")
    notes += [f"Tried: {grid}." for grid in dict.fromkeys(row["grid"] for row in rows) if grid]
    if any(row["at_edge"] for row in winners):
        notes.append("Beyond a winner at the edge of these, a better value may lie.")
    head = "Method", "Cell", "Settings tried", "Chosen", "Validation acc.", "At the edge"
    title += ": the settings chosen by accuracy on the validation split."
    caption = joined([title, suite_note])
    layout = TableLayout(caption, "llclcl", [*map(text, head)], body, note=joined(notes))
    return layout.without_empty_columns()


def _optional(value: float | None, form: str) -> Text:
    return DASH if value is None else number(format(value, form))


def _run_count(count: int | None) -> str:
    return f" ({count})" if count else ""


def _interval(row: Row, decimals: int) -> Text:
    if row["low"] is None:
        return DASH
    return number(f"[{row['low']:+.{decimals}f}, {row['high']:+.{decimals}f}]")


def _ranges(numbers: list[int]) -> str:
    """Abbreviate 1,2,3,5 as 1-3,5."""
    runs: list[list[int]] = []
    for each in sorted(numbers):
        if runs and runs[-1][-1] == each - 1:
            runs[-1].append(each)
        else:
            runs.append([each])
    return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 2 else ",".join(map(str, r)) for r in runs)
