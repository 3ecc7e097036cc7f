"""A study's tables of results."""

from collections.abc import Sequence

from replaybench.plan.studies import Table
from replaybench.report import latex
from replaybench.report.latex import escape
from replaybench.report.results import COSTS, TIMES, Result, StudyResults, group
from replaybench.report.statistics import best_and_tied
from replaybench.report.wording import METRICS, describe, heading, spell

OLDER = r"$^\dagger$"


def plus_minus(mean: float, se: float | None, decimals: int, bold: bool = False) -> str:
    text = rf"\mathbf{{{mean:.{decimals}f}}}" if bold else f"{mean:.{decimals}f}"
    return f"${text}$" if se is None else rf"${text} \pm {se:.{decimals}f}$"


def cost(value: float) -> str:
    return f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def results_table(study: StudyResults, spec: Table, label: str, note: str) -> str | None:
    """Costs close each row, as a range over its columns, unless the columns are datasets."""
    if not (results := study.where(spec.where)):
        return None
    row_keys = study.varying(results, but=["method", *spec.columns])
    ranged = [] if "dataset" in spec.columns else [m for m in spec.metrics if m in COSTS]
    metrics = [metric for metric in spec.metrics if metric not in ranged]
    columns = group(results, spec.columns) if metrics else []
    rows = [
        (at, own)
        for _, of_method in group(results, ["method"])
        for at, own in group(of_method, row_keys)
    ]
    bold = {metric: _bold([own for _, own in columns], metric) for metric in metrics}

    body = []
    for at, own in rows:
        cells = [escape(own[0].cell.label) + OLDER * any(result.older_code for result in own)]
        cells += [escape(spell(key, value)) for key, value in at.items()]
        for place, _ in columns:
            found = next(
                (r for r in own if all(r.cell.value(k) == v for k, v in place.items())), None
            )
            cells += [_entry(found, metric, id(found) in bold[metric]) for metric in metrics]
        cells += [_range(own, metric) for metric in ranged]
        body.append(latex.row(cells, "runs: " + " | ".join(result.run_ids for result in own)))

    labels = ["Method", *(escape(heading(key)) for key in row_keys)]
    titles = [escape(_capital(describe(place))) for place, _ in columns]
    names = [METRICS[metric][0] for metric in metrics * len(columns) + ranged]
    head = [latex.row(labels + names)]
    if any(titles):
        width, first = len(metrics), len(labels) + 1
        spans = [rf"\multicolumn{{{width}}}{{c}}{{{title}}}" for title in titles]
        starts = range(first, first + width * len(titles), width)
        rules = " ".join(rf"\cmidrule(lr){{{start}-{start + width - 1}}}" for start in starts)
        head = [latex.row([""] * len(labels) + spans + [""] * len(ranged)), rules, *head]
    caption = _caption(study, spec, results, any(bold.values()), note)
    return latex.table(label, caption, "l" * len(labels) + "c" * len(names), head, body)


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _bold(columns: Sequence[list[Result]], metric: str) -> set[int]:
    """Runs on a mixed stream are a ceiling, not rivals."""
    marked: set[int] = set()
    for column in columns if metric not in (*COSTS, *TIMES, "labels_per_batch") else ():
        rivals = [r for r in column if r.cell.settings.scenario != "mixed" and r.scores(metric)]
        flags = best_and_tied([result.scores(metric) for result in rivals])
        marked |= {id(result) for result, flag in zip(rivals, flags, strict=True) if flag}
    return marked


def _entry(result: Result | None, metric: str, bold: bool) -> str:
    if result and not result.complete:
        return "missing" if result.planned else "not run"
    if not result or not (value := result.estimate(metric)):
        return "--"
    if metric in (*COSTS, "encoder_seconds"):
        return _range([result], metric)
    return plus_minus(value.mean, value.se, METRICS[metric][2], bold)


def _range(results: Sequence[Result], metric: str) -> str:
    means = sorted(value.mean for result in results if (value := result.estimate(metric)))
    return "--".join(dict.fromkeys(map(cost, means[:1] + means[-1:]))) or "--"


def _caption(
    study: StudyResults, spec: Table, results: Sequence[Result], bold: bool, note: str
) -> str:
    counts = sorted({result.planned for result in results if result.planned})
    narrowed = {key: value for key, value in spec.where.items() if key != "method"}
    where = f" ({describe(narrowed)})" if narrowed else ""
    sentences = [escape(f"{study.title}{where}.")]
    if counts == [1]:
        sentences.append("One seed.")
    elif counts:
        seeds = " or ".join(map(str, counts))
        sentences.append(rf"Mean $\pm$ standard error over {seeds} seeds.")
    if bold:
        sentences.append("Bold: the best in a column, and those not significantly worse.")
    if "anytime_acc" in spec.metrics and any(r.cell.settings.anytime == "sampled" for r in results):
        sentences.append("AAA is estimated on samples of the test set.")
    if any(result.cell.settings.split == "validation" for result in results):
        sentences.append("Scored on the validation split.")
    variants = {run.source.variant for result in results for run, _ in result.finished} - {None}
    sentences += [escape(f"Data variant: {variant}.") for variant in sorted(map(str, variants))]
    if any(result.older_code for result in results):
        sentences.append(f"{OLDER}Includes runs made by older code.")
    return " ".join([*sentences, escape(note)]).strip()
