"""A study's tables of verdicts, claims and tuning."""

from collections.abc import Sequence
from dataclasses import replace

from replaybench.config import metrics
from replaybench.report.stats.results import Row
from replaybench.report.stats.verdicts import word
from replaybench.report.tables.layout import (
    DASH,
    OLDER,
    PLUS_MINUS,
    TableLayout,
    Text,
    figures,
    italic,
    joined,
    marked,
    plus_minus,
    raised,
    text,
)
from replaybench.report.tables.paper_tables import own_words
from replaybench.report.tables.result_tables import cost
from replaybench.report.wording import capital, in_prose, listed

P = Text("$p$", "<i>p</i>")


def verdict_table(title: str, rows: Sequence[Row], note: str) -> TableLayout:
    remarks: dict[str, int] = {}
    body = []
    for row in rows:
        unknown = metrics.Metric(own_words(row["metric"]), "", decimals=2)
        metric = metrics.every().get(row["metric"], unknown)
        name, decimals = metric.heading, metric.decimals
        numbers = [remarks.setdefault(r, len(remarks) + 1) for r in row["note"].split("; ") if r]
        if row["ours"] is None:
            ours = DASH
        elif metric.kind == "cost":
            ours = text(cost(row["ours"]))
        else:
            ours = plus_minus(row["ours"], row["ours_se"], decimals) + _runs(row["ours_runs"])
        theirs = plus_minus(row["published"], row["published_se"], decimals)
        if metric.kind == "cost":
            theirs = figures(f"{row['published']:g}")
        cells = [
            marked(row["method"], row["older_code"]),
            text(name),
            ours.of(row["run_ids"]),
            theirs + _runs(row["published_runs"]),
            _interval(row, decimals),
            _noted(word(row), numbers),
        ]
        body.append((cells, row["run_ids"] or ""))
    tables = listed(row["table"] for row in rows)
    notes: list[Text | str] = [
        "Mean",
        PLUS_MINUS,
        "standard error (runs), and the 95% Welch interval of the difference.",
        "A cell is reproduced if two one-sided tests find it within 2 points, and otherwise higher "
        "or lower if the interval excludes 0, as it does by chance for up to one true match in "
        "twenty.",
    ]
    if any(metrics.kind_of(row["metric"]) == "cost" for row in rows):
        notes.append("A cost is reproduced if it is within 2.5%, or one in its last printed digit.")
    head = map(text, ("Method", "Metric", "Ours", "Published", "Interval", "Verdict"))
    caption = joined([f"{title}: ours against {tables}.", note])
    return _by_cell(TableLayout(caption, "llcccl", [*head], body), rows, notes, remarks)


def _by_cell(
    layout: TableLayout, rows: Sequence[Row], notes: list[Text | str], remarks: dict[str, int]
) -> TableLayout:
    """The table with its rows under a heading for each cell, and its numbered remarks below."""
    sections: dict[str, list[tuple[list[Text], str]]] = {"": []}
    for row, line in zip(rows, layout.body, strict=True):
        sections.setdefault(row["cell"] or "", []).append(line)
    body: list[tuple[list[Text], str]] = []
    gaps = set()
    for cell, lines in sections.items():
        if cell:
            gaps.add(len(body))
            body.append(([italic(text(capital(cell)))], ""))
        body += lines
    notes = notes + [raised(str(n)) + f"{capital(remark)}." for remark, n in remarks.items()]
    if any(row["older_code"] for row in rows):
        notes.append(OLDER + "Includes runs made by older code.")
    return replace(
        layout, body=body, note=joined(notes), gaps=frozenset(gaps)
    ).without_empty_columns()


