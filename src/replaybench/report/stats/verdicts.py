"""Ours against each published figure."""

from dataclasses import replace
from statistics import fmean

from replaybench.config.metrics import kind_of
from replaybench.plan.records import Records
from replaybench.plan.studies import Values
from replaybench.report.stats import statistics
from replaybench.report.stats.published import Match, matches, quoted_matches
from replaybench.report.stats.results import Result, Row, StudyResults, group
from replaybench.report.stats.statistics import Estimate
from replaybench.report.wording import describe

VERDICT_COLUMNS = (
    "study table method cell metric ours ours_se ours_runs published published_se published_runs "
    "difference low high verdict note older_code run_ids equivalence"
).split()
WORDS = "reproduced", "undecided", "higher", "lower"
"""From the most favourable."""
BOTH_READINGS = "it is judged with that spread and with ours, and the less favourable counts"


def verdicts(records: Records, study: StudyResults) -> list[Row]:
    """A figure that the paper repeats, such as iid's under each buffer size, is judged once."""
    found = *matches(records.project, records.plan, study.plan), *quoted_matches(study)
    rows = (verdict_of(study, match) for match in found)
    return list({tuple(row.values()): row for row in rows}.values())


def word(row: Row) -> str:
    """A row's `verdict` and `equivalence`, as the one word that the report shows."""
    is_cost = kind_of(row["metric"]) == "cost"
    if row["equivalence"] == "reproduced" or (is_cost and row["verdict"] == "consistent"):
        return "reproduced"
    return "undecided" if row["verdict"] in ("consistent", "inconclusive") else row["verdict"]


def disfavour(row: Row) -> tuple[int, bool]:
    return WORDS.index(word(row)), row["verdict"] in ("higher", "lower")


def verdict_of(study: StudyResults, match: Match) -> Row:
    if study.smoke:
        match = replace(match, doubts=["this is a smoke test"])
    row, notes, theirs = match.row, match.marks + match.notes, match.figure
    entry: Row = dict.fromkeys(VERDICT_COLUMNS) | {
        "study": study.plan.name,
        "table": row["table"],
        "method": row["method"],
        "metric": match.metric or row["metric"],
        "published": theirs.mean,
        "published_se": theirs.se,
        "published_runs": theirs.n or None,
    }
    if match.cell is None or match.metric is None:
        gain = None
        if match.relative_to:
            gain = _relative_gain(study, row["method"].split(" and "), match.relative_to)
        return entry | {
            "ours": gain,
            "cell": ", ".join(
                row[key] for key in ("dataset", "setting") if row[key] != "not stated"
            ),
            "verdict": "no verdict" if match.doubts else "not comparable",
            "note": "; ".join(match.doubts + match.obstacles),
        }

    result = study.results[match.cell]
    ours = result.estimate(match.metric)
    axes = study.varying(study.results, but=["method"])
    if result.cell.settings.buffer == 0 or not row["buffer"]:
        axes = [axis for axis in axes if axis != "buffer"]
    entry["cell"] = describe({key: result.cell.value(key) for key in axes})
    entry |= {"older_code": result.older_code, "run_ids": result.run_ids}
    lacking: Result | None = result
    if match.over:
        entry["metric"] = row["metric"]
        other = _neighbour(study, result, match.over)
        mine, base = result.by_seed(match.metric), other.by_seed(match.metric) if other else {}
        gaps = [mine[seed] - base[seed] for seed in mine if seed in base]
        ours, lacking = statistics.estimate(gaps) if gaps else None, other if mine else result
        if other:
            entry["run_ids"] += f" | {other.run_ids}"
    if ours is None:
        verdict = "not run" if lacking and not lacking.planned else "missing"
        if lacking and lacking.mishap:
            verdict = lacking.mishap
        notes.insert(0, _why_missing(lacking))
    else:
        if result.interim:
            notes.append(f"the first {result.leading} of {result.planned} seeds, the rest missing")
        if result.collapsed:
            notes.append(f"{result.collapsed} of our runs ended at chance level")
        entry |= {"ours": ours.mean, "ours_se": ours.se, "ours_runs": ours.n}
        entry["difference"] = ours.mean - theirs.mean
        if match.doubts:
            verdict = "no verdict"
        elif match.obstacles:
            verdict = "not comparable"
        elif kind_of(match.metric) == "cost":
            verdict = statistics.cost_verdict(ours.mean, theirs)
        else:
            readings = [theirs, replace(theirs, se=None)] if match.odd_spread else [theirs]
            in_points = kind_of(match.metric) in ("accuracy", "points")
            entry = max((entry | _tested(ours, each, in_points) for each in readings), key=_caution)
            verdict = entry["verdict"]
            if not theirs.se:
                notes.append("our deviation stands for the published one, which is not known")
            else:
                notes += [f"{reason}, so {BOTH_READINGS}" for reason in match.odd_spread]
    return entry | {"verdict": verdict, "note": "; ".join(match.doubts + match.obstacles + notes)}


def _caution(row: Row) -> tuple[int, float]:
    """Of two readings the less favourable counts, and then the one with the wider interval."""
    return WORDS.index(word(row)), row["high"] - row["low"] if row["low"] is not None else 0


def _tested(ours: Estimate, theirs: Estimate, in_points: bool) -> Row:
    difference = statistics.welch(ours, theirs)
    row: Row = {"verdict": statistics.verdict(ours.n, difference)}
    if difference:
        row |= {"low": difference.low, "high": difference.high}
    if in_points:
        row["equivalence"] = "reproduced" if statistics.equivalent(ours, theirs) else "not shown"
    return row


def _neighbour(study: StudyResults, result: Result, wanted: Values) -> Result | None:
    """The first cell with these settings that differs from `result` on no axis but the method."""
    at = {
        key: result.cell.value(key) for key in study.varying(study.results, but=["method", *wanted])
    }
    return next(iter(study.where(at | wanted)), None)


def _why_missing(result: Result | None) -> str:
    if result is None:
        return "the study lacks the method to compare with"
    if not result.planned:
        return "there is no copy of the data"
    if result.diverged:
        return f"{result.diverged} of {result.planned} runs diverged"
    if result.failed:
        return f"{result.failed} of its runs failed"
    if result.counted:
        return "these runs do not measure it"
    return f"{len(result.finished)} of {result.planned} runs have finished"


def _relative_gain(study: StudyResults, labels: list[str], baseline: str) -> float | None:
    """The mean relative gain in final accuracy, in percent, over all cells that have both."""
    gains = []
    for _, results in group(study.results, study.varying(study.results, but=["method"])):
        found = {result.cell.label: result.estimate("final_acc") for result in results}
        for label in labels:
            if (ours := found.get(label)) and (base := found.get(baseline)) and base.mean:
                gains.append(100 * (ours.mean / base.mean - 1))
    return fmean(gains) if gains else None
