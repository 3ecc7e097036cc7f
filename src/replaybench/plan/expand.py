"""Expand a suite into cells and runs."""

import itertools
import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from replaybench.config.resolve import (
    GIVEN,
    check_keys,
    refuse_conflicts,
    resolve,
    resolve_unchecked,
)
from replaybench.config.setting_sources import ignored_values, origins, without_effect
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.cells import (
    Point,
    overruled,
    points,
    product,
    settings_in,
    variant_of,
    whole_grid,
)
from replaybench.plan.grid import Candidate, Cell, Plan, StudyPlan
from replaybench.plan.rules import check_rules
from replaybench.plan.runs import Parents, identify
from replaybench.plan.sources import NoCopyError, Sources
from replaybench.plan.studies import Claim, Config, Figure, Study, Table, Values
from replaybench.plugins import registry
from replaybench.settings import DEFAULTS
from replaybench.settings.datasets import Dataset
from replaybench.settings.validation import validate

FIRST_TUNING_SEED = 1_000_000
MOST_RUNS = 100_000


def make_plan(config: Config, sources: Sources, suite: str | None = None) -> Plan:
    name = suite or config.suite
    if not config.suites:
        raise ReplaybenchError(
            "params.yaml has no 'suites'. Add 'suites: {mine: [STUDY]}' and 'suite: mine'; "
            "'replaybench init' writes an example."
        )
    if name not in config.suites:
        raise unknown("suite", name, config.suites)
    plan = Plan(name, config.suites[name], config.own)
    parents: Parents = {}
    plan.included.update(config.included.get(name, {}))
    for study_name in dict.fromkeys(plan.suite.studies):
        study = config.studies[study_name]
        try:
            _check_references(study, config.variants)
            _check_size(len(plan.runs) + _least_runs(study))
            grid = list(points(study, config.variants, sources.dataset))
            datasets = _shared_datasets(grid, sources)
            cells = _told_apart([_cell(point, datasets, sources, plan, parents) for point in grid])
            if not cells:
                raise ReplaybenchError("'exclude' removes every cell. Narrow it.")
            parent = config.studies[study.extends] if study.extends else None
            whole = whole_grid(study, config.variants, sources.dataset)
            check_rules(study, parent, whole, grid, [cell.matches for cell in cells])
        except ReplaybenchError as error:
            raise ReplaybenchError(f"study {study_name}: {error}") from None
        plan.studies.append(StudyPlan(study_name, study, cells, study_name in config.own_studies))
    return plan


def _shared_datasets(grid: list[Point], sources: Sources) -> Callable[[Values], Dataset]:
    """All cells get one split and one stream of a dataset. Unless they name their sizes, they also
    get one store of the user's data, as large as any pretrained model among them needs."""
    shared: dict[str, Dataset] = {}

    def name_in(given: Values) -> Any:
        return given.get("dataset", DEFAULTS["dataset"])

    def dataset_of(given: Values) -> Dataset:
        return shared.get(str(name_in(given))) or sources.dataset(name_in(given))

    def side_of(given: Values) -> int:
        return resolve_unchecked(given, dataset_of(given)).settings.image_size

    cells = [(point, settings_in(point.layers())) for point in grid]
    for _, given in cells:
        if (dataset := dataset_of(given)).side_for and "image_size" not in given:
            if (side := side_of(given)) > dataset.side:
                shared[str(name_in(given))] = replace(dataset, least_side=side)
    sides: dict[str, set[int]] = {}
    for point, given in cells:
        if (dataset := dataset_of(given)).drawn:
            searched = [
                given | {"image_size": n} for n in point.axes_searched().get("image_size", ())
            ]
            own = sides.setdefault(str(name_in(given)), set())
            own.update(map(side_of, searched or [given]))
            if len(own) > 1:
                common = dataset.side if dataset.side in own else min(own)
                shared[str(name_in(given))] = replace(dataset, split_side=common)
    return dataset_of


def _told_apart(cells: list[Cell]) -> list[Cell]:
    """A method that has the label of an earlier one is known by its name too."""
    owners = {cell.label: cell.variant for cell in reversed(cells)}
    return [
        cell
        if owners[cell.label] == cell.variant
        else replace(cell, label=f"{cell.label} ({cell.variant})")
        for cell in cells
    ]


def _least_runs(study: Study) -> int:
    """Counted before anything is expanded, and so before `exclude`."""
    grid = {key: values for key, values in study.grid.items() if key != "seed"}
    seeds = study.grid.get("seed", study.seeds)
    count = seeds if isinstance(seeds, int) else len(seeds)
    if search := study.search:
        count = (count + search.seeds) * math.prod(map(len, search.grid.values()))
    return count * math.prod(map(len, grid.values()))


def _check_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise ReplaybenchError(
            f"the plan would pass {MOST_RUNS:,} runs, the most that it may hold. Use a smaller "
            "grid or fewer seeds, or split the suite."
        )


