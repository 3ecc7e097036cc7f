"""A study's tables of results."""

from collections.abc import Iterator, Sequence

from replaybench.plan.quoted import Quoted
from replaybench.plan.studies import Table, Values
from replaybench.report import protocol
from replaybench.report.stats.results import Result, StudyResults, group
from replaybench.report.stats.statistics import SEEDS_FOR_TIES, best_and_tied
from replaybench.report.stats.treatment import unequal_treatment, varying_within
from replaybench.report.tables.layout import (
    DASH,
    OLDER,
    PLUS_MINUS,
    TableLayout,
    Text,
    joined,
    marked,
    plus_minus,
    text,
)
from replaybench.report.wording import capital, describe, heading, in_prose, listed, span, spell
from replaybench.spec import metrics as known
from replaybench.spec import parts


def cost(value: float) -> str:
    return f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def results_table(study: StudyResults, spec: Table, note: str) -> TableLayout | None:
    """Costs close each row, as a range over its columns, unless the columns are datasets."""
    if not (results := study.where(spec.where)):
        return None
    spec = _on_one_basis(spec, results)
    row_keys = study.varying(results, but=["method", *spec.columns])
    ranged = (
        [] if "dataset" in spec.columns else [m for m in spec.metrics if known.kind_of(m) == "cost"]
    )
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
        cells = [marked(own[0].cell.label, any(result.older_code for result in own))]
        cells += [text(spell(key, value)) for key, value in at.items()]
        for place, _ in columns:
            found = next(
                (r for r in own if all(r.cell.value(k) == v for k, v in place.items())), None
            )
            cells += [
                _entry(found, metric, id(found) in bold[metric], spec.spread) for metric in metrics
            ]
        cells += [_range(own, metric) for metric in ranged]
        body.append((cells, " | ".join(result.run_ids for result in own)))

    quoted = [
        each
        for each in study.quoted
        if each.metric in spec.metrics and any(each.stands_beside(r.cell) for r in results)
    ]
    places = [(place, metric) for place, _ in columns for metric in metrics]
    places += [({}, metric) for metric in ranged]
    body += [(cells, "") for cells in _quoted_rows(quoted, row_keys, places, spec.spread)]
    if sources := list(dict.fromkeys(each.source for each in quoted)):
        numbered = (f"{source} ({number})" for number, source in enumerate(sources, 1))
        note = (
            f"Quoted rows are from {listed(numbered if len(sources) > 1 else sources)}. We did not "
            f"run them, and they take no part in tests or in bold. {note}"
        ).strip()

    labels = ["Method", *map(heading, row_keys)]
    names = [known.find(metric).heading for metric in metrics * len(columns) + ranged]
    titles = [(text(capital(describe(place))), len(metrics)) for place, _ in columns]
    spans = [(Text(), len(labels)), *titles, (Text(), len(ranged))]
    return TableLayout(
        _caption(study, spec, results, [*row_keys, *spec.columns], any(bold.values()))
        + (note and f" {note}"),
        "l" * len(labels) + "c" * len(names),
        [*map(text, labels + names)],
        body,
        [span for span in spans if span[1]] if any(title.tex for title, _ in titles) else [],
    )


