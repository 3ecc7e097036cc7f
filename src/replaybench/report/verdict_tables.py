"""A study's tables of verdicts, claims and tuning."""

from collections.abc import Sequence

from replaybench.report import latex
from replaybench.report.latex import escape
from replaybench.report.results import COSTS
from replaybench.report.tables import OLDER, cost, plus_minus
from replaybench.report.verdicts import Row
from replaybench.report.wording import METRICS


def verdict_table(title: str, rows: Sequence[Row], label: str, note: str) -> str:
    remarks: dict[str, int] = {}
    body = []
    for row in rows:
        name, _, decimals = METRICS.get(row["metric"], (_own_words(row["metric"]), "", 2))
        numbers = [remarks.setdefault(r, len(remarks) + 1) for r in row["note"].split("; ") if r]
        if row["ours"] is None:
            ours = "--"
        elif row["metric"] in COSTS:
            ours = cost(row["ours"])
        else:
            ours = plus_minus(row["ours"], row["ours_se"], decimals) + _runs(row["ours_runs"])
        cells = [
            escape(row["method"]) + OLDER * bool(row["older_code"]),
            escape(row["cell"] or ""),
            name,
            ours,
            plus_minus(
                row["published"], row["published_se"], decimals * (row["metric"] not in COSTS)
            )
            + _runs(row["published_runs"]),
            _interval(row, decimals),
            row["verdict"] + (f"$^{{{_spans(numbers)}}}$" if numbers else ""),
        ]
        body.append(latex.row(cells, f"runs: {row['run_ids'] or ''}"))
    tables = ", ".join(dict.fromkeys(row["table"] for row in rows))
    caption = [
        escape(f"{title}: ours against {tables}."),
        r"Mean $\pm$ standard error (runs), and the 95\% Welch interval of the difference.",
        "About one true match in twenty is flagged by chance.",
        *(f"$^{{{number}}}${escape(remark)}." for remark, number in remarks.items()),
        *[f"{OLDER}Includes runs made by older code."] * any(row["older_code"] for row in rows),
        escape(note),
    ]
    head = latex.row(["Method", "Cell", "Metric", "Ours", "Published", "Interval", "Verdict"])
    return latex.table(label, " ".join(caption).strip(), "lllcccl", [head], body)


def claim_table(title: str, rows: Sequence[Row], label: str, note: str) -> str:
    body = []
    for row in rows:
        name, _, decimals = METRICS[row["metric"]]
        tested = row["p"] is not None
        cells = [
            escape(f"{row['method']} beats {row['beats']}"),
            escape(row["cell"]),
            name,
            str(row["seeds"]),
            f"${row['advantage']:+.{decimals}f}$" if tested else "--",
            _interval(row, decimals),
            ("$<0.001$" if row["p_holm"] < 0.001 else f"${row['p_holm']:.3f}$") if tested else "--",
            row["verdict"],
        ]
        body.append(latex.row(cells, f"runs: {row['run_ids']} | {row['other_run_ids']}"))
    caption = (
        f"{escape(title)}: claims, as $t$-tests paired by seed. The $p$-values are Holm-corrected "
        rf"over this table; the 95\% intervals are not. {escape(note)}"
    )
    head = ["Claim", "Cell", "Metric", "Seeds", "Advantage", "Interval", "$p$", "Verdict"]
    return latex.table(label, caption.strip(), "lllccccl", [latex.row(head)], body)


def tuning_table(title: str, rows: Sequence[Row], label: str, note: str) -> str:
    body = []
    for row in (row for row in rows if row["winner"]):
        score = "--" if row["validation_acc"] is None else f"{row['validation_acc']:.1f}"
        texts = row["method"], row["cell"], str(row["settings_tried"]), row["choice"]
        body.append(latex.row([*map(escape, texts), score], f"runs: {row['run_ids']}"))
    caption = (
        f"{escape(title)}: the settings chosen by final accuracy on the validation split, on seeds "
        f"that the results do not use. {escape(note)}"
    )
    head = latex.row(["Method", "Cell", "Settings tried", "Chosen", "Validation acc."])
    return latex.table(label, caption.strip(), "llclc", [head], body)


def _runs(count: int | None) -> str:
    return f" ({count})" if count else ""


def _interval(row: Row, decimals: int) -> str:
    if row["low"] is None:
        return "--"
    return f"$[{row['low']:+.{decimals}f}, {row['high']:+.{decimals}f}]$"


def _spans(numbers: list[int]) -> str:
    """1,2,3,5 as 1-3,5."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 2 else ",".join(map(str, r)) for r in runs)


def _own_words(metric: str) -> str:
    """A paper's name for a metric that we have no name for."""
    return escape(metric.removeprefix("A_T_").removeprefix("memory_").replace("_", " "))
