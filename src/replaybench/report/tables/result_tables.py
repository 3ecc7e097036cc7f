"""Lay out a study's table of results, with a row for each method."""

from collections.abc import Iterator, Sequence

from replaybench.config import metrics as known
from replaybench.plan.displays import Table
from replaybench.plan.pairing import has_other_host
from replaybench.plan.quoted import Quoted
from replaybench.plan.values import Values
from replaybench.report.stats.record_metrics import fixed_by_protocol
from replaybench.report.stats.results import (
    Result,
    StudyResults,
    comparable_metrics,
    group,
    without_ceilings,
)
from replaybench.report.stats.statistics import best_and_tied
from replaybench.report.tables import captions
from replaybench.report.tables.layout import TableLayout
from replaybench.report.tables.text import (
    COLLAPSED,
    DASH,
    Text,
    cost_range,
    joined,
    marked,
    plus_minus,
    text,
)
from replaybench.report.wording import capital, describe, heading, spell
from replaybench.settings import affecting

NOT_MEASURED = "these runs do not measure it"


def results_table(study: StudyResults, spec: Table, suite_note: str) -> TableLayout | None:
    """Lay out the table that `spec` asks for, or return None if it selects no cell.

    Costs close each row, as a range over its columns, unless the columns are datasets.
    """
    if not (results := study.where(spec.where)):
        return None
    asked = comparable_metrics(results, spec.metrics)
    left_out = {name: why for name in asked if (why := _why_left_out(results, name))}
    shown = [metric for metric in asked if metric not in left_out]
    column_keys = [key for key in spec.columns if study.spreads_over(results, key)]
    row_keys = study.varying(results, but=["method", *column_keys])
    costs = [m for m in shown if known.kind_of(m) == "cost" and "dataset" not in column_keys]
    metrics = [metric for metric in shown if metric not in costs]
    columns = [at for at, _ in group(results, column_keys)] if metrics else []
    if all(type(value) in (int, float) for at in columns for value in at.values()):
        columns.sort(key=lambda at: list(at.values()))
    is_ranked = spec.bold != "none" and not study.smoke
    rivals = _rivals(results, column_keys, row_keys) if is_ranked else []
    bold = {metric: _bold(rivals, metric, spec.bold == "tied") for metric in metrics}
    places = [(at, metric) for at in columns for metric in metrics]

    body = []
    for _, of_method in group(results, ["method"]):
        for at, row in group(of_method, row_keys):
            cells = [marked(row[0].cell.label, any(result.older_code for result in row))]
            cells += [text(spell(key, value)) for key, value in at.items()]
            for column, metric in places:
                found = next((result for result in row if result.at(column_keys) == column), None)
                cells.append(entry(found, metric, found in bold[metric], spec.spread))
            cells += [_cost(row, metric) for metric in costs]
            body.append((cells, " | ".join(result.run_ids for result in row)))

    places += [({}, metric) for metric in costs]
    quoted = [each for each in study.quoted if each.metric in shown]
    quoted = [each for each in quoted if any(each.stands_beside(r.cell) for r in results)]
    labels = [spec.headings.get(key, heading(key)) for key in ("method", *row_keys)]
    names = [spec.headings.get(metric, known.find(metric).heading) for _, metric in places]
    titles = [(text(_column_title(spec, at)), len(metrics)) for at in columns]
    asides = [f"{m} is left out: {why}." for m, why in left_out.items() if why != NOT_MEASURED]
    axes = [*row_keys, *column_keys]
    return TableLayout(
        caption=captions.caption(study, spec, results, shown, suite_note),
        alignment="l" * len(labels) + "c" * len(names),
        head=[*map(text, labels + names)],
        body=body + [(cells, "") for cells in _quoted_rows(quoted, row_keys, places, spec.spread)],
        titles=[[(Text(), len(labels)), *titles, (Text(), len(costs))]],
        note=captions.note(study, spec, results, shown, axes, any(bold.values()), quoted),
        aside=" ".join(asides),
        label=spec.label,
        gaps=frozenset([len(body)]),
    ).without_empty_columns()


