"""Shrink a plan to a smoke test: each distinct configuration once, on a few images.

The small runs read small dataset caches, which are cut from the real ones. So whatever is made
from a cache, such as streams, validation splits and features, is small too.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from replaybench.errors import ReplaybenchError
from replaybench.plan import estimate
from replaybench.plan.grid import Cell, Plan, StudyPlan
from replaybench.plan.runs import Run, make_run
from replaybench.plan.sources import Sources, Weights
from replaybench.plan.studies import Values
from replaybench.plugins import registry
from replaybench.settings import affecting
from replaybench.settings.datasets import DATASETS, Dataset, Source
from replaybench.settings.sizes import CACHED
from replaybench.settings.stream import CLASS_TASKS
from replaybench.util.files import digest

NOTE = "Smoke test on a few images: these are not results."
TRAIN_PER_CLASS, CLASSES_PER_TASK = 4, 2
LIMITS = {"batch_size": 4, "replay_batch_size": 4, "epochs": 2, "repeats": 2, "budget_steps": 3}
LARGE_NETWORK = 3e9  # multiply-adds per image
LARGE_LIMITS = {"epochs": 1, "budget_steps": 1}
BUDGETED_LIMITS = {"batch_size": 6}  # such a batch also pays for second views and a teacher
SCORING_BUDGET = 6e9  # multiply-adds per image, times the square of the number of tasks
MOST_CELLS = 100
COMBINED = {"method", "selector", "adapter", "scenario", "backbone", "augment"} | affecting(
    "watching"
)
"""In a suite of over MOST_CELLS cells, built-in code on named datasets is tried in each combination
of these settings, and with each value of any other once on each network. On a large network,
only the data and `freeze_backbone` are among those others."""
Choices = frozenset[tuple[str, str]]
"""A run's settings, as pairs of a key and the text of its value."""


@dataclass(frozen=True)
class Cut:
    """How much of a dataset a small run keeps."""

    classes: int
    periods: int
    """The spans of time, for a scenario that follows time. Otherwise 0."""


class SmallSources(Sources):
    """Presents each dataset as the few images that a smoke test uses."""

    def __init__(self, full: Sources, cut: Cut, cut_from: dict[str, Source]):
        """`cut_from` gains the real source of each small one, by the small one's key."""
        super().__init__(full.project)
        self._full, self._cut, self._cut_from = full, cut, cut_from

    def dataset(self, name: object) -> Dataset:
        """Return the dataset, with fewer classes."""
        full = self._full.dataset(name)
        return replace(
            full, classes=min(full.classes, self._cut.classes), domains=self._cut.periods
        )

    def source(self, name: str, side: int, split_side: int | None = None) -> Source:
        """Return the source of the small dataset cache."""
        full = self._full.source(name, side, split_side)
        classes, periods = min(full.classes, self._cut.classes), self._cut.periods
        small = replace(
            full,
            fingerprint=digest([full.fingerprint, classes, periods, TRAIN_PER_CLASS], 16),
            classes=classes,
            train_images=classes * TRAIN_PER_CLASS * max(1, periods),
            domains=periods,
        )
        self._cut_from[small.key] = full
        return small

    def weights(self, key: str, name: str) -> Weights:
        """Return the same weights as the full plan has."""
        return self._full.weights(key, name)

    def scored_hashes(self, source: Source, side: int, split: str) -> set[str]:
        """Return nothing, since the full plan has been checked for leaks."""
        return set()


class _Shrinker:
    """Builds a smoke test's plan, study by study."""

    def __init__(self, full: Plan, sources: Sources):
        self.full, self.sources = full, sources
        changes: Values = {"note": NOTE, "findings": {}, "scoreboard": None}
        changes |= {"on_code_change": "rerun", "reuse_baselines": False}
        suite = full.suite.model_copy(update=changes)
        self.plan = Plan(full.name, suite, full.own, skipped=full.skipped, smoke=True)
        self._is_long = sum(len(study.cells) for study in full.studies) > MOST_CELLS
        # The small runs by their COMBINED choices, and the choices tried on each backbone.
        self._runs = defaultdict[Choices, dict[Choices, Run]](dict)
        self._tried = defaultdict[str, set[tuple[str, str]]](set)

    def study(self, study: StudyPlan) -> StudyPlan:
        try:
            return replace(study, cells=[self._cell(cell) for cell in study.cells])
        except ReplaybenchError as error:
            raise ReplaybenchError(f"study {study.name}, as a smoke test: {error}") from None

    def _cell(self, cell: Cell) -> Cell:
        candidates = [
            replace(each, finals=self._one_seed(each.finals), trials=self._one_seed(each.trials))
            for each in cell.candidates
        ]
        return replace(cell, candidates=candidates)

    def _one_seed(self, names: list[str]) -> list[str]:
        return [self._small(self.full.runs[name]).name for name in names[:1]]

    def _small(self, run: Run) -> Run:
        """Return a new small run if it would try something new, or else the most similar one."""
        values, cut = _small_settings(run)
        is_custom = bool(run.user_plugins) or run.source.dataset not in DATASETS
        choices = combined = _choices(run, values)
        if self._is_long and not is_custom:
            combined = _only(choices, COMBINED)
            if run.settings.backbone != CACHED and estimate.multiply_adds(run) > LARGE_NETWORK:
                combined = _only(choices, COMBINED - {"scenario"})
                choices = _only(choices, COMBINED | {"dataset", "split", "freeze_backbone"})
        alike = self._runs[combined]
        tried = self._tried[run.settings.backbone]
        if not alike or not choices <= tried:
            small = make_run(values, SmallSources(self.sources, cut, self.plan.cut_from))
            self.plan.runs.update((each.name, each) for each in (small, *small.ancestors))
            alike[choices] = small
            tried.update(choices)
        return alike[max(alike, key=lambda other: len(other & choices))]


