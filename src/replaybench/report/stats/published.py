"""Which of a study's cells each published figure is compared with."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from replaybench.config.metrics import kind_of
from replaybench.config.project import Project
from replaybench.config.resolve import resolve
from replaybench.plan.grid import Cell, Plan, StudyPlan
from replaybench.plan.published import rows_of
from replaybench.plan.studies import Published
from replaybench.report.stats.results import StudyResults
from replaybench.report.stats.statistics import Estimate, standard_error
from replaybench.report.wording import noun, spell
from replaybench.settings import affecting
from replaybench.settings.datasets import DATASETS

SECOND_HAND = "second-hand"
CORROBORATED = f"{SECOND_HAND}, corroborated"
HEARSAY = {"third-party": "a third party's run", SECOND_HAND: "quoted by only one source"}
"""Words in a figure's note, and why it then earns no verdict."""
CONTEXT = "shown for context, and not implemented"


@dataclass(frozen=True)
class Match:
    row: dict[str, str]
    metric: str | None
    cell: int | None
    """None for a figure that summarises many cells."""
    obstacles: list[str] = field(default_factory=list)
    """Why the two are not comparable."""
    notes: list[str] = field(default_factory=list)
    over: dict[str, Any] | None = None
    """The figure is a gain over the neighbouring cell with these settings."""
    doubts: list[str] = field(default_factory=list)
    """Why the published figure earns no verdict."""
    relative_to: str | None = None
    """The figure is a mean relative gain over the method of this label."""
    source: str = ""
    marks: list[str] = field(default_factory=list)
    """Why the figure, though it is judged, is not first-hand."""
    odd_spread: list[str] = field(default_factory=list)
    """Why its spread cannot be what it is said to be."""

    @property
    def figure(self) -> Estimate:
        """A project's own file may lack `spread_kind`, and say "standard error" in the note."""
        row, runs = self.row, int(self.row["runs"] or 0)
        kind = row.get("spread_kind", "se" if "standard error" in row["note"] else "")
        error = standard_error(float(row["spread"]), kind, runs) if row["spread"] else None
        digits = int(row.get("digits", len(row["mean"].partition(".")[2])))
        return Estimate(float(row["mean"]), error, runs, 0.5 * 10**-digits)


def matches(project: Project, plan: Plan, study: StudyPlan) -> Iterator[Match]:
    for reference in study.study.published:
        key = rows_of(project, reference)[1]
        found = list(_matches(project, plan, study, reference))
        met = {_protocol(match.row) for match in found if match.cell is not None}
        for match in found:
            if CONTEXT not in match.obstacles or _protocol(match.row) in met:
                yield replace(match, source=reference.source, marks=marks_of(match.row, key))


def _protocol(row: dict[str, str]) -> tuple[str, str]:
    return row["dataset"], row["setting"]


def quoted_matches(study: StudyResults) -> Iterator[Match]:
    """For the user's quoted numbers that are of a method which the study runs too."""
    for each in study.quoted:
        row = {"table": each.source, "method": each.label, "metric": each.metric, "note": ""}
        row |= {"mean": str(each.mean), "digits": str(each.digits), "runs": str(each.runs)}
        row |= {"spread": str(each.se or ""), "spread_kind": "se", "buffer": "any"}
        cells = enumerate(study.plan.cells)
        yield from (Match(row, each.metric, index) for index, cell in cells if each.is_for(cell))


