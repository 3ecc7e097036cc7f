"""Count, for each paper, the published numbers that can be compared and how they were judged."""

from dataclasses import dataclass, field

from replaybench.config.metrics import kind_of
from replaybench.plan import estimate
from replaybench.plan.expand import make_plan
from replaybench.plan.progress import runs_of
from replaybench.plan.published import source_of
from replaybench.plan.records import Records
from replaybench.plan.sources import Sources
from replaybench.plan.studies import load_config
from replaybench.report.stats.published import SECOND_HAND, Match, marks_of
from replaybench.report.stats.results import Row, StudyResults, gather
from replaybench.report.stats.verdicts import (
    JUDGED,
    cell_id,
    judged_once,
    outcome,
    published_matches,
    severity,
    verdict_of,
)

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
CellKey = tuple[bool, tuple[str, ...]]
"""Whether a verdict is of a cost, and its `cell_id`."""


@dataclass
class _Tally:
    """One paper's counts. A published number is identified by the values of its CSV line."""

    published: int
    comparable: set[tuple[str, ...]] = field(default_factory=set)
    judged: set[tuple[str, ...]] = field(default_factory=set)
    verdicts: list[Row] = field(default_factory=list)
    runs_left: set[str] = field(default_factory=set)
    lacks_data: bool = False

    def judge(self, study: StudyResults, match: Match) -> None:
        row = verdict_of(study, match)
        if outcome(row) in JUDGED:
            self.verdicts.append(row)
            self.judged.add(tuple(match.row.values()))


def scoreboard(records: Records, studies: list[StudyResults]) -> list[Row]:
    """Return a row of scoreboard.csv for each paper, and one for its second-hand numbers.

    A suite may show another suite's scoreboard. A number that only this suite has judged then
    counts too. Hours are those of a nominal CPU core.
    """
    if records.plan.smoke:
        return []
    project, other = records.project, records.plan.suite.scoreboard
    further: list[StudyResults] = []
    if other and other != records.plan.name:
        records = Records(project, make_plan(load_config(project.root), Sources(project), other))
        studies, further = gather(records), studies
    tallies: dict[str, _Tally] = {}
    for study in studies:
        for tally, match, cell in _add_comparable(study, tallies):
            tally.judge(study, match)
            runs = runs_of(records, study.plan, cell)
            tally.lacks_data |= not runs
            tally.runs_left.update(run.name for run in runs if not run.has_ended(records))
    for study in further:
        for tally, match, _ in _add_comparable(study, tallies):
            if tuple(match.row.values()) not in tally.judged:
                tally.judge(study, match)
    counted: set[CellKey] = set()  # a cell counts for one paper only, first-hand if possible
    for paper in sorted(tallies, key=lambda paper: paper.endswith(SECOND_HAND)):
        tally = tallies[paper]
        by_severity = sorted(judged_once(tally.verdicts), key=severity)
        worst = {(_is_cost(row), cell_id(row)): row for row in by_severity}
        tally.verdicts = [row for cell, row in worst.items() if cell not in counted]
        counted.update(worst)
    return [_row(paper, tally, records) for paper, tally in tallies.items()]


def _add_comparable(
    study: StudyResults, tallies: dict[str, _Tally]
) -> list[tuple[_Tally, Match, int]]:
    """Add a study's comparable numbers to `tallies`, and return each with its tally and cell."""
    found = []
    for match in published_matches(study):
        lines, key = source_of(study.records.project, match.source)
        paper = key.get("title", match.source) + (f", {SECOND_HAND}" if match.marks else "")
        if paper not in tallies:
            alike = [line for line in lines if bool(marks_of(line, key)) == bool(match.marks)]
            tallies[paper] = _Tally(published=len(alike))
        if match.cell is not None and not match.obstacles and not match.doubts:
            tallies[paper].comparable.add(tuple(match.row.values()))
            found.append((tallies[paper], match, match.cell))
    return found


def _is_cost(row: Row) -> bool:
    return kind_of(row["metric"]) == "cost"


def _row(paper: str, tally: _Tally, records: Records) -> Row:
    costs = [outcome(row) for row in tally.verdicts if _is_cost(row)]
    others = [outcome(row) for row in tally.verdicts if not _is_cost(row)]
    seconds = sum(estimate.core_seconds(records.plan.runs[name]) for name in tally.runs_left)
    return {
        "paper": paper,
        "published": tally.published,
        "comparable": len(tally.comparable),
        "accuracies_run": len(others),
        **{each: others.count(each) for each in JUDGED},
        "costs_run": len(costs),
        "costs_consistent": costs.count("reproduced"),
        "core_hours_left": f"{seconds / 3600:.0f}{'+' if tally.lacks_data else ''}",
    }
