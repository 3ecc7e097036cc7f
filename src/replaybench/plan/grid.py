"""Expand a suite into cells and runs."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from replaybench.errors import ReplaybenchError, unknown
from replaybench.files import digest
from replaybench.plan import parts
from replaybench.plan.resolve import check_keys, resolve
from replaybench.plan.runs import Run, identify
from replaybench.plan.settings import DEFAULTS, Settings, validate
from replaybench.plan.sources import NoCopyError, Sources
from replaybench.plan.studies import Claim, Config, Figure, Own, Study, Suite, Table, Values

FIRST_TUNING_SEED = 1_000_000
MOST_RUNS = 100_000


@dataclass(frozen=True)
class Candidate:
    """One point of a cell's search; a cell that is not tuned has just one, with no trials."""

    choice: Values
    trials: list[str]
    finals: list[str]


@dataclass(frozen=True)
class Cell:
    variant: str
    label: str
    given: Values
    settings: Settings
    candidates: list[Candidate]
    """Empty if the data is not on this machine."""

    @property
    def tuned(self) -> bool:
        return len(self.candidates) > 1

    @property
    def trials(self) -> list[str]:
        return [name for candidate in self.candidates for name in candidate.trials]

    def value(self, key: str) -> Any:
        """Where the cell stands on an axis, even one that its method ignores."""
        if key == "method":
            return self.variant
        return self.given[key] if key in self.given else self.settings.flat().get(key)

    def matches(self, wanted: Values) -> bool:
        return all(_among(self.value(key), value) for key, value in wanted.items())


@dataclass(frozen=True)
class StudyPlan:
    name: str
    study: Study
    cells: list[Cell]

    @property
    def axes(self) -> list[str]:
        """The settings that tell cells apart, the method first."""
        keys = ["method", *self.study.grid, *itertools.chain(*self.study.include)]
        return [key for key in dict.fromkeys(keys) if key != "seed"]


@dataclass(frozen=True)
class Plan:
    name: str
    suite: Suite
    own: Own
    studies: list[StudyPlan] = field(default_factory=list)
    runs: dict[str, Run] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why the cells that need a dataset or a pretrained model cannot run, by its name."""

    def tuning_key(self, study: StudyPlan) -> str:
        """Names a study's search; it changes when the trials do."""
        keep = self.suite.on_code_change == "keep"
        trials = [
            [
                [self.runs[name].run_id if keep else name for name in c.trials]
                for c in cell.candidates
            ]
            for cell in study.cells
        ]
        metric = {study.study.search.metric} - {"final_acc"} if study.study.search else ()
        return f"{study.name}-{digest([*trials, *metric])}"


def make_plan(config: Config, sources: Sources, suite: str | None = None) -> Plan:
    name = suite or config.suite
    if name not in config.suites:
        raise unknown("suite", name, config.suites)
    plan = Plan(name, config.suites[name], config.own)
    for study_name in dict.fromkeys(plan.suite.studies):
        study = config.studies[study_name]
        try:
            _check_references(study, config.variants)
            _check_size(len(plan.runs) + _least_runs(study))
            cells = [_cell(at, study, config.variants, sources, plan) for at in _points(study)]
            if not cells:
                raise ReplaybenchError("'exclude' removes every cell. Narrow it.")
        except ReplaybenchError as error:
            raise ReplaybenchError(f"study {study_name}: {error}") from None
        plan.studies.append(StudyPlan(study_name, study, cells))
    return plan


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


def _among(value: Any, wanted: Any) -> bool:
    return value == wanted or (isinstance(wanted, list) and value in wanted)


def _meets(point: Values, study: Study, rule: Values) -> bool:
    values = DEFAULTS | study.settings | point
    return all(_among(values.get(key), wanted) for key, wanted in rule.items())


def _product(grid: Mapping[str, list[Any]]) -> Iterator[Values]:
    return (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))


def _points(study: Study) -> list[Values]:
    """The grid less `exclude`, then each `include` crossed with the axes that it leaves open."""
    grid = {key: values for key, values in study.grid.items() if key != "seed"}
    points = [
        point
        for point in _product(grid)
        if not any(_meets(point, study, rule) for rule in study.exclude)
    ]
    for extra in study.include:
        points += _product(grid | {key: [value] for key, value in extra.items()})
    return list({digest(repr(sorted(point.items()))): point for point in points}.values())


