"""Match each published number with the cells of a study, and say how their protocols differ.

A source in workflow/published/ is a CSV file of the numbers as printed, and a YAML "key" that
translates the paper's words into settings. online-replay.yaml explains the key's entries.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from replaybench.config.metrics import kind_of
from replaybench.config.project import Project
from replaybench.config.resolve import resolve
from replaybench.plan.grid import Cell, Plan, StudyPlan
from replaybench.plan.published import rows_of
from replaybench.report.stats.results import StudyResults
from replaybench.report.stats.statistics import Estimate, standard_error
from replaybench.report.wording import noun, spell
from replaybench.settings import affecting
from replaybench.settings.datasets import DATASETS

Line = dict[str, str]
"""A line of a source's CSV file."""
Key = dict[str, Any]
"""A source's YAML file."""
SECOND_HAND = "second-hand"
"""Said of a number that we know only as another source quotes it."""
CORROBORATED = f"{SECOND_HAND}, corroborated"
UNRELIABLE = {"third-party": "a third party's run", SECOND_HAND: "quoted by only one source"}
"""Words in a number's note, and why it then gets no verdict."""
NOT_IMPLEMENTED = "shown for context, and not implemented"


@dataclass(frozen=True)
class Match:
    """A published number, and the cell that it is compared with."""

    row: Line
    metric: str | None
    """Our name for its metric, if we have one."""
    cell: int | None
    """The index of the cell in its study. None if the number is of no single cell."""
    obstacles: list[str] = field(default_factory=list)
    """Why the two are not comparable."""
    doubts: list[str] = field(default_factory=list)
    """Why the published number gets no verdict."""
    notes: list[str] = field(default_factory=list)
    """Differences that do not prevent a verdict."""
    marks: list[str] = field(default_factory=list)
    """Why the number, though it is judged, is second-hand."""
    odd_spread: list[str] = field(default_factory=list)
    """Why its printed spread is implausible."""
    over: dict[str, Any] | None = None
    """If the number is a gain over another method: that method's settings."""
    relative_to: str | None = None
    """If the number is a mean relative gain over another method: that method's label."""
    source: str = ""

    @property
    def estimate(self) -> Estimate:
        """The published mean, with its standard error if that can be known."""
        row, runs = self.row, int(self.row["runs"] or 0)
        # A project's own file may lack the column `spread_kind`, and say it in the note.
        kind = row.get("spread_kind", "se" if "standard error" in row["note"] else "")
        error = standard_error(float(row["spread"]), kind, runs) if row["spread"] else None
        return Estimate(float(row["mean"]), error, runs, 0.5 * 10 ** -decimals_of(row))


def decimals_of(line: Line) -> int:
    """Return the number of decimal places with which a number was printed."""
    return int(line.get("digits", len(line["mean"].partition(".")[2])))


def matches(project: Project, plan: Plan, study: StudyPlan) -> Iterator[Match]:
    """Yield the numbers of the published tables that a study names, each with its cell.

    A number of a method that we lack is kept only if the study follows its protocol.
    """
    for reference in study.study.published:
        lines, key = rows_of(project, reference)
        found = [m for line in lines for m in _match(line, key, plan, study, reference.dataset)]
        followed = {_protocol(match.row) for match in found if match.cell is not None}
        for match in found:
            if NOT_IMPLEMENTED not in match.obstacles or _protocol(match.row) in followed:
                yield replace(match, source=reference.source, marks=marks_of(match.row, key))


def _protocol(line: Line) -> tuple[str, str]:
    return line["dataset"], line["setting"]


def quoted_matches(study: StudyResults) -> list[Match]:
    """Match the numbers in the user's `quoted` file that are of a method which the study runs."""
    found = []
    for each in study.quoted:
        line = {"table": each.source, "method": each.label, "metric": each.metric, "note": ""}
        line |= {"mean": str(each.mean), "digits": str(each.digits), "runs": str(each.runs)}
        line |= {"spread": str(each.se or ""), "spread_kind": "se", "buffer": "any"}
        cells = enumerate(study.plan.cells)
        found += [Match(line, each.metric, index) for index, cell in cells if each.is_for(cell)]
    return found


def marks_of(line: Line, key: Key) -> list[str]:
    """Return the ways in which a published number is second-hand."""
    marks = _reasons(line, key, "marked")
    if CORROBORATED in line["note"]:
        marks.append("but given alike by two sources")
    return [f"{SECOND_HAND}, {mark}" for mark in marks]


def _reasons(line: Line, key: Key, section: str) -> list[str]:
    """Return the reason of each rule, in a section of the key, that applies to this line."""
    return [rule["reason"] for rule in key.get(section, ()) if _contains(line, rule["when"])]