def _on_one_basis(spec: Table, results: Sequence[Result]) -> Table:
    """A paper's nominal count cannot be ranked against a measured one, so then all are measured."""
    nominal = {
        parts.method_of(r.settings).about.passes is not None and not r.settings.breaks_convention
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


def _bold(columns: Sequence[list[Result]], metric: str) -> set[int]:
    """Runs on a mixed stream are a ceiling, not rivals."""
    marked: set[int] = set()
    for column in columns if known.find(metric).is_ranked else ():
        rivals = [r for r in column if not r.cell.is_ceiling and r.scores(metric)]
        flags = best_and_tied([result.scores(metric) for result in rivals])
        marked |= {id(result) for result, flag in zip(rivals, flags, strict=True) if flag}
    return marked


def _entry(result: Result | None, metric: str, bold: bool, spread: str) -> Text:
    if result and result.diverged:
        return text(f"diverged ({result.diverged} of {result.planned})").of(result.run_ids)
    if result and not result.counted:
        return text("missing" if result.planned else "not run").of(result.run_ids)
    if not result or not (value := result.estimate(metric)):
        return DASH
    if known.kind_of(metric) == "cost" or metric == "encoder_seconds":
        return _range([result], metric)
    width = value.se * value.n**0.5 if value.se and spread == "sd" else value.se
    entry = plus_minus(value.mean, width, known.find(metric).decimals, bold)
    if result.interim:
        entry += f" ({value.n} of {result.planned})"
    return entry.of(result.run_ids)


def _range(results: Sequence[Result], metric: str) -> Text:
    means = sorted(value.mean for result in results if (value := result.estimate(metric)))
    ends = joined(dict.fromkeys(map(cost, means[:1] + means[-1:])), DASH)
    return ends.of(" ".join(result.run_ids for result in results)) if means else DASH


def _caption(
    study: StudyResults, spec: Table, results: Sequence[Result], shown: list[str], bold: bool
) -> Text:
    counts = sorted({result.planned for result in results if result.planned})
    settings = [result.settings for result in results]
    rivals = [result for result in results if not result.cell.is_ceiling]
    narrowed = {key: value for key, value in spec.where.items() if key != "method"}
    where = f" ({describe(narrowed)})" if narrowed else ""
    tuned = {key for result in results for key in result.cell.searched}
    shown = [key for key in shown if key not in tuned]
    sentences: list[Text | str] = [
        f"{study.title}{where}.",
        f"The data is {protocol.data(rivals or results, shown)}.",
        "" if "backbone" in shown else protocol.network(results),
        "" if "buffer" in shown else protocol.buffer(results),
        protocol.search(study, results),
    ]
    if any(s.test_order != "shuffled" or s.test_mode == "carry_over" for s in settings):
        sentences.append("A diagnostic: a sorted or carried-over test stream leaks information.")
    if counts == [1]:
        sentences.append("One seed.")
    elif counts:
        spread = "deviation" if spec.spread == "sd" else "error"
        sentences += ["Mean", PLUS_MINUS, f"standard {spread} over {span(counts)} seeds."]
    if any(result.interim for result in results):
        sentences.append("In brackets: only the first seeds count, since later runs are missing.")
    fewest = min((len(result.counted) for result in results if result.counted), default=0)
    if bold and fewest >= SEEDS_FOR_TIES:
        sentences.append("Bold: the best in a column, and those not significantly worse.")
    elif bold and max(counts) >= SEEDS_FOR_TIES:
        sentences.append(
            f"Bold: the best in a column and, if all its cells have {SEEDS_FOR_TIES} seeds, those "
            "not significantly worse."
        )
    elif bold:
        sentences.append(f"Bold: the best mean; to show ties takes {SEEDS_FOR_TIES} seeds.")
    axes = study.varying(rivals, but=["method"])
    alike = [own for _, own in group(rivals, axes)]
    if len(group(rivals, ["method"])) == 1:
        alike = [rivals]
    if unequal := unequal_treatment(alike, axes):
        sentences.append(f"The rows are treated unequally: {'; '.join(unequal)}.")
    by_method = [own for _, own in group(rivals, ["method"])]
    if alike != [rivals] and (varying := varying_within(by_method, axes)):
        sentences.append(f"A method's cells may also differ in the {listed(varying)}.")
    twins = (
        tuple(in_prose(other.cell.label) for other in each if other.repeats(result))
        for each in alike
        for result in each
    )
    sentences += [
        f"{listed(names)} are the same runs." for names in dict.fromkeys(twins) if names[1:]
    ]
    sentences += _on_costs(spec, results)
    if "anytime_acc" in spec.metrics and any(s.anytime == "sampled" for s in settings):
        sentences.append("AAA is estimated on samples of the test set.")
    variants = {run.source.variant for result in results for run, _ in result.finished} - {None}
    sentences += [f"Data variant: {variant}." for variant in sorted(map(str, variants))]
    if copies := max((run.source.twins for r in results for run, _ in r.finished), default=0):
        sentences.append(f"{copies} test images are also training images.")
    if any(result.older_code for result in results):
        sentences.append(OLDER + "Includes runs made by older code.")
    return joined(sentences)


def _on_costs(spec: Table, results: Sequence[Result]) -> Iterator[str]:
    has_costs = any(known.kind_of(metric) == "cost" for metric in spec.metrics)
    if has_costs and any(run.features for result in results for run, _ in result.finished):
        yield "Costs leave out the frozen encoder."
