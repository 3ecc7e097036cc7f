"""Judge our results against published numbers. docs/verdicts.md gives the rules."""

from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean

from replaybench.config.metrics import kind_of
from replaybench.report.stats import statistics
from replaybench.report.stats.published import Match, matches, quoted_matches
from replaybench.report.stats.results import Result, Row, StudyResults, group
from replaybench.report.stats.statistics import Estimate
from replaybench.report.wording import describe

VERDICT_COLUMNS = (
    "study table method cell metric ours ours_se ours_runs published published_se published_runs "
    "difference low high verdict note older_code run_ids equivalence"
).split()
JUDGED = "reproduced", "undecided", "higher", "lower"
"""The outcomes of a comparison that could be tested, from the most favourable."""
BOTH_READINGS = "it is judged with that spread and with ours, and the less favourable counts"


def published_matches(study: StudyResults) -> list[Match]:
    """Return the numbers of the published tables that a study names, each with its cell."""
    return list(matches(study.records.project, study.records.plan, study.plan))


def verdicts(study: StudyResults) -> list[Row]:
    """Return a row of verdicts.csv for each published or quoted number of a study.

    A number that the paper repeats, such as under each buffer size, is judged once.
    """
    rows = [verdict_of(study, match) for match in published_matches(study) + quoted_matches(study)]
    return list({tuple(row.values()): row for row in rows}.values())


def outcome(row: Row) -> str:
    """Combine a row's `verdict` and `equivalence` into the one word that the report shows."""
    is_cost = kind_of(row["metric"]) == "cost"
    if row["equivalence"] == "reproduced" or (is_cost and row["verdict"] == "consistent"):
        return "reproduced"
    return "undecided" if row["verdict"] in ("consistent", "inconclusive") else row["verdict"]


def severity(row: Row) -> tuple[int, bool]:
    """Return a sort key by which the least favourable of several judged rows is the largest."""
    return JUDGED.index(outcome(row)), row["verdict"] in ("higher", "lower")


def cell_id(row: Row) -> tuple[str, ...]:
    """Identify a judged row's cell, in any study, by its first run and that of its baseline."""
    return tuple(runs.split()[0] for runs in row["run_ids"].split("|"))


def judged_once(verdicts: Iterable[Row]) -> list[Row]:
    """Return the judged rows. Of studies that share a cell, the one with most seeds counts."""
    kept: dict[tuple[object, ...], Row] = {}
    for row in verdicts:
        if outcome(row) in JUDGED:
            key = row["table"], row["metric"], row["published"], cell_id(row)
            kept[key] = max(kept.get(key, row), row, key=lambda each: int(each["ours_runs"]))
    return list(kept.values())


