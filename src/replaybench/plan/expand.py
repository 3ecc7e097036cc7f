"""Expand a suite's studies into a plan of cells and runs."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from replaybench.config.resolve import GIVEN, refuse_conflicts, resolve, resolve_unchecked
from replaybench.config.setting_sources import ignored_values, origins, without_effect
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.cells import Point, grid_points, overruled, product, settings_in
from replaybench.plan.grid import Candidate, Cell, Plan, StudyPlan
from replaybench.plan.rules import check_names, check_rules, check_search
from replaybench.plan.runs import Parents, identify
from replaybench.plan.shared_data import shared_datasets
from replaybench.plan.sources import NoCopyError, Sources
from replaybench.plan.studies import Config, Search, Study, Values
from replaybench.settings.datasets import Dataset
from replaybench.settings.validation import validate

FIRST_TUNING_SEED = 1_000_000
MAX_RUNS = 100_000


def make_plan(config: Config, sources: Sources, suite: str | None = None) -> Plan:
    """Return the plan of a suite; by default, of the one that params.yaml selects."""
    name = suite or config.suite
    if not config.suites:
        raise ReplaybenchError(
            "params.yaml has no 'suites'. Add 'suites: {mine: [STUDY]}' and 'suite: mine'; "
            "'replaybench init' writes an example."
        )
    if name not in config.suites:
        raise unknown("suite", name, config.suites)
    plan = Plan(name, config.suites[name], config.own, included=config.included.get(name, {}))
    planner = _Planner(plan, config, sources)
    for study in plan.suite.studies:
        try:
            planner.add_study(study)
        except ReplaybenchError as error:
            raise ReplaybenchError(f"study {study}: {error}") from None
    return plan


class _Planner:
    """Adds studies, with their cells and runs, to a plan."""

    def __init__(self, plan: Plan, config: Config, sources: Sources):
        self.plan, self.config, self.sources = plan, config, sources
        self.parents: Parents = {}

    def add_study(self, name: str) -> None:
        config, study = self.config, self.config.studies[name]
        check_names(study, config.variants)
        check_search(study)
        _check_size(len(self.plan.runs) + _runs_in_full_grid(study))
        full_grid, points = grid_points(study, config.variants, self.sources.dataset)
        if not points:
            raise ReplaybenchError("'exclude' removes every cell. Narrow it.")
        dataset_of = shared_datasets(points, self.sources)
        cells = _with_distinct_labels([self._cell(point, dataset_of) for point in points])
        parent = config.studies[study.extends] if study.extends else None
        check_rules(study, parent, full_grid, list(zip(points, cells, strict=True)))
        self.plan.studies.append(StudyPlan(name, study, cells, name in config.own_studies))

    def _cell(self, point: Point, dataset_of: Callable[[Values], Dataset]) -> Cell:
        layers, grid = point.layers(), point.search_grid()
        search = point.study.search or Search()
        stated = {key: value for values in layers.values() for key, value in values.items()}
        given, seeds = settings_in(layers), _seeds(stated, point.study)
        resolution = resolve_unchecked(given, dataset_of(given))
        refuse_conflicts(resolution)
        settings = resolution.settings
        _check_size(len(self.plan.runs) + _runs_in_cell(len(seeds), search, grid))

        # Choices that the method ignores resolve to the same settings, and count as one.
        choices, resolved = {}, []
        for choice in product(grid):
            flat = resolve(given | choice, dataset_of(given)).flat()
            resolved.append(flat)
            choices[repr(flat)] = {key: value for key, value in choice.items() if key in flat}
        untuned = resolved[0] | {k: v for k, v in settings.flat().items() if k in given}
        searched = [k for k in grid if len({repr(v.get(k)) for v in (*resolved, untuned)}) > 1]
        notices = overruled(layers) | ignored_values(resolution)
        notices |= _search_notices(grid, given, searched)

        scored_once = settings.anytime == "final" and search.metric != "incremental_acc"
        anytime = "final" if scored_once else "none"
        fixed: Values = {"split": "validation", "anytime": anytime, "probes": []}
        trial_seeds = [FIRST_TUNING_SEED + index for index in range(search.seeds)]
        candidates = []
        try:
            for choice in choices.values():
                trials = []
                if len(choices) > 1:
                    trial = given | search.settings | choice | fixed
                    trials = self._add_runs(trial, dataset_of(trial), trial_seeds)
                    notices |= _ignored_in_trial(trial, dataset_of(trial), search)
                final = given | choice
                finals = self._add_runs(final, dataset_of(final), seeds)
                candidates.append(Candidate(choice, trials, finals))
        except NoCopyError as error:
            self.plan.skipped[error.needed] = str(error)
            candidates = []

        layer_of = {key: layer for layer, values in layers.items() for key in values}
        return Cell(
            variant=point.name,
            label=str(stated["label"]),
            given=given,
            settings=settings,
            candidates=candidates,
            searched=searched,
            options=sorted({key for flat in resolved for key in flat if "." in key}),
            idle=list(without_effect(resolution)),
            notices=notices,
            origins={
                key: layer_of[key] if source == GIVEN else source
                for key, source in origins(resolution).items()
                if source != "the default"
            },
            colour=_checked_colour(stated.get("colour")),
            maths=_maths_in(str(stated["label"])) if stated.get("maths") else [],
        )

    def _add_runs(self, given: Values, dataset: Dataset, seeds: list[int]) -> list[str]:
        """Add a run for each seed, with its ancestors, and return the runs' names."""
        settings, names = resolve(given, dataset), []
        for seed in seeds:
            run = identify(settings.model_copy(update={"seed": seed}), self.sources, self.parents)
            self.plan.runs.update({each.name: each for each in (run, *run.ancestors)})
            names.append(run.name)
        return names


