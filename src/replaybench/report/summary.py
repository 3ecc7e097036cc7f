"""Say how each claim that is not yet supported stands, for `replaybench plan`."""

from collections.abc import Iterator

from replaybench.plan.records import Records
from replaybench.report.stats.claims import claims
from replaybench.report.stats.results import Row, gather


def unsettled_claims(records: Records) -> Iterator[str]:
    """Yield a sentence for each tested claim that is not supported, with what may settle it."""
    if not any(study.study.claims for study in records.plan.studies):
        return
    for study in gather(records):
        for row in claims(study):
            is_tested = row["p"] is not None
            if row["verdict"] == "not measured" or (is_tested and row["verdict"] != "supported"):
                cell = f" ({row['cell']})" if row["cell"] else ""
                yield (
                    f"{row['study']}: '{row['method']} beats {row['beats']}'{cell} on "
                    f"{row['metric']} {_standing(row)}"
                )


def _standing(claim: Row) -> str:
    if claim["verdict"] == "not measured":
        return f"is not measured: {claim['note']}."
    gap, verdict = f"{abs(claim['advantage']):.3g}", claim["verdict"]
    if verdict == "collapsed":
        return "has no verdict: the side that leads has runs at chance level."
    if claim["advantage"] < 0:
        return f"is {verdict}. {claim['method']} is behind by {gap}."
    if claim["advantage"] == 0:
        return f"is {verdict}. The two are level."
    if not claim["seeds_to_settle"]:
        return f"is {verdict}. More seeds would not settle a lead of {gap} on this test set."
    more = claim["seeds_to_settle"] - claim["seeds"]
    seeds = "seeds" if more > 1 else "seed"
    return f"is {verdict}. If its lead is real, about {more} more {seeds} would settle it."
