"""Refuse the parts of a study that would otherwise be ignored in silence.

A rule is a dictionary of settings that selects cells: an `exclude`, a `where`, or a method's name
in `overrides` or `search.methods`.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from replaybench.config.resolve import check_keys
from replaybench.errors import ReplaybenchError
from replaybench.plan.cells import Point, variant_of
from replaybench.plan.grid import Cell
from replaybench.plan.studies import Study, Values
from replaybench.plugins import registry
from replaybench.settings import DEFAULTS

FIXED_IN_TRIALS = "split", "seed", "anytime", "probes"


class Rule(NamedTuple):
    """A rule of a study."""

    section: str
    """The key of the study under which it is written."""
    where: Values
    sets: Sequence[str] = ()
    """The settings that it gives to the cells that it selects."""


def _rules(study: Study) -> Iterator[Rule]:
    yield from (Rule("exclude", where) for where in study.exclude)
    yield from (Rule("cells", each.where, list(each.settings)) for each in study.cells)
    for name, settings in study.overrides.items():
        yield Rule("overrides", {"method": name})
        yield from (Rule("overrides", {"method": name}, [key]) for key in settings)
    for name, grid in study.search.methods.items() if study.search else ():
        yield Rule("search.methods", {"method": name}, list(grid))
    yield from (Rule("tables", each.where) for each in study.tables)
    yield from (Rule("figures", each.where) for each in study.figures)
    for claim in study.claims:
        yield Rule("claims", claim.where)
        if claim.more_than:
            yield Rule("claims", claim.where | claim.more_than)


def check_names(study: Study, variants: dict[str, Values]) -> None:
    """Refuse a setting, method, selector or adapter that a study names and that does not exist."""
    for rule in _rules(study):
        check_keys(rule.where)
        methods = rule.where.get("method", [])
        for name in methods if isinstance(methods, list) else [methods]:
            variant_of(name, variants)
    check_keys(column for table in study.tables for column in table.columns)
    check_keys(figure.x for figure in study.figures)
    for claim in study.claims:
        check_keys([claim.axis])
        for name in claim.sides:
            if claim.axis == "method":
                variant_of(str(name), variants)
            elif claim.axis in ("selector", "adapter") and name != DEFAULTS[claim.axis]:
                registry.find(claim.axis, str(name))


def check_search(study: Study) -> None:
    """Refuse a search that sets what its trials decide themselves, such as their split."""
    if not (search := study.search):
        return
    check_keys(search.settings)
    tuned = set(search.grid).union(*search.methods.values())
    for key in FIXED_IN_TRIALS:
        if key in tuned or key in search.settings:
            raise ReplaybenchError(
                f"'search' cannot set '{key}'. Its trials have seeds of their own, and are scored "
                "at the end on the validation split, never on test data. Remove it."
            )
    if both := search.settings.keys() & search.grid.keys():
        raise ReplaybenchError(
            f"'{min(both)}' is in 'search.settings' and 'search.grid'. Keep one."
        )


def check_rules(
    study: Study, parent: Study | None, full_grid: list[Point], cells: list[tuple[Point, Cell]]
) -> None:
    """Refuse a rule that selects no cell, or that sets an option which none of its cells has.

    Each value of a list must select a cell too. Rules inherited from `parent` are not checked,
    since a study may narrow the grid that it extends. `full_grid` is the grid before `exclude`.
    """

    def selected(section: str, where: Values) -> Sequence[Any]:
        if section == "exclude":
            return [point for point in full_grid if point.matches(where)]
        if section == "cells":
            return [cell for point, cell in cells if point.matches(where)]
        if section in ("overrides", "search.methods"):
            return [cell for point, cell in cells if where["method"] in (point.name, point.method)]
        return [cell for _, cell in cells if cell.matches(where)]

    def require_match(section: str, where: Values) -> None:
        if not selected(section, where):
            points = full_grid if section == "exclude" else [point for point, _ in cells]
            raise ReplaybenchError(
                f"in '{section}', {json.dumps(where)} matches no cell.{_values_in(points, where)} "
                "Correct or remove it."
            )

    inherited = list(_rules(parent)) if parent else []
    for section, where, sets in _rules(study):
        if Rule(section, where, sets) in inherited:
            continue
        require_match(section, where)
        for key, values in where.items():
            # A list may also be the one value of a setting, such as `lr_milestones`.
            if isinstance(values, list) and not selected(section, where | {key: [values]}):
                for value in values:
                    require_match(section, where | {key: value})
        for key in sets:
            if "." in key and not any(key in cell.options for cell in selected(section, where)):
                raise ReplaybenchError(
                    f"in '{section}', '{key}' is set for {json.dumps(where)}, and no such cell "
                    f"uses {key.rpartition('.')[0]}. Correct or remove it."
                )


def _values_in(points: list[Point], where: Values) -> str:
    """Return a sentence for each of a rule's keys, with the values that the study gives it."""
    sentences = ""
    stated = [point.study.settings | point.at for point in points]
    for key in where:
        if values := dict.fromkeys(json.dumps(each[key]) for each in stated if key in each):
            sentences += f" '{key}' is {' or '.join(values)}."
    return sentences