def _search_notices(grid: dict[str, list[Any]], given: Values, searched: list[str]) -> Values:
    notices = {}
    for key, values in grid.items():
        if key in given and values != [given[key]] and (key in searched or len(values) == 1):
            notices[key] = "is given, and gives way to the search"
        elif key not in searched and len(values) > 1:
            notices[key] = "is not tuned, since every value in the search gives the same run"
    return notices


def _ignored_in_trial(trial: Values, dataset: Dataset, search: Search) -> dict[str, str]:
    """Return a notice for each value in `search.settings` that has no effect on a trial."""
    ignored = ignored_values(resolve_unchecked(trial, dataset)) if search.settings else {}
    return {key: f"in 'search.settings' {ignored[key]}" for key in ignored.keys() & search.settings}


def _with_distinct_labels(cells: list[Cell]) -> list[Cell]:
    """Add the method's name to a label that an earlier method already has."""
    first_user: dict[str, str] = {}
    distinct = []
    for cell in cells:
        if first_user.setdefault(cell.label, cell.variant) != cell.variant:
            cell = replace(cell, label=f"{cell.label} ({cell.variant})")
        distinct.append(cell)
    return distinct


def _runs_in_cell(seeds: int, search: Search, grid: dict[str, list[Any]]) -> int:
    choices = math.prod(map(len, grid.values()))
    return choices * (seeds + search.seeds) if choices > 1 else seeds


def _runs_in_full_grid(study: Study) -> int:
    """Count a study's runs without expanding it, and so before `exclude`."""
    cells = math.prod(len(values) for key, values in study.grid.items() if key != "seed")
    search = study.search or Search()
    return cells * _runs_in_cell(len(_seeds({}, study)), search, search.grid)


def _check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise ReplaybenchError(
            f"the plan would pass {MAX_RUNS:,} runs, the most that it may hold. Use a smaller "
            "grid or fewer seeds, or split the suite."
        )


def _seeds(stated: Values, study: Study) -> list[int]:
    """Return a cell's seeds: its own `seeds` or `seed`, or else the study's."""
    asked = [stated["seed"]] if "seed" in stated else study.grid.get("seed", study.seeds)
    seeds = validate(Study, {"seeds": stated.get("seeds", asked)}).seeds
    if isinstance(seeds, int):
        _check_size(seeds)
        return list(range(seeds))
    if study.search and max(seeds) >= FIRST_TUNING_SEED:
        raise ReplaybenchError(f"'seeds' from {FIRST_TUNING_SEED} are for tuning. Use lower ones.")
    return list(dict.fromkeys(seeds))


def _maths_in(label: str) -> list[str]:
    spans = re.findall(r"\$[^$]+\$", label)
    balanced = all(span.count("{") == span.count("}") and span.isprintable() for span in spans)
    if not (spans and balanced and label.count("$") == 2 * len(spans)):
        raise ReplaybenchError(
            f"with 'maths: true', the label {label!r} needs its dollar signs and braces in pairs. "
            "Write it in single quotes, as in 'ER, $\\lambda = 0$'."
        )
    return spans


def _checked_colour(colour: Any) -> str | None:
    if colour is not None and not re.fullmatch("#[0-9a-fA-F]{6}", str(colour)):
        raise ReplaybenchError(
            f"'colour' cannot be {colour!r}. Write it like '#0072b2', in quotes."
        )
    return colour