def _check_references(study: Study, variants: dict[str, Values]) -> None:
    uses: list[Table | Figure | Claim] = [*study.tables, *study.figures, *study.claims]
    filters = [*study.exclude, *(use.where for use in uses)]
    filters += [adjustment.where for adjustment in study.cells]
    check_keys(itertools.chain(*filters, *(table.columns for table in study.tables)))
    check_keys(study.search.settings if study.search else ())
    check_keys(figure.x for figure in study.figures)
    names = [*study.overrides, *(study.search.methods if study.search else ())]
    for claim in study.claims:
        check_keys([claim.axis, *(claim.more_than or ())])
        for name in claim.method, claim.beats:
            if claim.axis == "method" and (name != "all" or name == claim.method):
                variant_of(str(name), variants)
            elif claim.axis in ("selector", "adapter") and name != DEFAULTS[claim.axis]:
                registry.find(claim.axis, str(name))
    for rule in filters:
        named = rule.get("method", [])
        names += named if isinstance(named, list) else [named]
    for name in names:
        variant_of(name, variants)


def _cell(
    point: Point,
    dataset_of: Callable[[Values], Dataset],
    sources: Sources,
    plan: Plan,
    parents: Parents,
) -> Cell:
    study, layers = point.study, point.layers()
    stated = {key: value for values in layers.values() for key, value in values.items()}
    given, seeds = settings_in(layers), _seeds(stated, study)
    axes = point.axes_searched()
    dataset = dataset_of(given)
    resolution = resolve_unchecked(given, dataset)
    refuse_conflicts(resolution)
    settings = resolution.settings

    def add(values: Values, seeds: list[int]) -> list[str]:
        resolved = resolve(values, dataset_of(values))
        runs = [
            identify(resolved.model_copy(update={"seed": seed}), sources, parents) for seed in seeds
        ]
        plan.runs.update((each.name, each) for run in runs for each in (run, *run.ancestors))
        return [run.name for run in runs]

    tried, most_trials = (
        math.prod(map(len, axes.values())),
        study.search.seeds if study.search else 0,
    )
    _check_size(len(plan.runs) + (len(seeds) + most_trials * (tried > 1)) * tried)
    # Choices that the method ignores are one choice: it is not said to have had more.
    choices, resolved_choices = {}, []
    for choice in product(axes):
        flat = resolve(given | choice, dataset).flat()
        resolved_choices.append(flat)
        choices[repr(flat)] = {key: value for key, value in choice.items() if key in flat}
    count = study.search.seeds if study.search and len(choices) > 1 else 0
    trial_seeds = [FIRST_TUNING_SEED + index for index in range(count)]
    trial = {"split": "validation", "anytime": "none", "probes": []}
    elsewhere = study.search.settings if study.search else {}
    if settings.anytime == "final" and study.search and study.search.metric != "incremental_acc":
        trial["anytime"] = "final"
    try:
        candidates = [
            Candidate(
                choice,
                add(given | elsewhere | choice | trial, trial_seeds) if count else [],
                add(given | choice, seeds),
            )
            for choice in choices.values()
        ]
    except NoCopyError as error:
        plan.skipped[error.needed] = str(error)
        candidates = []
    as_given = {key: value for key, value in settings.flat().items() if key in given}
    searched = [
        key
        for key in axes
        if len({repr(c.get(key)) for c in (*resolved_choices, resolved_choices[0] | as_given)}) > 1
    ]
    notices = overruled(layers) | ignored_values(resolution)
    for key, values in axes.items():
        if key in given and values != [given[key]] and (key in searched or len(values) == 1):
            notices[key] = "is given, and gives way to the search"
        elif key not in searched and len(values) > 1:
            notices[key] = "is searched in vain, since every value gives the same run"
    from_study = {key: source for source, values in layers.items() for key in values}
    return Cell(
        variant=point.name,
        label=str(stated["label"]),
        given=given,
        settings=settings,
        candidates=candidates,
        searched=searched,
        idle=list(without_effect(resolution)),
        notices=notices,
        origins={
            key: from_study[key] if source == GIVEN else source
            for key, source in origins(resolution).items()
            if source != "the default"
        },
        colour=_checked_colour(stated.get("colour")),
        maths=_maths_in(str(stated["label"])) if stated.get("maths") else [],
    )


def _maths_in(label: str) -> list[str]:
    spans = re.findall(r"\$[^$]+\$", label)
    whole = all(span.count("{") == span.count("}") and span.isprintable() for span in spans)
    if not (spans and whole and label.count("$") == 2 * len(spans)):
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


def _seeds(given: Values, study: Study) -> list[int]:
    """A cell's settings may give them too."""
    asked = [given["seed"]] if "seed" in given else study.grid.get("seed", study.seeds)
    seeds = validate(Study, {"seeds": given.get("seeds", asked)}).seeds
    if isinstance(seeds, int):
        _check_size(seeds)
        return list(range(seeds))
    if study.search and max(seeds) >= FIRST_TUNING_SEED:
        raise ReplaybenchError(f"'seeds' from {FIRST_TUNING_SEED} are for tuning. Use lower ones.")
    return list(dict.fromkeys(seeds))