def _contains(line: Line, texts: dict[str, str]) -> bool:
    return all(text in line[column] for column, text in texts.items())


def _match(line: Line, key: Key, plan: Plan, study: StudyPlan, dataset: str | None) -> list[Match]:
    """Match one number with the cells closest to its protocol. `dataset` replaces the cells'."""
    caveats, doubts = _reasons(line, key, "caveats"), _reasons(line, key, "unjudged")
    if not doubts and CORROBORATED not in line["note"]:
        doubts = [reason for word, reason in UNRELIABLE.items() if word in line["note"]]
    if line["metric"] not in key["metrics"]:
        baseline = key.get("relative_gains", {}).get(line["metric"])
        return [Match(line, None, None, caveats, doubts, relative_to=baseline)]
    metric = key["metrics"][line["metric"]]
    if line["method"] not in key["methods"]:
        return [Match(line, metric, None, [NOT_IMPLEMENTED], doubts)]
    found = []
    for index, cell in enumerate(study.cells):
        same_data = key["datasets"][line["dataset"]] == (dataset or cell.settings.dataset)
        if same_data and (match := _compare(line, key, cell, index, plan)):
            match.obstacles.extend(caveats)
            match.doubts.extend(doubts)
            match.odd_spread.extend(_reasons(line, key, "odd_spreads"))
            found.append(match)
    # A control that differs from the paper gives way to the cell that does not.
    fewest = min((len(match.obstacles) for match in found), default=0)
    closest = [match for match in found if len(match.obstacles) == fewest]
    return closest[:1] if kind_of(metric) == "cost" else closest


def _compare(line: Line, key: Key, cell: Cell, index: int, plan: Plan) -> Match | None:
    """List how a cell's settings differ from the paper's. None if it is another experiment."""
    given = key["methods"][line["method"]] | key["settings"][line["setting"]]
    dataset, exceptions = key["datasets"][line["dataset"]], given.pop("for", {})
    for name in given["method"], given.get("selector"), dataset:
        given |= exceptions.get(name, {})
    if given["method"] != cell.settings.method:
        return None
    ours = cell.settings.flat()
    metric_names = key["metrics"] | given.pop("metrics", {})
    metric = given.pop("metric", metric_names[line["metric"]])
    identity = *key["identity"], *given.pop("identity", ()), "buffer", "augment"
    given["augment"] = {"yes": True, "no": False}.get(line["augment"], ours["augment"])
    given["buffer"] = int(line["buffer"] if line["buffer"].isdigit() else ours["buffer"])
    theirs = resolve({**given, "dataset": dataset}, DATASETS[dataset]).flat()
    if any(ours.get(name) != theirs.get(name) for name in identity):
        return None

    baseline = key.get("gains", {}).get(line["metric"])
    match = Match(line, metric, index, over=key["methods"].get(baseline))
    searched = {name for each in cell.candidates for name in each.choice} if cell.tuned else ()
    scored_often = any(_contains(line, rule) for rule in key.get("scored_often", ()))
    scored_often |= metric == "anytime_acc"
    ignored = affecting("watching") | {"seed"}
    if scored_often:
        ignored.remove("anytime_every")
    for name, value in ours.items():
        is_ignored = name in ignored or name.rpartition(".")[0] in ours["probes"]
        if name in key["tuned"] and name in searched:
            match.notes.append(f"the {noun(name)} was tuned on validation data")
        elif value != theirs.get(name) and not is_ignored:
            _add_difference(match, key, name, value, theirs.get(name), name in given)
    if scored_often and ours["anytime"] in ("none", "final"):
        match.obstacles.append("scored at task ends only")
    variant = plan.runs[cell.candidates[0].finals[0]].source.variant if cell.candidates else None
    if variant:
        as_published = variant.partition("-")[0] == key["layouts"].get(dataset)
        (match.notes if as_published else match.obstacles).append(f"data variant {variant}")
    return match


def _add_difference(
    match: Match, key: Key, name: str, ours: Any, theirs: Any, is_stated: bool
) -> None:
    """Add a setting that differs to the match's notes if that is harmless, else its obstacles."""
    ours, theirs = ("unset" if value is None else value for value in (ours, theirs))
    alike = key.get("alike", {}).get(name, ())
    opening = f"the {noun(name)} is {spell(name, ours)}"
    if ours in alike and theirs in alike:
        match.notes.append(f"{opening}, which stands for {spell(name, theirs)}")
    elif name not in key["tuned"]:
        match.obstacles.append(f"{opening}, not {spell(name, theirs)}")
    elif is_stated:
        match.notes.append(f"{opening}, not {spell(name, theirs)}")
    else:
        match.notes.append(f"the paper tuned the {noun(name)}, and ours is {spell(name, ours)}")
