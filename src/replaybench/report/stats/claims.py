"""Test a study's claims that one method beats another, paired by seed. See docs/verdicts.md."""

from collections.abc import Iterator

from replaybench.config.setting_sources import as_yaml
from replaybench.plan.pairing import OTHER_HOST, has_other_host
from replaybench.plan.studies import FEWEST_SEEDS, Claim
from replaybench.report.stats import statistics
from replaybench.report.stats.record_metrics import fixed_by_protocol
from replaybench.report.stats.results import Result, Row, StudyResults, group, without_ceilings
from replaybench.report.stats.statistics import Scores
from replaybench.report.stats.treatment import unequal_treatment
from replaybench.report.wording import describe

CLAIM_COLUMNS = (
    "study method beats cell metric seeds advantage low high p p_holm verdict "
    "run_ids other_run_ids note seeds_to_settle older_code"
).split()
Pair = tuple[Result, Result]
"""The cell that is claimed to be better, and the one that it is claimed to beat."""


def claims(study: StudyResults) -> list[Row]:
    """Return a row of claims.csv for each claim, under each of the study's conditions.

    Holm's correction spans all of the rows, including those that cannot yet be tested.
    """
    tests = [test for claim in _expanded_claims(study) for test in _tests(study, claim)]
    adjusted = statistics.holm([1.0 if row["p"] is None else row["p"] for row, _ in tests])
    for (row, lead), p in zip(tests, adjusted, strict=True):
        row["verdict"] = row["verdict"] or ("inconclusive" if row["seeds"] else "missing")
        if row["p"] is None:
            continue
        row["p_holm"] = p
        if row["verdict"] != "inconclusive":
            continue
        if p < statistics.ALPHA and row["seeds"] >= FEWEST_SEEDS:
            row["verdict"] = "supported" if row["advantage"] > 0 else "contradicted"
        elif row["advantage"] > 0:
            strictest = statistics.ALPHA / len(tests)
            row["seeds_to_settle"] = statistics.seeds_to_settle(lead, strictest)
    return [row for row, _ in tests]


def _expanded_claims(study: StudyResults) -> Iterator[Claim]:
    """Yield the study's claims, with `beats: all` as one claim against each other method."""
    methods = dict.fromkeys(result.cell.variant for result in without_ceilings(study.results))
    for claim in study.plan.study.claims:
        if (claim.axis, claim.beats) == ("method", "all"):
            yield from (claim.model_copy(update={"beats": m}) for m in methods if m != claim.method)
        else:
            yield claim


def _tests(study: StudyResults, claim: Claim) -> list[tuple[Row, Scores]]:
    """Test a claim under each condition, and return each row with its lead on each seed."""
    untested: Row = dict.fromkeys(CLAIM_COLUMNS) | {
        "study": study.plan.name,
        "method": as_yaml(claim.method),
        "beats": as_yaml(claim.beats),
        "cell": describe(claim.where),
        "metric": claim.metric,
        "seeds": 0,
        "run_ids": "",
        "other_run_ids": "",
    }
    cells = study.where(claim.where)
    if absent := claim.absent_from([result.cell.value(claim.axis) for result in cells]):
        reason = f"the study has no such cell with {claim.axis} {as_yaml(absent[0])}"
        return [(untested | {"note": reason}, Scores({}))]
    axes, tests = study.varying(study.results, but=[claim.axis]), []
    for at, results in group(cells, axes):
        condition, sides = _describe(results[0], axes), [results]
        if claim.more_than:
            condition += f": by more than with {describe(claim.more_than)}"
            sides.append(study.where(at | claim.more_than))
        pairs = [pair for side in sides if (pair := _pair(side, claim))]
        if len(pairs) < len(sides):
            continue
        leads = [a.scores(claim.metric) - b.scores(claim.metric) for a, b in pairs]
        lead = leads[0] - leads[1] if claim.more_than else leads[0]
        row: Row = untested | {
            "method": _describe(pairs[0][0], [claim.axis]),
            "beats": _describe(pairs[0][1], [claim.axis]),
            "cell": condition,
            "seeds": len(lead.by_seed),
            "run_ids": " ".join(first.run_ids for first, _ in pairs),
            "other_run_ids": " ".join(second.run_ids for _, second in pairs),
            "note": "; ".join(unequal_treatment(pairs, [claim.axis]).values()),
            "older_code": any(result.older_code for pair in pairs for result in pair),
        }
        row |= _why_untestable(study, pairs, claim.metric) or _test(pairs, lead, row["note"])
        tests.append((row, lead))
    reason = f"no two of their cells agree in {', '.join(axes)}"
    return tests or [(untested | {"note": reason}, Scores({}))]


def _why_untestable(study: StudyResults, pairs: list[Pair], metric: str) -> Row | None:
    """Return a verdict and a note, if something rules out a test of these cells."""
    cells = [result for pair in pairs for result in pair]
    if study.smoke:
        return {"verdict": "no verdict", "note": "this is a smoke test"}
    if failures := [result.failure for result in cells if result.failure]:
        return {"verdict": failures[0]}
    if any(first.repeats(second) for first, second in pairs):
        return {"verdict": "same runs"}
    if any(has_other_host([*first.counted, *second.counted]) for first, second in pairs):
        return {"verdict": "not paired", "note": OTHER_HOST}
    finished = [result for result in cells if result.counted]
    for result in finished:
        if reason := fixed_by_protocol(result.records[0], metric):
            return {"verdict": "not measured", "note": reason}
    for result in finished:
        if not result.by_seed(metric):
            reason = f"the runs of {result.cell.label} have no such value"
            return {"verdict": "not measured", "note": reason}
    return None


def _test(pairs: list[Pair], lead: Scores, note: str) -> Row:
    """Run the paired test, and return its columns. Their verdict awaits Holm's correction."""
    if not (test := statistics.paired(lead)):
        return {}
    row: Row = {"advantage": test.mean, "low": test.low, "high": test.high, "p": test.p}
    if any(pair[0 if test.mean > 0 else 1].collapsed for pair in pairs):
        row["verdict"] = "collapsed"  # a model that learns nothing also forgets nothing
    collapsed = [result.cell.label for pair in pairs for result in pair if result.collapsed]
    notes = [note, *(f"{label} has runs at chance level" for label in dict.fromkeys(collapsed))]
    return row | {"note": "; ".join(filter(None, notes))}


def _pair(results: list[Result], claim: Claim) -> Pair | None:
    firsts = [result for result in results if result.cell.value(claim.axis) == claim.method]
    seconds = [result for result in results if result.cell.value(claim.axis) == claim.beats]
    return (firsts[-1], seconds[-1]) if firsts and seconds else None


def _describe(result: Result, axes: list[str]) -> str:
    at = result.at(axes)
    return describe(at | {"method": result.cell.label} if "method" in at else at)
