"""A study's tables of results."""

from collections.abc import Iterator, Sequence

from replaybench.config import metrics as known
from replaybench.plan.displays import Table
from replaybench.plan.quoted import Quoted
from replaybench.plan.values import Values
from replaybench.plugins import registry
from replaybench.report.stats.results import Result, StudyResults, fixed_by_protocol, group
from replaybench.report.stats.statistics import best_and_tied
from replaybench.report.tables import captions
from replaybench.report.tables.layout import (
    COLLAPSED,
    DASH,
    TableLayout,
    Text,
    joined,
    marked,
    plus_minus,
    text,
)
from replaybench.report.wording import capital, describe, heading, spell
from replaybench.settings import affecting

ABSENT = "these runs do not measure it"


def cost(value: float) -> str:
    return f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def results_table(study: StudyResults, spec: Table, note: str) -> TableLayout | None:
    """Costs close each row, as a range over its columns, unless the columns are datasets."""
    if not (results := study.where(spec.where)):
        return None
    spec = _on_one_basis(spec, results)
    left_out = {name: why for name in spec.metrics if (why := _uninformative(results, name))}
    shown = [metric for metric in spec.metrics if metric not in left_out]
    column_keys = [key for key in spec.columns if study.spreads_over(results, key)]
    row_keys = study.varying(results, but=["method", *column_keys])
    ranged = [m for m in shown if known.kind_of(m) == "cost" and "dataset" not in column_keys]
    metrics = [metric for metric in shown if metric not in ranged]
    columns = group(results, column_keys) if metrics else []
    if all(type(value) in (int, float) for place, _ in columns for value in place.values()):
        columns.sort(key=lambda column: list(column[0].values()))
    rivals = [] if study.smoke else _rivals(results, column_keys, row_keys)
    bold = {metric: _bold(rivals, metric) for metric in metrics}

    body = []
    for _, of_method in group(results, ["method"]):
        for at, own in group(of_method, row_keys):
            cells = [marked(own[0].cell.label, any(result.older_code for result in own))]
            cells += [text(spell(key, value)) for key, value in at.items()]
            for _, column in columns:
                found = next((r for r in own if any(r is other for other in column)), None)
                cells += [entry(found, m, id(found) in bold[m], spec.spread) for m in metrics]
            cells += [_range(own, metric) for metric in ranged]
            body.append((cells, " | ".join(result.run_ids for result in own)))

    quoted = [
        each
        for each in study.quoted
        if each.metric in shown and any(each.stands_beside(r.cell) for r in results)
    ]
    places = [(place, metric) for place, _ in columns for metric in metrics]
    places += [({}, metric) for metric in ranged]
    gaps = frozenset([len(body)])
    body += [(cells, "") for cells in _quoted_rows(quoted, row_keys, places, spec.spread)]

    labels = [spec.headings.get(key, heading(key)) for key in ("method", *row_keys)]
    names = [spec.headings.get(metric, known.find(metric).heading) for _, metric in places]
    titles = [(text(_column_title(spec, place)), len(metrics)) for place, _ in columns]
    return TableLayout(
        captions.caption(study, spec, results, shown, note),
        "l" * len(labels) + "c" * len(names),
        [*map(text, labels + names)],
        body,
        [[(Text(), len(labels)), *titles, (Text(), len(ranged))]],
        captions.note(study, results, shown, [*row_keys, *column_keys], any(bold.values()), quoted),
        " ".join(f"{name} is left out: {why}." for name, why in left_out.items() if why != ABSENT),
        spec.label,
        gaps,
    ).without_empty_columns()


def _uninformative(results: Sequence[Result], metric: str) -> str | None:
    """Why a column of this metric could not tell these cells apart, if it could not."""
    counted = [result for result in results if result.counted]
    values = [value for result in counted for value in result.by_seed(metric).values()]
    if not counted or values:
        return None
    reasons = (fixed_by_protocol(result.records[0], metric) for result in counted)
    if reason := next(filter(None, reasons), None):
        return reason
    if metric == "forward_transfer":
        return "no task was scored before it was learned. Set 'anytime_scope: all'"
    return ABSENT if len(counted) == len(results) else None


