"""How far a suite has come: the scoreboard, and the claims that more seeds would settle."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from replaybench.config.metrics import kind_of
from replaybench.plan import estimate
from replaybench.plan.expand import make_plan
from replaybench.plan.progress import runs_of
from replaybench.plan.published import source_of
from replaybench.plan.records import Records
from replaybench.plan.sources import Sources
from replaybench.plan.studies import load_config
from replaybench.report.stats.claims import claims
from replaybench.report.stats.published import SECOND_HAND, Match, marks_of, matches
from replaybench.report.stats.results import Row, StudyResults, gather
from replaybench.report.stats.verdicts import WORDS, disfavour, verdict_of, word

SCOREBOARD_COLUMNS = {
    "paper": "Paper",
    "published": "Published",
    "comparable": "Comparable",
    "accuracies_run": "Judged",
    **{each: each.capitalize() for each in ("reproduced", "higher", "lower", "undecided")},
    "costs_run": "Costs judged",
    "costs_consistent": "Costs reproduced",
    "core_hours_left": "Core-hours left",
}


@dataclass
class _Tally:
    published: int
    comparable: set[tuple[str, ...]] = field(default_factory=set)
    settled: set[tuple[str, ...]] = field(default_factory=set)
    judged: dict[tuple[bool, str], Row] = field(default_factory=dict)
    runs_left: set[str] = field(default_factory=set)
    lacks_data: bool = False


def scoreboard(records: Records, studies: list[StudyResults]) -> list[Row]:
    """A row for each paper, and one for its second-hand figures. Hours are those of a nominal core.

    If it is another suite's, a figure that only this suite has judged counts too.
    """
    if records.plan.smoke:
        return []
    whole, scored, project = records, studies, records.project
    if (other := records.plan.suite.scoreboard) and other != records.plan.name:
        whole = Records(project, make_plan(load_config(project.root), Sources(project), other))
        scored = gather(whole)
    tallies: dict[str, _Tally] = {}
    for tally, match, study in _comparable(whole, scored, tallies):
        _judge(tally, match, study)
        assert match.cell is not None
        runs = runs_of(whole, study.plan, match.cell)
        tally.lacks_data |= not runs
        tally.runs_left.update(needed.name for needed in runs if not needed.has_ended(whole))
    for tally, match, study in _comparable(records, [] if whole is records else studies, tallies):
        if tuple(match.row.values()) not in tally.settled:
            _judge(tally, match, study)
    counted: set[tuple[bool, str]] = set()
    for paper in sorted(tallies, key=lambda paper: paper.endswith(SECOND_HAND)):
        judged = tallies[paper].judged
        tallies[paper].judged = {cell: row for cell, row in judged.items() if cell not in counted}
        counted.update(judged)
    return [_row(paper, tally, whole) for paper, tally in tallies.items()]


def _comparable(
    records: Records, studies: list[StudyResults], tallies: dict[str, _Tally]
) -> Iterator[tuple[_Tally, Match, StudyResults]]:
    for study in studies:
        for match in matches(records.project, records.plan, study.plan):
            rows, key = source_of(records.project, match.source)
            paper = key.get("title", match.source) + f", {SECOND_HAND}" * bool(match.marks)
            if paper not in tallies:
                alike = sum(bool(marks_of(row, key)) == bool(match.marks) for row in rows)
                tallies[paper] = _Tally(alike)
            if match.cell is not None and not match.obstacles and not match.doubts:
                tallies[paper].comparable.add(tuple(match.row.values()))
                yield tallies[paper], match, study


def _judge(tally: _Tally, match: Match, study: StudyResults) -> None:
    """A cell counts once, by its least favourable figure in any metric; and once for its costs."""
    if word(row := verdict_of(study, match)) in WORDS:
        cell = kind_of(row["metric"]) == "cost", row["run_ids"]
        tally.judged[cell] = max(row, tally.judged.get(cell, row), key=disfavour)
        tally.settled.add(tuple(match.row.values()))


def _row(paper: str, tally: _Tally, records: Records) -> Row:
    costs = [word(row) for row in tally.judged.values() if kind_of(row["metric"]) == "cost"]
    others = [word(row) for row in tally.judged.values() if kind_of(row["metric"]) != "cost"]
    seconds = sum(estimate.core_seconds(records.plan.runs[name]) for name in tally.runs_left)
    return {
        "paper": paper,
        "published": tally.published,
        "comparable": len(tally.comparable),
        "accuracies_run": len(others),
        **{each: others.count(each) for each in WORDS},
        "costs_run": len(costs),
        "costs_consistent": costs.count("reproduced"),
        "core_hours_left": f"{seconds / 3600:.0f}{'+' if tally.lacks_data else ''}",
    }


def unsettled_claims(records: Records) -> Iterator[str]:
    """A sentence for each tested claim that is not supported: how it stands, and what may help."""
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
    return (
        f"is {verdict}. If its lead is real, about {more} more seed{'s' * (more > 1)} would "
        "settle it."
    )