def _matches(
    project: Project, plan: Plan, study: StudyPlan, reference: Published
) -> Iterator[Match]:
    rows, key = rows_of(project, reference)
    for row in rows:
        caveats, doubts, odd = (
            _reasons(row, key.get(kind, ())) for kind in ("caveats", "unjudged", "odd_spreads")
        )
        if CORROBORATED not in row["note"]:
            doubts = doubts or [reason for word, reason in HEARSAY.items() if word in row["note"]]
        if row["metric"] not in key["metrics"]:
            baseline = key.get("relative_gains", {}).get(row["metric"])
            yield Match(row, None, None, caveats, doubts=doubts, relative_to=baseline)
            continue
        if row["method"] not in key["methods"]:
            metric = key["metrics"][row["metric"]]
            yield Match(row, metric, None, [CONTEXT], doubts=doubts)
            continue
        dataset = key["datasets"][row["dataset"]]
        found = [
            match
            for index, cell in enumerate(study.cells)
            if dataset == (reference.dataset or cell.settings.dataset)
            and (match := _compare(row, key, cell, index, plan))
        ]
        # A control that differs from the paper gives way to the cell that does not.
        fewest = min((len(match.obstacles) for match in found), default=0)
        closest = [match for match in found if len(match.obstacles) == fewest]
        for match in closest[: 1 if kind_of(key["metrics"][row["metric"]]) == "cost" else None]:
            match.obstacles.extend(caveats)
            match.doubts.extend(doubts)
            match.odd_spread.extend(odd)
            yield match


def marks_of(row: dict[str, str], key: dict[str, Any]) -> list[str]:
    marks = _reasons(row, key.get("marked", ()))
    marks += ["but given alike by two sources"] * (CORROBORATED in row["note"])
    return [f"{SECOND_HAND}, {mark}" for mark in marks]


def _reasons(row: dict[str, str], rules: list[dict[str, Any]]) -> list[str]:
    return [rule["reason"] for rule in rules if _is_met(row, rule["when"])]


def _is_met(row: dict[str, str], texts: dict[str, str]) -> bool:
    return all(text in row[column] for column, text in texts.items())


def _compare(
    row: dict[str, str], key: dict[str, Any], cell: Cell, index: int, plan: Plan
) -> Match | None:
    given = key["methods"][row["method"]] | key["settings"][row["setting"]]
    if given["method"] != cell.settings.method:
        return None
    ours, name = cell.settings.flat(), key["datasets"][row["dataset"]]
    special = given.pop("for", {})
    for each in given["method"], given.get("selector"), name:
        given |= special.get(each, {})
    metric = given.pop("metric", (key["metrics"] | given.pop("metrics", {}))[row["metric"]])
    identity = *key["identity"], *given.pop("identity", ()), "buffer", "augment"
    given["augment"] = {"yes": True, "no": False}.get(row["augment"], ours["augment"])
    given["buffer"] = int(row["buffer"] if row["buffer"].isdigit() else ours["buffer"])
    theirs = resolve({**given, "dataset": name}, DATASETS[name]).flat()
    if any(ours.get(k) != theirs.get(k) for k in identity):
        return None

    match = Match(
        row, metric, index, over=key["methods"].get(key.get("gains", {}).get(row["metric"]))
    )
    searched = {k for candidate in cell.candidates for k in candidate.choice} if cell.tuned else ()
    scored_often = any(_is_met(row, rule) for rule in key.get("scored_often", ()))
    scored_often |= metric == "anytime_acc"
    watching = affecting("watching") | {"seed"}
    if scored_often:
        watching.remove("anytime_every")
    for k, value in ours.items():
        ignored = k in watching or k.rpartition(".")[0] in ours["probes"]
        if k in key["tuned"] and k in searched:
            match.notes.append(f"the {noun(k)} was tuned on validation data")
        elif value != theirs.get(k) and not ignored:
            here, there = ("unset" if each is None else each for each in (value, theirs.get(k)))
            said = f"the {noun(k)} is {spell(k, here)}, not {spell(k, there)}"
            if k in key["tuned"] and k not in given:
                said = f"the paper tuned the {noun(k)}, and ours is {spell(k, here)}"
            alike = key.get("alike", {}).get(k, ())
            if stands_in := here in alike and there in alike:
                said = f"the {noun(k)} is {spell(k, here)}, which stands for {spell(k, there)}"
            harmless = k in key["tuned"] or stands_in
            (match.notes if harmless else match.obstacles).append(said)
    if scored_often and ours["anytime"] in ("none", "final"):
        match.obstacles.append("scored at task ends only")
    variant = plan.runs[cell.candidates[0].finals[0]].source.variant if cell.candidates else None
    if variant:
        as_published = variant.partition("-")[0] == key["layouts"].get(name)
        (match.notes if as_published else match.obstacles).append(f"data variant {variant}")
    return match
