"""Turn the settings that a user gave into the full settings of a run, or refuse them."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError, unknown
from replaybench.plugins import registry
from replaybench.plugins.declarations import About
from replaybench.provenance.imports import PACKAGE
from replaybench.settings import DEFAULTS, SETTING_INFO, Settings, sizes
from replaybench.settings.datasets import Dataset
from replaybench.settings.evaluation import WITH_AN_ADAPTER
from replaybench.settings.field import Chosen
from replaybench.settings.inputs import AUGMENTATIONS, OWN
from replaybench.settings.other_names import unknown_name
from replaybench.settings.stream import CLASS_TASKS, DOMAINS
from replaybench.util.yamlfile import read_yaml

PER_TASK_POOL = 1000
TUNED_FILE = "tuned.yaml"
"""In a family's folder: the values that its paper's search chose."""
GIVEN = "given"

Values = dict[str, Any]
Layers = dict[str, Values]
"""Values by where they come from. Later ones win."""


@dataclass(frozen=True)
class Resolution:
    settings: Settings
    layers: Layers
    chosen: Chosen
    before_resets: Settings


def check_keys(keys: Iterable[str]) -> None:
    for key in keys:
        if key not in DEFAULTS and key not in registry.option_fields():
            raise unknown_name("setting", key, [*DEFAULTS, *registry.option_fields()])


def resolve(given: Mapping[str, Any], dataset: Dataset) -> Settings:
    resolution = resolve_unchecked(given, dataset)
    refuse_conflicts(resolution)
    return resolution.settings


def resolve_unchecked(given: Mapping[str, Any], dataset: Dataset) -> Resolution:
    """The settings may be unable to work together."""
    check_keys(given)
    layers = _layers(dict(given), dataset)
    settings = Settings.from_flat(_merged(layers))
    own = registry.of_run(settings)
    by_kind = {part.kind: part.about for part in reversed(own)}
    chosen = Chosen(
        dataset=dataset,
        method=by_kind["method"],
        selector=by_kind["selector"],
        scenario=by_kind["scenario"],
        adapter=by_kind.get("adapter"),
        all=tuple(part.about for part in own),
    )
    options = {
        f"{part.name}.{key}": value
        for part in own
        for key, value in settings.of(part.name, part.options).model_dump().items()
    }
    pool = chosen.selector.pool * settings.buffer
    if settings.selection == "per_task" and chosen.selector.staged:
        pool = PER_TASK_POOL
    filled = {"options": options, "probes": sorted(set(settings.probes))}
    settings = settings.model_copy(update=filled | {"pool": settings.pool or pool})
    resets = {
        key: meaning.unnamed
        for key, meaning in SETTING_INFO.items()
        for acts in meaning.acts
        if acts.resets and not acts.when(settings, chosen)
    }
    return Resolution(settings.model_copy(update=resets), layers, chosen, settings)


def _layers(given: Values, dataset: Dataset) -> Layers:
    method = registry.method_named(given.get("method", DEFAULTS["method"]), given)
    about = method.about
    suggested = {
        "the dataset": {"image_size": dataset.side, "tasks": dataset.tasks, "flip": dataset.flip},
        f"the method {method.name}": about.defaults,
    }
    if dataset.split_side:
        suggested["the study's other sizes"] = {"split_size": dataset.split_side}
    asked = Settings.from_flat(_merged(suggested) | given)
    registry.of_run(asked)  # a misspelt name is refused even where the method would ignore it
    if asked.augmentation in registry.every("augmentation"):
        own_policy = registry.find("augmentation", asked.augmentation)
        suggested[f"the augmentation {own_policy.name}"] = own_policy.about.defaults
    if usual := (scenario := registry.find("scenario", asked.scenario)).about.defaults:
        suggested[f"the scenario {scenario.name}"] = usual
    suggested |= _for_pretrained(asked, about, dataset, given)
    by_class = CLASS_TASKS in registry.find("scenario", asked.scenario).about.provides
    if by_class and asked.classes and asked.classes < _merged(suggested)["tasks"]:
        suggested["the number of classes"] = {"tasks": max(1, asked.classes // 2)}

    fixed: Layers = {}
    for kind in "scenario", "selector":
        part = registry.find(kind, about.fixed.get(kind, getattr(asked, kind)))
        fixed[f"fixed by the {kind} {part.name}"] = part.about.fixed
        if DOMAINS in part.about.provides and dataset.domains:
            fixed["fixed by the dataset's domains"] = {"tasks": dataset.domains}
    if listed := [label for task in asked.task_classes or () for label in task]:
        fixed["fixed by 'task_classes'"] = {
            "tasks": len(asked.task_classes or ()),
            "classes": max(2, len(listed)),
            "class_order": listed + sorted(set(range(dataset.classes)) - set(listed)),
            "first_classes": None,
        }
    if asked.buffer_per_class:
        classes = len(listed) or asked.classes or dataset.classes
        fixed["fixed by 'buffer_per_class'"] = {
            "buffer": asked.buffer_per_class * classes,
            "selector": "class_reservoir" if asked.selector == "reservoir" else asked.selector,
        }
    fixed[f"fixed by the method {method.name}"] = about.fixed
    if asked.adapter != "none":
        adapter = registry.find("adapter", asked.adapter)
        suggested = {f"the adapter {adapter.name}": adapter.about.defaults} | suggested
        fixed[f"fixed by the adapter {adapter.name}"] = WITH_AN_ADAPTER
    if about.stage:
        own = asked.of(method.name, method.options)
        fixed[f"fixed by the options of {method.name}"] = {k: v for k, v in own if k in DEFAULTS}
    searched = method.lineage[-1]
    tuned = _tuned(searched, asked.model_copy(update=_merged(fixed)), dataset)
    passed_on = _from_hosts(registry.of_run(asked), tuned, given)
    return suggested | {"the authors' search": tuned, "its host": passed_on, GIVEN: given} | fixed


def _for_pretrained(asked: Settings, about: About, dataset: Dataset, given: Values) -> Layers:
    """A pretrained model gets its own input, whatever suits the method's usual network."""
    layers: Layers = {}
    models = []
    if asked.is_pretrained:
        layers["the pretrained backbone"] = {"input_size": OWN, "normalize": OWN}
        models.append((asked.backbone, asked.backbone_weights, given.get("input_size")))
    selector = registry.find("selector", about.fixed.get("selector", asked.selector)).about
    if (selector.needs_features or asked.backbone == sizes.CACHED) and asked.encoder != "pixels":
        models.append((asked.encoder, asked.encoder_weights, asked.encoder_size))
    if dataset.side_for and (models or dataset.least_side) and "image_size" not in given:
        stored = max([dataset.least_side, *(dataset.side_for(*model) for model in models)])
        layers["the pretrained model's input"] = {"image_size": max(stored, dataset.side)}
        if not asked.is_pretrained and asked.backbone != sizes.CACHED:  # which keeps its usual size
            layers["the usual size"] = {
                "input_size": about.defaults.get("input_size", dataset.side)
            }
    return layers