def agreement_table(rows: Sequence[Row]) -> TableLayout:
    body = []
    for row in rows:
        ranks = row["rank_correlation"]
        cells = [
            *map(text, (row["table"], metrics.find(row["metric"]).heading, str(row["cells"]))),
            figures(f"{row['mean_difference']:+.2f}"),
            figures(f"{row['mean_absolute_difference']:.2f}"),
            DASH if row["noise_distance"] is None else figures(f"{row['noise_distance']:.2f}"),
            DASH if ranks is None else figures(f"{ranks:.2f}"),
        ]
        body.append((cells, ""))
    head = "Table", "Metric", "Cells", "Mean difference", "Mean distance", "From noise alone"
    note = (
        "The difference is ours less theirs, in points, and the distance its absolute value. An "
        "exact reimplementation would have the distance that seed noise alone gives. The "
        "correlation is Spearman's."
    )
    return TableLayout(
        text("Agreement with each published table, over its judged cells."),
        "llccccc",
        [*map(text, (*head, "Rank correlation"))],
        body,
        note=text(note),
    )


def _noted(words: str, numbers: list[int]) -> Text:
    return text(words) + raised(_spans(numbers)) if numbers else text(words)


def claim_table(title: str, rows: Sequence[Row], note: str) -> TableLayout:
    remarks: dict[str, int] = {}
    body = []
    for row in rows:
        numbers = [remarks.setdefault(r, len(remarks) + 1) for r in row["note"].split("; ") if r]
        name, decimals = (metric := metrics.find(row["metric"])).heading, metric.decimals
        runs, advantage, p = f"{row['run_ids']} | {row['other_run_ids']}", DASH, DASH
        if row["p"] is not None:
            advantage = figures(f"{row['advantage']:+.{decimals}f}").of(runs)
            p = figures("<0.001" if row["p_holm"] < 0.001 else f"{row['p_holm']:.3f}")
        cells = [
            marked(f"{in_prose(row['method'])} beats {in_prose(row['beats'])}", row["older_code"]),
            *map(text, (name, str(row["seeds"]))),
            advantage,
            _interval(row, decimals),
            p,
            _noted(row["verdict"], numbers),
        ]
        body.append((cells, runs))
    notes: list[Text | str] = [
        "Leads are paired by seed, and their error counts both the seeds and the finite test set.",
        text("The ")
        + P
        + "-values are Holm-corrected within the study; the 95% intervals are not.",
    ]
    head = [*map(text, ("Claim", "Metric", "Seeds", "Lead", "Interval")), P, text("Verdict")]
    caption = joined([f"{title}: tests of its claims.", note])
    return _by_cell(TableLayout(caption, "llccccl", head, body), rows, notes, remarks)


def tuning_table(title: str, rows: Sequence[Row], note: str) -> TableLayout:
    body = []
    for row in (row for row in rows if row["winner"]):
        score = DASH if row["validation_acc"] is None else text(f"{row['validation_acc']:.1f}")
        words = row["method"], row["cell"], str(row["settings_tried"]), row["choice"]
        body.append(
            ([*map(text, words), score.of(row["run_ids"]), text(row["at_edge"])], row["run_ids"])
        )
    counts = " or ".join(map(str, sorted({row["validation_labels"] for row in rows} - {None})))
    caption = joined([f"{title}: the settings chosen by accuracy on the validation split.", note])
    notes = [
        "The search used other seeds than the results.",
        f"The split takes {counts} further labels." if counts else "",
        *(f"Tried: {grid}." for grid in dict.fromkeys(row["grid"] for row in rows) if grid),
        "Beyond a winner at the edge of these, a better value may lie."
        if any(row["winner"] and row["at_edge"] for row in rows)
        else "",
    ]
    head = "Method", "Cell", "Settings tried", "Chosen", "Validation acc.", "At the edge"
    layout = TableLayout(caption, "llclcl", [*map(text, head)], body, note=joined(notes))
    return layout.without_empty_columns()


def _runs(count: int | None) -> str:
    return f" ({count})" if count else ""


def _interval(row: Row, decimals: int) -> Text:
    if row["low"] is None:
        return DASH
    return figures(f"[{row['low']:+.{decimals}f}, {row['high']:+.{decimals}f}]")


def _spans(numbers: list[int]) -> str:
    """1,2,3,5 as 1-3,5."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 2 else ",".join(map(str, r)) for r in runs)
