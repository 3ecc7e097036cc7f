"""Turn the settings a user gave into the full settings of a run, or refuse them."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from replaybench.data.catalog import Dataset
from replaybench.errors import unknown
from replaybench.models import sizes
from replaybench.plan import parts
from replaybench.plan.declare import About
from replaybench.plan.refusals import refuse_conflicts
from replaybench.plan.settings import DEFAULTS, Settings
from replaybench.plan.yamlfile import read_yaml

SEARCHED_SLOTS_PER_CLASS = (20, 50, 100)
PER_TASK_POOL = 1000
ADAPTED = {"anytime": "none", "predict_over": "seen", "task_checkpoints": False}
ADAPTER_KEYS = ("adapter_lr", "test_batch_size", "test_order", "test_mode")


def check_keys(keys: Iterable[str]) -> None:
    for key in keys:
        if key not in DEFAULTS and key not in parts.option_keys():
            raise unknown("setting", key, [*DEFAULTS, *parts.option_keys()])


def parts_of(settings: Settings) -> list[parts.Part]:
    named = [(kind, getattr(settings, kind)) for kind in ("method", "selector", "scenario")]
    named += [("probe", name) for name in settings.probes]
    named += [("method", "mae")] * bool(settings.pretrain_dataset)
    if settings.adapter != "none":
        named.append(("adapter", settings.adapter))
    if settings.backbone in parts.every("backbone"):
        named.append(("backbone", settings.backbone))
    found = [parts.find(*pair) for pair in named]
    return found + parts.used_by(found[0])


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
    if asked.adapter != "none":
        adapter = parts.find("adapter", asked.adapter).about
        base, fixed = adapter.defaults | base, fixed | ADAPTED
    if about.stage:
        own = asked.of(asked.method, parts.find("method", asked.method).options)
        fixed |= {key: value for key, value in own if key in DEFAULTS}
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
    refuse_conflicts(settings, dataset)
    return settings


def _without_effect(settings: Settings, selector: About) -> list[str]:
    """Keys to reset, so that two ways of asking for one run give one id."""
    keys = []
    cached = settings.backbone == sizes.CACHED
    if not settings.augment:
        keys += ["flip", "crop_padding", "crop_area", "unlabelled_crop_area"]
    if cached:
        keys += ["normalize", "center_crop", "input_size", "freeze_backbone"]
    if settings.input_size == settings.image_size:
        keys.append("input_size")
    if "/" not in settings.backbone:
        keys.append("pretrained")
    if settings.prompt_pool or not sizes.is_vit(settings.backbone):
        keys.append("pooling")
    if not settings.decoder and not settings.pretrain_dataset:
        keys += ["mask_ratio", "unlabelled_crop_area"]
    if not settings.prompt_pool:
        keys += ["prompt_length", "prompt_count"]
    if not parts.find("method", settings.method).about.budgeted:
        keys.append("budget_steps")
    if settings.adapter == "none":
        keys += ADAPTER_KEYS
    if settings.anytime != "sampled":
        keys.append("anytime_images")
    if not settings.scored_within_tasks:
        keys += ["anytime_every", "anytime_scope"]
    if settings.optimizer != "sgd":
        keys.append("momentum")
    if settings.epochs == 1:
        keys.append("reshuffle")
    if not selector.pool:
        keys.append("pool")
    if not selector.staged:
        keys += ["replay_pool", "selection"]
    if not selector.needs_features and not cached:
        keys += ["encoder", "encoder_size", "encoder_weights", "encoder_precision"]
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