def smoke_plan(full: Plan, sources: Sources) -> Plan:
    """Return the plan with the same studies and cells, whose runs are small and have one seed."""
    shrinker = _Shrinker(full, sources)
    shrinker.plan.studies.extend(map(shrinker.study, full.studies))
    return shrinker.plan


def _only(choices: Choices, keys: set[str]) -> Choices:
    return frozenset(choice for choice in choices if choice[0] in keys)


def _choices(run: Run, values: Values) -> Choices:
    """The small run's settings, in which all values of a built-in rate or weight count as one.

    0 and 1 often switch code on or off, so they stay apart.
    """
    users = {plugin.name for plugin in run.user_plugins}
    choices = set()
    for key, value in values.items():
        is_magnitude = isinstance(value, float) and value not in (0, 1)
        if is_magnitude and key.rpartition(".")[0] not in users:
            choices.add((key, "some"))
        elif key != "seed":
            choices.add((key, repr(value)))
    return frozenset(choices)


def _small_settings(run: Run) -> tuple[Values, Cut]:
    """Shrink a run's data, batches and epochs. The network and its input stay as they are."""
    settings, per_image = run.settings, estimate.multiply_adds(run)
    affordable_tasks = max(2, math.isqrt(int(SCORING_BUDGET / per_image)))
    values, cut = _small_stream(run, affordable_tasks)
    limits = LIMITS | {"buffer": 2 * cut.classes, "pool": 4 * cut.classes, "anytime_every": 1}
    if registry.method_of(settings).about.schedule == "budgeted":
        limits |= BUDGETED_LIMITS
    if per_image > LARGE_NETWORK:
        limits |= LARGE_LIMITS
        if not cut.periods:
            values["train_per_class"] = 2
    limits |= _option_limits(run, limits | {"classes": CLASSES_PER_TASK})
    values = settings.flat() | values
    for key, limit in limits.items():
        if type(values.get(key)) is int:
            values[key] = min(values[key], limit)
    values["pool"] = values["pool"] or None
    return values, cut


def _option_limits(run: Run, limits: dict[str, int]) -> dict[str, int]:
    """Limit the plugin options that are named like a limited setting, or in `About.tiny`."""
    options = run.settings.options
    names = {key: key.rpartition(".")[2] for key in options}
    found = {key: limits[name] for key, name in names.items() if name in limits}
    for plugin in registry.of_run(run.settings):
        for key, value in plugin.about.tiny.items():
            if key in options and type(value) is int:
                found[key] = min(value, found.get(key, value))
    return found


def _small_stream(run: Run, affordable_tasks: int) -> tuple[Values, Cut]:
    """Shrink a run's classes. It keeps all its tasks if affordable, or if it has a user plugin."""
    s = run.settings
    scenario = registry.find("scenario", s.scenario).about
    tasks = s.tasks if run.user_plugins else min(s.tasks, affordable_tasks)
    available, first = s.classes or run.source.classes, None
    if CLASS_TASKS not in scenario.provides or s.tasks == 1:
        classes = CLASSES_PER_TASK * min(3, affordable_tasks)
    elif s.first_classes:
        first = min(s.first_classes, 2 * CLASSES_PER_TASK)
        later = min((available - s.first_classes) // (s.tasks - 1), CLASSES_PER_TASK)
        classes = first + later * (tasks - 1)
    else:
        classes = CLASSES_PER_TASK * tasks
    values = dict.fromkeys(["classes", "task_classes", "train_per_class", "test_per_class"])
    values |= {
        "tasks": tasks,
        "first_classes": first,
        "stop_after_task": s.stop_after_task and min(s.stop_after_task, tasks),
        "class_order": "sorted" if isinstance(s.class_order, list) else s.class_order,
    }
    return values, Cut(min(classes, available), tasks if scenario.needs_times else 0)