def entry(result: Result | None, metric: str, bold: bool, spread: str) -> Text:
    """Set a cell's mean and spread (`se` or `sd`) with its marks, or say why it has none."""
    if result and result.failure:
        count = min(result.diverged or result.failed, result.planned)
        return text(f"{result.failure} ({count} of {result.planned})").with_runs(result.run_ids)
    if result and not result.counted:
        return text("missing" if result.planned else "not run").with_runs(result.run_ids)
    if not result or not (value := result.estimate(metric)):
        return DASH
    if known.kind_of(metric) == "cost" or metric == "encoder_seconds":
        return _cost([result], metric)
    width = _spread(value.se, value.n, spread)
    shown = plus_minus(value.mean, width, known.find(metric).decimals, bold)
    if result.collapsed:
        shown += COLLAPSED
    if result.interim:
        shown += f" ({value.n} of {result.planned})"
    return shown.with_runs(result.run_ids)


def _spread(se: float | None, runs: int, kind: str) -> float | None:
    return se * runs**0.5 if se and kind == "sd" else se


def _cost(results: Sequence[Result], metric: str) -> Text:
    means = [value.mean for result in results if (value := result.estimate(metric))]
    return cost_range(means).with_runs(" ".join(r.run_ids for r in results)) if means else DASH


def _why_left_out(results: Sequence[Result], metric: str) -> str | None:
    """Return why a column of this metric could not tell these cells apart, if it could not."""
    counted = [result for result in results if result.counted]
    if not counted or any(result.by_seed(metric) for result in counted):
        return None
    for result in counted:
        if reason := fixed_by_protocol(result.records[0], metric):
            return reason
    if metric == "forward_transfer":
        return "no task was scored before it was learned. Set 'anytime_scope: all'"
    return NOT_MEASURED if len(counted) == len(results) else None


def _column_title(spec: Table, at: Values) -> str:
    if not spec.headings.keys() & at.keys():
        return capital(describe(at))
    pieces = []
    for key, value in at.items():
        name = spec.headings.get(key)
        pieces.append(describe({key: value}) if name is None else f"{name} = {spell(key, value)}")
    return ", ".join(filter(None, pieces))


def _rivals(results: Sequence[Result], columns: list[str], rows: list[str]) -> list[list[Result]]:
    """Group the cells that compete for bold type: those of a column with the same data and buffer.

    A group whose runs should start from the same weights, and do not, cannot be paired.
    """
    protocol = {"dataset", "buffer", "predict_over", *affecting("stream")}
    keys = [*columns, *(key for key in rows if key in protocol)]
    groups = [cells for _, cells in group(without_ceilings(results), keys)]
    return [cells for cells in groups if not has_other_host(r for c in cells for r in c.counted)]


def _bold(rivals: Sequence[list[Result]], metric: str, with_ties: bool) -> set[Result]:
    """Return the cells that are bold in a metric. One with a collapsed run takes no part."""
    chosen: set[Result] = set()
    for cells in rivals if known.find(metric).is_ranked else ():
        scored = [result for result in cells if result.by_seed(metric)]
        sound = [result for result in scored if not result.collapsed]
        scores = [result.scores(metric) for result in sound]
        if with_ties:
            flags = best_and_tied(scores)
        else:
            flags = [each.mean == max(other.mean for other in scores) for each in scores]
        if sum(flags) < len(scored):  # if all were bold, it would say nothing
            chosen.update(result for result, flag in zip(sound, flags, strict=True) if flag)
    return chosen


def _quoted_rows(
    quoted: list[Quoted], row_keys: list[str], places: list[tuple[Values, str]], spread: str
) -> Iterator[list[Text]]:
    """Yield the rows of other people's numbers. `places` are each column's settings and metric."""
    rows: dict[tuple[str, ...], list[Quoted]] = {}
    for each in quoted:
        at = (spell(key, each.at[key]) if key in each.at else "" for key in row_keys)
        rows.setdefault((each.source, each.label, *at), []).append(each)
    sources = list(dict.fromkeys(each.source for each in quoted))
    for (source, label, *words), numbers in rows.items():
        mark = "quoted" if len(sources) == 1 else f"quoted {sources.index(source) + 1}"
        cells = [text(f"{label} ({mark})"), *map(text, words)]
        for column, metric in places:
            found = [
                plus_minus(q.mean, _spread(q.se, q.runs, spread), known.find(metric).decimals)
                for q in numbers
                if q.metric == metric and all(q.at.get(k, v) == v for k, v in column.items())
            ]
            cells.append(joined(found, text(", ")))
        yield [cell if cell.tex else DASH for cell in cells]
