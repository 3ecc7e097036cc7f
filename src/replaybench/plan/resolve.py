"""Turn the settings a user gave into the full settings of a run, or refuse them."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from replaybench.data.catalog import Dataset
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan import parts
from replaybench.plan.declare import About
from replaybench.plan.settings import DEFAULTS, Settings
from replaybench.plan.yamlfile import read_yaml

SEARCHED_SLOTS_PER_CLASS = (20, 50, 100)
PER_TASK_POOL = 1000


def check_keys(keys: Iterable[str]) -> None:
    for key in keys:
        if key not in DEFAULTS and key not in parts.option_keys():
            raise unknown("setting", key, [*DEFAULTS, *parts.option_keys()])


def parts_of(settings: Settings) -> list[parts.Part]:
    named = [(kind, getattr(settings, kind)) for kind in ("method", "selector", "scenario")]
    return [parts.find(*pair) for pair in named + [("probe", name) for name in settings.probes]]


def resolve(given: Mapping[str, Any], dataset: Dataset) -> Settings:
    """Later wins: dataset, method's defaults, authors' choices, `given`, what a part fixes."""
    check_keys(given)
    about = parts.find("method", given.get("method", DEFAULTS["method"])).about
    base = {"image_size": dataset.side, "tasks": dataset.tasks, "flip": dataset.flip}
    base |= about.defaults
    asked = Settings.from_flat({**base, **given})
    parts_of(asked)  # a misspelt name is refused even where the method would ignore it
    fixed = parts.find("scenario", about.fixed.get("scenario", asked.scenario)).about.fixed
    selector = parts.find("selector", about.fixed.get("selector", asked.selector)).about
    fixed = {**fixed, **selector.fixed, **about.fixed}
    chosen = _authors_choice(asked.model_copy(update=fixed), dataset)
    settings = Settings.from_flat({**base, **chosen, **given, **fixed})

    options = {
        f"{part.name}.{key}": value
        for part in parts_of(settings)
        for key, value in settings.of(part.name, part.options).model_dump().items()
    }
    update: dict[str, Any] = {"options": options, "probes": sorted(set(settings.probes))}
    per_task = settings.selection == "per_task" and selector.staged
    update["pool"] = settings.pool or (
        PER_TASK_POOL if per_task else selector.pool * settings.buffer
    )
    update |= {key: DEFAULTS[key] for key in _without_effect(settings, selector)}
    settings = settings.model_copy(update=update)
    _check(settings, dataset)
    return settings


def _without_effect(settings: Settings, selector: About) -> list[str]:
    """Keys to reset, so that two ways of asking for one run give one id."""
    keys = [] if settings.augment else ["flip", "crop_padding"]
    if settings.anytime != "sampled":
        keys.append("anytime_images")
    if settings.anytime == "none":
        keys += ["anytime_every", "anytime_scope"]
    if settings.optimizer != "sgd":
        keys.append("momentum")
    if settings.epochs == 1:
        keys.append("reshuffle")
    if not selector.pool:
        keys.append("pool")
    if not selector.staged:
        keys += ["replay_pool", "selection"]
    if not selector.needs_features:
        keys += ["encoder", "encoder_size", "encoder_weights"]
    return keys


@functools.cache
def _authors() -> dict[str, Any]:
    return read_yaml(Path(__file__).with_name("authors.yaml"))


def _authors_choice(settings: Settings, dataset: Dataset) -> dict[str, Any]:
    column = settings.dataset + ("+" if settings.augment else "")
    chosen = {}
    for key, row in _authors().get(settings.method, {}).items():
        if isinstance(value := row.get(column), list):
            by_size = dict(zip(SEARCHED_SLOTS_PER_CLASS, value, strict=True))
            value = by_size.get(settings.buffer / dataset.classes, value[-1])  # type: ignore[call-overload]
        if value is not None:
            chosen[key] = value
    return chosen


def _check(settings: Settings, dataset: Dataset) -> None:
    s, classes = settings, dataset.classes
    about = parts.find("method", s.method).about
    order = s.class_order
    needs_tasks = about.needs_tasks or s.warm_first_task or s.options.get("er.balanced")
    selector = parts.find("selector", s.selector).about
    faults = {
        f"'selector: {s.selector}' cannot work with {s.method}. "
        f"Use {' or '.join(selector.methods)}.": (
            selector.methods and s.method not in selector.methods
        ),
        f"'selector: {s.selector}' needs gradients at a linear head. Add 'head: linear'.": (
            selector.needs_linear_head and s.head != "linear"
        ),
        f"'selector: {s.selector}' chooses where a segment ends, and 'scenario: {s.scenario}' has "
        "only one. Use 'scenario: chunked' or 'selector: reservoir'.": (
            selector.staged and s.scenario in ("blurry", "mixed")
        ),
        f"'selection: per_task' needs 'scenario: disjoint' and a slot per task, {s.tasks}.": (
            s.selection == "per_task" and (s.scenario != "disjoint" or s.buffer < s.tasks)
        ),
        f"'predict_over: task' needs tasks, which 'scenario: {s.scenario}' lacks.": (
            s.predict_over == "task" and s.scenario == "blurry"
        ),
        "the encoder pixels has no weights. Remove 'encoder_weights'.": (
            s.encoder == "pixels" and s.encoder_weights
        ),
        f"'tasks' cannot be {s.tasks}: {s.dataset} has {classes} classes. Use at most that many.": (
            s.tasks > classes
        ),
        f"'class_order' must list each label from 0 to {classes - 1} once.": (
            isinstance(order, list) and sorted(order) != list(range(classes))
        ),
        f"'stop_after_task' cannot be {s.stop_after_task}: use at most 'tasks', {s.tasks}.": (
            (s.stop_after_task or 0) > s.tasks
        ),
        f"'buffer' cannot be 0 for {s.method}. Give it slots, or use the method finetune.": (
            s.buffer == 0 and "buffer" not in about.fixed
        ),
        f"'buffer' cannot be {s.buffer}: {s.selector} needs a slot per class, {classes}.": (
            s.selector == "first_per_class" and s.buffer < classes
        ),
        f"{s.method} with these settings needs task boundaries, which 'scenario: {s.scenario}' "
        "lacks. Use 'scenario: disjoint' or exclude this cell.": (
            needs_tasks and s.scenario != "disjoint"
        ),
        f"'crop_padding' cannot be {s.crop_padding}: keep it below 'image_size'.": (
            s.crop_padding >= s.image_size
        ),
        "the probe buffer_overlap needs held-out images. Add 'split: validation'.": (
            "buffer_overlap" in s.probes and s.split != "validation"
        ),
    }
    for message, found in faults.items():
        if found:
            raise ReplaybenchError(message)