def verdict_of(study: StudyResults, match: Match) -> Row:
    """Compare one published number with our result, and return its row of verdicts.csv."""
    if study.smoke:
        match = replace(match, doubts=["this is a smoke test"])
    line, theirs = match.row, match.estimate
    row: Row = dict.fromkeys(VERDICT_COLUMNS) | {
        "study": study.plan.name,
        "table": line["table"],
        "method": line["method"],
        "metric": line["metric"] if match.over or not match.metric else match.metric,
        "published": theirs.mean,
        "published_se": theirs.se,
        "published_runs": theirs.n or None,
        "verdict": "no verdict" if match.doubts else "not comparable",  # unless it is tested below
    }
    notes = match.doubts + match.obstacles
    if match.cell is None or match.metric is None:
        stated = [line[key] for key in ("dataset", "setting") if line[key] != "not stated"]
        gain = _relative_gain(study, match)
        return row | {"ours": gain, "cell": ", ".join(stated), "note": "; ".join(notes)}

    result = study.results[match.cell]
    axes = study.conditions
    if result.cell.settings.buffer == 0 or not line["buffer"]:
        axes = [axis for axis in axes if axis != "buffer"]
    row |= {"cell": describe(result.at(axes)), "older_code": result.older_code}
    row["run_ids"] = result.run_ids
    scores = result.by_seed(match.metric)
    lacking: Result | None = result  # the cell to blame if there are no scores
    if match.over:
        baseline = _baseline(study, result, match)
        base = baseline.by_seed(match.metric) if baseline else {}
        lacking = baseline if scores else result
        scores = {seed: scores[seed] - base[seed] for seed in scores if seed in base}
        if baseline:
            row["run_ids"] += f" | {baseline.run_ids}"
    if not scores:
        row["verdict"], reason = _why_missing(lacking)
        return row | {"note": "; ".join([*notes, reason, *match.marks, *match.notes])}

    ours = statistics.estimate(list(scores.values()))
    row |= {"ours": ours.mean, "ours_se": ours.se, "ours_runs": ours.n}
    row["difference"] = ours.mean - theirs.mean
    is_tested = not notes
    notes += match.marks + match.notes
    if result.interim:
        notes.append(f"the first {len(result.runs)} of {result.planned} seeds, the rest missing")
    if result.collapsed:
        notes.append(f"{result.collapsed} of our runs ended at chance level")
    if is_tested and kind_of(match.metric) == "cost":
        row["verdict"] = statistics.cost_verdict(ours.mean, theirs)
    elif is_tested:
        readings = [theirs, replace(theirs, se=None)] if match.odd_spread else [theirs]
        row = max((row | _test(ours, each, match.metric) for each in readings), key=_caution)
        if theirs.se:
            notes += [f"{reason}, so {BOTH_READINGS}" for reason in match.odd_spread]
        else:
            notes.append("our deviation stands for the published one, which is not known")
    return row | {"note": "; ".join(notes)}


def _caution(row: Row) -> tuple[int, float]:
    """Return a sort key that prefers the less favourable outcome, and then the wider interval."""
    width = row["high"] - row["low"] if row["low"] is not None else 0
    return JUDGED.index(outcome(row)), width


def _test(ours: Estimate, theirs: Estimate, metric: str) -> Row:
    """Run Welch's test, and the equivalence test if the metric is in points."""
    difference = statistics.welch(ours, theirs)
    row: Row = {"verdict": statistics.verdict(ours.n, difference)}
    if difference:
        row |= {"low": difference.low, "high": difference.high}
    if kind_of(metric) in ("accuracy", "points"):
        row["equivalence"] = "reproduced" if statistics.equivalent(ours, theirs) else "not shown"
    return row


def _baseline(study: StudyResults, result: Result, match: Match) -> Result | None:
    """Find the cell over which a published gain is taken, under the same conditions as `result`."""
    wanted = result.at(study.conditions) | (match.over or {})
    return next(iter(study.where(wanted)), None)


def _why_missing(result: Result | None) -> tuple[str, str]:
    """Return the verdict of a cell that has no value, and the reason."""
    if result is None:
        return "missing", "the study lacks the method to compare with"
    if not result.planned:
        return "not run", "there is no copy of the data"
    if result.diverged:
        return "diverged", f"{result.diverged} of {result.planned} runs diverged"
    if result.failed:
        return "failed", f"{result.failed} of its runs failed"
    if result.counted:
        return "missing", "these runs do not measure it"
    return "missing", f"{len(result.finished)} of {result.planned} runs have finished"


def _relative_gain(study: StudyResults, match: Match) -> float | None:
    """Return the mean relative gain in final accuracy, in percent, if that is what was printed."""
    if not match.relative_to:
        return None
    gains = []
    for _, results in group(study.results, study.conditions):
        by_label = {result.cell.label: result.estimate("final_acc") for result in results}
        base = by_label.get(match.relative_to)
        for ours in map(by_label.get, match.row["method"].split(" and ")):
            if ours and base and base.mean:
                gains.append(100 * (ours.mean / base.mean - 1))
    return fmean(gains) if gains else None
