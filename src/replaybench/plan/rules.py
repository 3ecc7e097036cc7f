"""Refuse a study's rule that matches no cell: it is a mistake, and would be ignored in silence."""

import json
from collections.abc import Callable, Iterator

from replaybench.errors import ReplaybenchError
from replaybench.plan.cells import Point
from replaybench.plan.studies import Study, Values

Rule = tuple[str, Values]
"""Where in the study it stands, and the settings that it asks for."""


def check_rules(
    study: Study,
    parent: Study | None,
    whole_grid: list[Point],
    points: list[Point],
    cells: list[Callable[[Values], bool]],
) -> None:
    """Check the rules that the study states itself. It may narrow the grid of the one it extends.

    `whole_grid` is before `exclude` and `include`, and `points` after. `cells` has each cell's
    test of a table's, figure's or claim's `where`.
    """
    inherited = list(_rules(parent)) if parent else []
    methods = list(dict.fromkeys(name for point in points for name in point.names))
    for place, rule in _rules(study):
        if (place, rule) in inherited:
            continue
        if place == "exclude":
            found = any(point.meets(rule) for point in whole_grid)
        elif place == "cells":
            found = any(point.meets(rule) for point in points)
        elif place in ("overrides", "search.methods"):
            found = rule["method"] in methods
        else:
            found = any(matches(rule) for matches in cells)
        if not found:
            hint = _hint(rule, whole_grid if place == "exclude" else points)
            raise ReplaybenchError(
                f"in '{place}', {json.dumps(rule)} matches no cell.{hint} Correct or remove it."
            )


def _rules(study: Study) -> Iterator[Rule]:
    yield from (("exclude", rule) for rule in study.exclude)
    yield from (("cells", each.where) for each in study.cells)
    yield from (("overrides", {"method": name}) for name in study.overrides)
    if study.search:
        yield from (("search.methods", {"method": name}) for name in study.search.methods)
    yield from (("tables", each.where) for each in study.tables)
    yield from (("figures", each.where) for each in study.figures)
    for claim in study.claims:
        yield "claims", claim.where
        if claim.more_than:
            yield "claims", claim.where | claim.more_than


def _hint(rule: Values, points: list[Point]) -> str:
    """The values that the study gives the rule's keys."""
    hint = ""
    for key in rule:
        stated = (point.study.settings | point.at for point in points)
        values = dict.fromkeys(json.dumps(each[key]) for each in stated if key in each)
        if values:
            hint += f" '{key}' is {' or '.join(values)}."
    return hint
