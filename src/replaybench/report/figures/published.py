"""Figures of our results against the published ones, drawn from the rows of verdicts.csv."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from replaybench.config import metrics
from replaybench.plan import displays
from replaybench.report.figures import canvas, styles
from replaybench.report.stats.published import SECOND_HAND
from replaybench.report.stats.results import Row
from replaybench.report.stats.statistics import MARGIN_POINTS
from replaybench.report.stats.verdicts import JUDGED, outcome

OUTCOME_COLOURS = {
    "reproduced": "#1b7837",
    "higher": "#2166ac",
    "lower": "#b2182b",
    "undecided": "#a6761d",
    "not comparable": "0.45",
    "no verdict": "0.7",
}


def agreement(rows: Sequence[Row]) -> Figure | None:
    """Draw every judged accuracy against the published one, with a colour for each paper."""
    papers: dict[str, set[tuple[float, float]]] = {}
    for row in rows:
        if outcome(row) in JUDGED and metrics.kind_of(row["metric"]) == "accuracy":
            paper = row["table"].split()[0]
            if row["note"].startswith(SECOND_HAND):
                paper += f" ({SECOND_HAND})"
            papers.setdefault(paper, set()).add((row["published"], row["ours"]))
    if not papers:
        return None
    figure, (axes,) = canvas.panels(1, height=3.1)
    for index, (paper, points) in enumerate(papers.items()):
        theirs, ours = zip(*sorted(points), strict=True)
        marker = styles.MARKERS[index % len(styles.MARKERS)]
        axes.plot(theirs, ours, marker, color=f"C{index}", label=paper, ms=3.5, mew=0, alpha=0.85)
    axes.plot([0, 100], [0, 100], color="0.4", linewidth=0.6, zorder=1)
    axes.set(xlabel="Published accuracy (%)", ylabel="Our accuracy (%)")
    axes.set(xlim=(0, 100), ylim=(0, 100))
    return figure


def against_published(rows: Sequence[Row]) -> Figure | None:
    """Draw our mean beside the published one, with a line for each cell and a panel per metric."""
    ranked = [name for name, metric in metrics.every().items() if metric.is_ranked]
    rows = [row for row in rows if row["ours"] is not None and row["metric"] in ranked]
    if not rows:
        return None
    shown = [metric for metric in ranked if any(row["metric"] == metric for row in rows)]
    labels = {name: canvas.wrapped(name, 64) for name in map(_name, rows)}
    names = list(labels)
    lines_per_label = 1 + max(label.count("\n") for label in labels.values())
    height = 0.5 + max(2, len(names)) * (0.05 + 0.12 * lines_per_label)
    wide = displays.Figure(kind="verdicts", width="text") if max(map(len, names)) > 24 else None
    figure, panels = canvas.panels(len(shown), wide, 4, height, sharey=True)
    for axes, metric in zip(panels, shown, strict=True):
        of_metric = [row for row in rows if row["metric"] == metric]
        for row in sorted(of_metric, key=lambda row: outcome(row) in JUDGED):  # these go on top
            y, verdict = names.index(_name(row)), outcome(row)
            axes.errorbar(row["published"], y - 0.14, xerr=row["published_se"], **styles.PUBLISHED)
            style: styles.Keywords = styles.PUBLISHED | {"marker": "o", "label": f"ours: {verdict}"}
            style |= dict.fromkeys(("color", "markerfacecolor"), OUTCOME_COLOURS[verdict])
            axes.errorbar(row["ours"], y + 0.14, xerr=row["ours_se"], **style)
        low, high = axes.get_xlim()
        padding = MARGIN_POINTS - (high - low) / 2  # so that a small difference looks small
        if padding > 0:
            axes.set_xlim(low - padding, high + padding)
        axes.set(xlabel=metrics.find(metric).words, ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), labels.values())
    return figure


def _name(row: Row) -> str:
    return ", ".join(filter(None, (row["method"], row["cell"])))
