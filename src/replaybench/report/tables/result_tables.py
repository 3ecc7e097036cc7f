"""A study's tables of results."""

from collections.abc import Sequence

from replaybench.plan.studies import Table
from replaybench.report.stats.results import COSTS, TIMES, Result, StudyResults, group
from replaybench.report.stats.statistics import SEEDS_FOR_TIES, best_and_tied
from replaybench.report.stats.treatment import unequal_treatment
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
from replaybench.report.wording import METRICS, describe, heading, spell
from replaybench.spec.sizes import CACHED

UNRANKED = (
    *(*COSTS, *TIMES, "labels_per_batch", "budget_used", "images_per_second"),
    *("retention_rate", "retention_precision", "correction_rate", "correction_precision"),
)


def cost(value: float) -> str:
    return f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def results_table(study: StudyResults, spec: Table, note: str) -> TableLayout | None:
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

    labels = ["Method", *map(heading, row_keys)]
    names = [METRICS[metric][0] for metric in metrics * len(columns) + ranged]
    titles = [(text(_capital(describe(place))), len(metrics)) for place, _ in columns]
    spans = [(Text(), len(labels)), *titles, (Text(), len(ranged))]
    return TableLayout(
        _caption(study, spec, results, any(bold.values()), note),
        "l" * len(labels) + "c" * len(names),
        [*map(text, labels + names)],
        body,
        [span for span in spans if span[1]] if any(title.tex for title, _ in titles) else [],
    )


def _capital(words: str) -> str:
    return words[:1].upper() + words[1:]


def _bold(columns: Sequence[list[Result]], metric: str) -> set[int]:
    """Runs on a mixed stream are a ceiling, not rivals."""
    marked: set[int] = set()
    for column in columns if metric not in UNRANKED else ():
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
    if metric in (*COSTS, "encoder_seconds"):
        return _range([result], metric)
    width = value.se * value.n**0.5 if value.se and spread == "sd" else value.se
    entry = plus_minus(value.mean, width, METRICS[metric][2], bold)
    if result.interim:
        entry += f" ({value.n} of {result.planned})"
    return entry.of(result.run_ids)


def _range(results: Sequence[Result], metric: str) -> Text:
    means = sorted(value.mean for result in results if (value := result.estimate(metric)))
    ends = joined(dict.fromkeys(map(cost, means[:1] + means[-1:])), DASH)
    return ends.of(" ".join(result.run_ids for result in results)) if means else DASH


def _caption(
    study: StudyResults, spec: Table, results: Sequence[Result], bold: bool, note: str
) -> Text:
    counts = sorted({result.planned for result in results if result.planned})
    settings = [result.cell.settings for result in results]
    narrowed = {key: value for key, value in spec.where.items() if key != "method"}
    where = f" ({describe(narrowed)})" if narrowed else ""
    sentences: list[Text | str] = [f"{study.title}{where}."]
    if len(backbones := {s.encoder if s.backbone == CACHED else s.backbone for s in settings}) == 1:
        sentences.append(f"Backbone: {backbones.pop()}.")
    if len(buffers := {s.buffer for s in settings} - {0}) == 1:
        sentences.append(f"Buffer: {buffers.pop()} slots.")
    if any(s.test_order != "shuffled" or s.test_mode == "carry_over" for s in settings):
        sentences.append("A diagnostic: a sorted or carried-over test stream leaks information.")
    if counts == [1]:
        sentences.append("One seed.")
    elif counts:
        seeds = " or ".join(map(str, counts))
        spread = "deviation" if spec.spread == "sd" else "error"
        sentences += ["Mean", PLUS_MINUS, f"standard {spread} over {seeds} seeds."]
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
    rivals = [result for result in results if not result.cell.is_ceiling]
    axes = study.varying(rivals, but=["method"])
    alike = [own for _, own in group(rivals, axes)]
    if len(group(rivals, ["method"])) == 1:
        alike = [rivals]
    if unequal := unequal_treatment(alike, axes):
        sentences.append(f"Treated unequally: {'; '.join(unequal)}.")
    if "anytime_acc" in spec.metrics and any(s.anytime == "sampled" for s in settings):
        sentences.append("AAA is estimated on samples of the test set.")
    if any(s.split == "validation" for s in settings):
        sentences.append("Scored on the validation split.")
    variants = {run.source.variant for result in results for run, _ in result.finished} - {None}
    sentences += [f"Data variant: {variant}." for variant in sorted(map(str, variants))]
    if twins := max((run.source.twins for r in results for run, _ in r.finished), default=0):
        sentences.append(f"{twins} test images are also training images.")
    if any(result.older_code for result in results):
        sentences.append(OLDER + "Includes runs made by older code.")
    return joined([*sentences, note])
