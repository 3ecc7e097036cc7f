"""Each claim as a test, paired by seed."""

from collections.abc import Iterator

from replaybench.config.setting_sources import as_yaml
from replaybench.plan.pairing import OTHER_HOST, has_other_host
from replaybench.plan.studies import FEWEST_SEEDS, Claim
from replaybench.report.stats import statistics
from replaybench.report.stats.results import Result, Row, StudyResults, fixed_by_protocol, group
from replaybench.report.stats.statistics import Scores
from replaybench.report.stats.treatment import unequal_treatment
from replaybench.report.wording import describe

CLAIM_COLUMNS = (
    "study method beats cell metric seeds advantage low high p p_holm verdict "
    "run_ids other_run_ids note seeds_to_settle older_code"
).split()


def claims(study: StudyResults) -> list[Row]:
    """Holm's correction spans the study's claims, those that cannot yet be tested included."""
    tests = list(_tests(study))
    rows = [row for row, _ in tests]
    adjusted = statistics.holm([1.0 if row["p"] is None else row["p"] for row in rows])
    for (row, lead), p in zip(tests, adjusted, strict=True):
        row["verdict"] = row["verdict"] or ("inconclusive" if row["seeds"] else "missing")
        if row["p"] is not None:
            row["p_holm"] = p
            if row["verdict"] != "inconclusive":
                continue
            if p < statistics.ALPHA and row["seeds"] >= FEWEST_SEEDS:
                row["verdict"] = "supported" if row["advantage"] > 0 else "contradicted"
            elif row["advantage"] > 0:
                strictest = statistics.ALPHA / len(rows)
                row["seeds_to_settle"] = statistics.seeds_to_settle(lead, strictest)
    return rows


def _tests(study: StudyResults) -> Iterator[tuple[Row, Scores]]:
    """Each row, and its lead on each seed."""
    for claim in (each for made in study.plan.study.claims for each in _spelt_out(made, study)):
        if absent := claim.absent_from(
            [r.cell.value(claim.axis) for r in study.where(claim.where)]
        ):
            reason = f"the study has no such cell with {claim.axis} {as_yaml(absent[0])}"
            yield _untestable(study, claim, reason), Scores({})
            continue
        axes, tested = study.varying(study.results, but=[claim.axis]), False
        for at, results in group(study.where(claim.where), axes):
            pairs = [_pair(results, claim)]
            cell = describe(
                {k: results[0].cell.label if k == "method" else v for k, v in at.items()}
            )
            if claim.more_than:
                pairs.append(_pair(study.where(at | claim.more_than), claim))
                cell += f": by more than with {describe(claim.more_than)}"
            if len(found := [pair for pair in pairs if pair]) < len(pairs):
                continue
            leads = [a.scores(claim.metric) - b.scores(claim.metric) for a, b in found]
            lead = leads[0] - leads[1] if claim.more_than else leads[0]
            row: Row = dict.fromkeys(CLAIM_COLUMNS) | {
                "study": study.plan.name,
                "method": _name(found[0][0], claim.axis),
                "beats": _name(found[0][1], claim.axis),
                "cell": cell,
                "metric": claim.metric,
                "seeds": len(lead.by_seed),
                "run_ids": " ".join(first.run_ids for first, _ in found),
                "other_run_ids": " ".join(second.run_ids for _, second in found),
                "note": "; ".join(unequal_treatment(found, [claim.axis]).values()),
                "older_code": any(result.older_code for pair in found for result in pair),
            }
            tested = True
            if study.smoke:
                yield row | {"verdict": "no verdict", "note": "this is a smoke test"}, lead
            else:
                yield row | _outcome(found, lead, claim.metric, row["note"]), lead
        if not tested:
            reason = f"no two of their cells agree in {', '.join(axes)}"
            yield _untestable(study, claim, reason), Scores({})


def _outcome(pairs: list[tuple[Result, Result]], lead: Scores, metric: str, note: str) -> Row:
    """The test's figures, and a verdict if something other than the test decides it."""
    cells = [result for pair in pairs for result in pair]
    if mishap := next((result.mishap for result in cells if result.mishap), None):
        return {"verdict": mishap}
    if any(first.repeats(second) for first, second in pairs):
        return {"verdict": "same runs"}
    if any(has_other_host([*first.counted, *second.counted]) for first, second in pairs):
        return {"verdict": "not paired", "note": OTHER_HOST}
    for record in (record for result in cells for record in result.records[:1]):
        if reason := fixed_by_protocol(record, metric):
            return {"verdict": "not measured", "note": reason}
    if lacking := [r for r in cells if r.counted and not r.by_seed(metric)]:
        note = f"the runs of {lacking[0].cell.label} have no such value"
        return {"verdict": "not measured", "note": note}
    if not (test := statistics.paired(lead)):
        return {}
    found: Row = {"advantage": test.mean, "low": test.low, "high": test.high, "p": test.p}
    if any(pair[0 if test.mean > 0 else 1].collapsed for pair in pairs):
        found["verdict"] = "collapsed"  # a model that learns nothing also forgets nothing
    remarks = [f"{r.cell.label} has runs at chance level" for r in cells if r.collapsed]
    return found | {"note": "; ".join(dict.fromkeys(filter(None, [note, *remarks])))}


def _untestable(study: StudyResults, claim: Claim, note: str) -> Row:
    return dict.fromkeys(CLAIM_COLUMNS) | {
        "study": study.plan.name,
        "method": as_yaml(claim.method),
        "beats": as_yaml(claim.beats),
        "cell": describe(claim.where),
        "metric": claim.metric,
        "seeds": 0,
        "run_ids": "",
        "other_run_ids": "",
        "note": note,
    }


def _spelt_out(claim: Claim, study: StudyResults) -> list[Claim]:
    """`beats: all` is a claim against every other method but the ceilings."""
    if (claim.axis, claim.beats) != ("method", "all"):
        return [claim]
    rivals = (r.cell.variant for r in study.results if not r.cell.is_ceiling)
    others = (name for name in dict.fromkeys(rivals) if name != claim.method)
    return [claim.model_copy(update={"beats": name}) for name in others]


def _pair(results: list[Result], claim: Claim) -> tuple[Result, Result] | None:
    first, second = (
        [result for result in results if result.cell.value(claim.axis) == name]
        for name in (claim.method, claim.beats)
    )
    return (first[-1], second[-1]) if first and second else None


def _name(result: Result, axis: str) -> str:
    return result.cell.label if axis == "method" else describe({axis: result.cell.value(axis)})