def _column_title(spec: Table, place: Values) -> str:
    pieces = (
        f"{spec.headings[key]} = {spell(key, value)}"
        if key in spec.headings
        else describe({key: value})
        for key, value in place.items()
    )
    if spec.headings.keys() & place.keys():
        return ", ".join(filter(None, pieces))
    return capital(describe(place))


def _rivals(results: Sequence[Result], columns: list[str], rows: list[str]) -> list[list[Result]]:
    """The sets within which the best is bold: a column's cells that have the same data and buffer.

    Runs on a mixed stream are an upper bound, and no rivals.
    """
    protocol = {"dataset", "buffer", "predict_over", *affecting("stream")}
    keys = [*columns, *(key for key in rows if key in protocol)]
    return [own for _, own in group([r for r in results if not r.cell.is_ceiling], keys)]


def _on_one_basis(spec: Table, results: Sequence[Result]) -> Table:
    """A paper's nominal count cannot be ranked against a measured one, so then all are measured."""
    nominal = {
        registry.method_of(r.settings).about.passes is not None and not r.settings.breaks_convention
        for r in results
    }
    if len(nominal) == 1:
        return spec
    metrics = ("tflops_measured" if metric == "tflops" else metric for metric in spec.metrics)
    return spec.model_copy(update={"metrics": list(dict.fromkeys(metrics))})


def _quoted_rows(
    quoted: list[Quoted],
    row_keys: list[str],
    places: list[tuple[Values, str]],
    spread: str,
) -> Iterator[list[Text]]:
    """`places` are the settings and the metric of each column."""
    rows: dict[tuple[str, ...], list[Quoted]] = {}
    for each in quoted:
        at = (spell(key, each.at[key]) if key in each.at else "" for key in row_keys)
        rows.setdefault((each.source, each.label, *at), []).append(each)
    sources = list(dict.fromkeys(each.source for each in quoted))
    for (source, label, *words), own in rows.items():
        mark = "quoted" if len(sources) == 1 else f"quoted {sources.index(source) + 1}"
        cells = [text(f"{label} ({mark})"), *map(text, words)]
        for place, metric in places:
            found = [
                each
                for each in own
                if each.metric == metric and all(each.at.get(k, v) == v for k, v in place.items())
            ]
            cells.append(joined((_quoted_entry(each, spread) for each in found), text(", ")))
        yield [cell if cell.tex else DASH for cell in cells]


def _quoted_entry(figure: Quoted, spread: str) -> Text:
    width = figure.se * figure.runs**0.5 if figure.se and spread == "sd" else figure.se
    return plus_minus(figure.mean, width, known.find(figure.metric).decimals)


def _bold(rivals: Sequence[list[Result]], metric: str) -> set[int]:
    """The ids of the cells that are bold. One with a collapsed run takes no part."""
    chosen: set[int] = set()
    for cells in rivals if known.find(metric).is_ranked else ():
        scored = [result for result in cells if result.by_seed(metric)]
        sound = [result for result in scored if not result.collapsed]
        flags = best_and_tied([result.scores(metric) for result in sound])
        if sum(flags) < len(scored):  # if all were bold, it would say nothing
            chosen |= {id(result) for result, flag in zip(sound, flags, strict=True) if flag}
    return chosen


def entry(result: Result | None, metric: str, bold: bool, spread: str) -> Text:
    """A cell's mean and spread in a metric, with its marks; or why it has none."""
    if result and result.mishap:
        count = min(result.diverged or result.failed, result.planned)
        return text(f"{result.mishap} ({count} of {result.planned})").of(result.run_ids)
    if result and not result.counted:
        return text("missing" if result.planned else "not run").of(result.run_ids)
    if not result or not (value := result.estimate(metric)):
        return DASH
    if known.kind_of(metric) == "cost" or metric == "encoder_seconds":
        return _range([result], metric)
    width = value.se * value.n**0.5 if value.se and spread == "sd" else value.se
    shown = plus_minus(value.mean, width, known.find(metric).decimals, bold)
    if result.collapsed:
        shown += COLLAPSED
    if result.interim:
        shown += f" ({value.n} of {result.planned})"
    return shown.of(result.run_ids)


def _range(results: Sequence[Result], metric: str) -> Text:
    means = sorted(value.mean for result in results if (value := result.estimate(metric)))
    ends = joined(dict.fromkeys(map(cost, means[:1] + means[-1:])), DASH)
    return ends.of(" ".join(result.run_ids for result in results)) if means else DASH