def _from_hosts(used: list[registry.Plugin], tuned: Values, given: Values) -> Values:
    """An option that a subclass declares again takes what is said of its host's."""
    found: Values = {}
    for part in reversed(used):
        if part.host and not part.about.host:
            theirs = part.host.options.model_fields
            for name, field in part.options.model_fields.items():
                key = f"{part.host.name}.{name}"
                same_default = name in theirs and field.default == theirs[name].default
                said = (tuned if same_default else {}) | found | given
                if key in said:
                    found[f"{part.name}.{name}"] = said[key]
    return found


def _merged(layers: Layers) -> Values:
    return {key: value for values in layers.values() for key, value in values.items()}


def refuse_conflicts(resolution: Resolution) -> None:
    s = resolution.settings
    known = [*sizes.BUILT_IN, *registry.every("backbone")]
    if s.backbone not in known and not (sizes.from_timm(s.backbone) or sizes.from_hub(s.backbone)):
        raise unknown("backbone", s.backbone, known)
    if s.augmentation not in (policies := [*AUGMENTATIONS, *registry.every("augmentation")]):
        raise unknown("augmentation", s.augmentation, policies)
    if not set(resolution.chosen.selector.requires) <= set(resolution.chosen.method.provides):
        suited = methods_for(s.selector)
        raise ReplaybenchError(
            f"'selector: {s.selector}' cannot work with {s.method}. Use {' or '.join(suited)}."
        )
    if fault := next(s.faults(resolution.chosen), None):
        raise ReplaybenchError(fault)


def methods_for(selector: str) -> list[str]:
    about = registry.find("selector", selector).about
    return [
        name
        for name, method in registry.every("method").items()
        if set(about.requires) <= set(method.about.provides)
    ]


def _tuned(method: registry.Plugin, settings: Settings, dataset: Dataset) -> Values:
    """A column is a dataset, with "+" if it is augmented. A list follows `slots_per_class`."""
    table, chosen = _tuned_table(method.path.with_name(TUNED_FILE)), {}
    column = f"{settings.dataset}+" if settings.augment else settings.dataset
    for key, row in table.get("methods", {}).get(method.name, {}).items():
        if isinstance(value := row.get(column), list):
            by_size = dict(zip(table["slots_per_class"], value, strict=True))
            value = by_size.get(settings.buffer / dataset.classes, value[-1])
        if value is not None:
            chosen[key] = value
    return chosen


@functools.cache
def _tuned_table(file: Path) -> Values:
    return read_yaml(file) if file.is_relative_to(PACKAGE) and file.exists() else {}