def _check_references(study: Study, variants: dict[str, Values]) -> None:
    uses: list[Table | Figure | Claim] = [*study.tables, *study.figures, *study.claims]
    filters = [*study.exclude, *(use.where for use in uses)]
    filters += [adjustment.where for adjustment in study.cells]
    check_keys(itertools.chain(*filters, *(table.columns for table in study.tables)))
    check_keys(figure.x for figure in study.figures)
    names = [*study.overrides, *(study.search.methods if study.search else ())]
    for claim in study.claims:
        check_keys([claim.axis, *(claim.more_than or ())])
        for name in claim.method, claim.beats:
            if claim.axis == "method" and (name != "all" or name == claim.method):
                _variant(name, variants)
            elif claim.axis in ("selector", "adapter") and name != DEFAULTS[claim.axis]:
                parts.find(claim.axis, name)
    for rule in filters:
        named = rule.get("method", [])
        names += named if isinstance(named, list) else [named]
    for name in names:
        _variant(name, variants)


def _variant(name: Any, variants: dict[str, Values]) -> Values:
    if not isinstance(name, str) or (name not in variants and name not in parts.every("method")):
        raise unknown("method", name, [*variants, *parts.every("method")])
    if name in variants:
        return {"label": name} | variants[name]
    return {"method": name, "label": parts.find("method", name).about.label}


def _cell(
    point: Values, study: Study, variants: dict[str, Values], sources: Sources, plan: Plan
) -> Cell:
    name = (DEFAULTS | study.settings | point)["method"]
    variant = _variant(name, variants)
    names = dict.fromkeys([variant.get("method", DEFAULTS["method"]), name])
    given = study.settings | point | {"method": DEFAULTS["method"]} | variant
    axes = dict(study.search.grid) if study.search else {}
    for each in names:
        given |= study.overrides.get(each, {})
        axes |= study.search.methods.get(each, {}) if study.search else {}
    for adjustment in study.cells:
        given |= adjustment.settings if _meets(point, study, adjustment.where) else {}
    label = str(given.pop("label"))
    seeds = _seeds(given, study)

    dataset_name = given.get("dataset", DEFAULTS["dataset"])
    dataset = sources.dataset(dataset_name)
    settings = resolve(given, dataset)

    def add(values: Values, seeds: list[int]) -> list[str]:
        resolved = resolve(values, dataset)
        runs = [identify(resolved.model_copy(update={"seed": seed}), sources) for seed in seeds]
        plan.runs.update((each.name, each) for run in runs for each in (run, *run.ancestors))
        return [run.name for run in runs]

    _check_size(len(plan.runs) + len(seeds) * math.prod(map(len, axes.values())))
    # Choices that the method ignores are one choice: it is not said to have had more.
    choices = {}
    for choice in _product(axes):
        flat = resolve(given | choice, dataset).flat()
        choices[repr(flat)] = {key: value for key, value in choice.items() if key in flat}
    count = study.search.seeds if study.search and len(choices) > 1 else 0
    trial_seeds = [FIRST_TUNING_SEED + index for index in range(count)]
    trial = {"split": "validation", "anytime": "none", "probes": []}
    if settings.anytime == "final" and study.search and study.search.metric != "incremental_acc":
        trial["anytime"] = "final"
    try:
        candidates = [
            Candidate(choice, add(given | choice | trial, trial_seeds), add(given | choice, seeds))
            for choice in choices.values()
        ]
    except NoCopyError as error:
        plan.skipped[error.needed] = str(error)
        candidates = []
    return Cell(name, label, given, settings, candidates)


def _seeds(given: Values, study: Study) -> list[int]:
    """Take the seeds out of a cell's settings, where they may also be given."""
    asked = [given.pop("seed")] if "seed" in given else study.grid.get("seed", study.seeds)
    seeds = validate(Study, {"seeds": given.pop("seeds", asked)}).seeds
    if isinstance(seeds, int):
        _check_size(seeds)
        return list(range(seeds))
    if study.search and max(seeds) >= FIRST_TUNING_SEED:
        raise ReplaybenchError(f"'seeds' from {FIRST_TUNING_SEED} are for tuning. Use lower ones.")
    return list(dict.fromkeys(seeds))
