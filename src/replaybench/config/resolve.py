"""Turn the settings that a user gave into the full settings of a run, or refuse them.

The values come in layers, each overriding those before it: the defaults of the dataset and the
plugins, the values that a method's authors tuned, the user's, and those that a plugin fixes.
"""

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
from replaybench.settings.field import Declarations
from replaybench.settings.inputs import AUGMENTATIONS, OWN
from replaybench.settings.other_names import unknown_name
from replaybench.settings.stream import CLASS_TASKS, DOMAINS
from replaybench.util.yamlfile import read_yaml

PER_TASK_POOL = 1000
TUNED_FILE = "tuned.yaml"
"""In a folder of built-in methods: the hyperparameters that their paper's search chose."""
GIVEN = "given"
"""The name of the layer that holds the user's values."""

Values = dict[str, Any]
Layers = dict[str, Values]
"""Values by where they come from. Later ones win."""


@dataclass(frozen=True)
class Resolution:
    """A run's full settings, and where they came from."""

    settings: Settings
    layers: Layers
    declared: Declarations
    before_resets: Settings
    """`settings`, before those that have no effect were reset."""


def check_keys(keys: Iterable[str]) -> None:
    """Raise an error for a key that is neither a setting nor an option of a plugin."""
    for key in keys:
        if key not in DEFAULTS and key not in registry.option_fields():
            raise unknown_name("setting", key, [*DEFAULTS, *registry.option_fields()])


def resolve(given: Mapping[str, Any], dataset: Dataset) -> Settings:
    """Return a run's full settings, or raise an error if they are invalid or in conflict."""
    resolution = resolve_unchecked(given, dataset)
    refuse_conflicts(resolution)
    return resolution.settings


def resolve_unchecked(given: Mapping[str, Any], dataset: Dataset) -> Resolution:
    """Work out a run's full settings, without checking that they can work together."""
    check_keys(given)
    layers = _layers(dict(given), dataset)
    settings = Settings.from_flat(_merged(layers))
    plugins = registry.of_run(settings)
    by_kind = {plugin.kind: plugin.about for plugin in reversed(plugins)}
    declared = Declarations(
        dataset=dataset,
        method=by_kind["method"],
        selector=by_kind["selector"],
        scenario=by_kind["scenario"],
        adapter=by_kind.get("adapter"),
        all=tuple(plugin.about for plugin in plugins),
    )
    options = {
        f"{plugin.name}.{key}": value
        for plugin in plugins
        for key, value in settings.of(plugin.name, plugin.options).model_dump().items()
    }
    pool = declared.selector.pool * settings.buffer
    if settings.selection == "per_task" and declared.selector.staged:
        pool = PER_TASK_POOL
    probes = sorted(set(settings.probes))
    filled = {"options": options, "probes": probes, "pool": settings.pool or pool}
    settings = settings.model_copy(update=filled)
    resets = {
        key: info.id_default
        for key, info in SETTING_INFO.items()
        for condition in info.conditions
        if condition.resets and not condition.holds(settings, declared)
    }
    return Resolution(settings.model_copy(update=resets), layers, declared, settings)


def _layers(given: Values, dataset: Dataset) -> Layers:
    """Return all layers of values, from the lowest priority to the highest."""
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
        augmentation = registry.find("augmentation", asked.augmentation)
        suggested[f"the augmentation {augmentation.name}"] = augmentation.about.defaults
    scenario = registry.find("scenario", asked.scenario)
    suggested[f"the scenario {scenario.name}"] = scenario.about.defaults
    suggested |= _for_pretrained(asked, about, dataset, given)
    by_class = CLASS_TASKS in scenario.about.provides
    if by_class and asked.classes and asked.classes < _merged(suggested)["tasks"]:
        suggested["the number of classes"] = {"tasks": max(1, asked.classes // 2)}
    if asked.adapter != "none":
        adapter = registry.find("adapter", asked.adapter)
        suggested = {f"the adapter {adapter.name}": adapter.about.defaults} | suggested
    fixed = _fixed_layers(asked, method, dataset)
    tuned = _tuned(method.lineage[-1], asked.model_copy(update=_merged(fixed)), dataset)
    passed_on = _from_hosts(registry.of_run(asked), tuned, given)
    return suggested | {"the authors' search": tuned, "its host": passed_on, GIVEN: given} | fixed


def _fixed_layers(asked: Settings, method: registry.Plugin, dataset: Dataset) -> Layers:
    """Return the values that override the user's, because a plugin or a setting dictates them."""
    about = method.about
    fixed: Layers = {}
    for kind in "scenario", "selector":
        plugin = registry.find(kind, about.fixed.get(kind, getattr(asked, kind)))
        fixed[f"fixed by the {kind} {plugin.name}"] = plugin.about.fixed
        if DOMAINS in plugin.about.provides and dataset.domains:
            fixed["fixed by the dataset's domains"] = {"tasks": dataset.domains}
    listed = [label for task in asked.task_classes or () for label in task]
    if listed:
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
        # Each task's adapter starts afresh, so earlier ones can be skipped unless they carry over.
        once = asked.anytime == "final" and asked.test_mode != "carry_over"
        last_only = {"anytime": "final"} if once else {}
        fixed[f"fixed by the adapter {asked.adapter}"] = WITH_AN_ADAPTER | last_only
    if about.stage:
        own = asked.of(method.name, method.options)
        fixed[f"fixed by the options of {method.name}"] = {k: v for k, v in own if k in DEFAULTS}
    return fixed


def _for_pretrained(asked: Settings, about: About, dataset: Dataset, given: Values) -> Layers:
    """Return the defaults that give a pretrained model the input that it was trained on."""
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
    """Return the values of a base's options, for the options that a subclass declares again."""
    found: Values = {}
    for plugin in reversed(used):
        if plugin.host and not plugin.about.host:
            theirs = plugin.host.options.model_fields
            for name, field in plugin.options.model_fields.items():
                key = f"{plugin.host.name}.{name}"
                same_default = name in theirs and field.default == theirs[name].default
                values = (tuned if same_default else {}) | found | given
                if key in values:
                    found[f"{plugin.name}.{name}"] = values[key]
    return found


def _merged(layers: Layers) -> Values:
    return {key: value for values in layers.values() for key, value in values.items()}


def refuse_conflicts(resolution: Resolution) -> None:
    """Raise an error for the first way in which the settings cannot work together."""
    s = resolution.settings
    known = [*sizes.BUILT_IN, *registry.every("backbone")]
    if s.backbone not in known and not (sizes.from_timm(s.backbone) or sizes.from_hub(s.backbone)):
        raise unknown("backbone", s.backbone, known)
    policies = [*AUGMENTATIONS, *registry.every("augmentation")]
    if s.augmentation not in policies:
        raise unknown("augmentation", s.augmentation, policies)
    if not set(resolution.declared.selector.requires) <= set(resolution.declared.method.provides):
        suited = methods_for(s.selector)
        raise ReplaybenchError(
            f"'selector: {s.selector}' cannot work with {s.method}. Use {' or '.join(suited)}."
        )
    if message := next(s.conflicts(resolution.declared), None):
        raise ReplaybenchError(message)


def methods_for(selector: str) -> list[str]:
    """Return the names of the methods that provide what a selector requires."""
    about = registry.find("selector", selector).about
    return [
        name
        for name, method in registry.every("method").items()
        if set(about.requires) <= set(method.about.provides)
    ]


def _tuned(method: registry.Plugin, settings: Settings, dataset: Dataset) -> Values:
    """Return the hyperparameters that a method's authors tuned for this dataset and buffer size.

    A column of the table is a dataset, with "+" if it is augmented. A list has a value for each
    buffer size in `slots_per_class`.
    """
    table = _tuned_table(method.path.with_name(TUNED_FILE))
    values = {}
    column = f"{settings.dataset}+" if settings.augment else settings.dataset
    for key, row in table.get("methods", {}).get(method.name, {}).items():
        value = row.get(column)
        if isinstance(value, list):
            by_size = dict(zip(table["slots_per_class"], value, strict=True))
            value = by_size.get(settings.buffer / dataset.classes, value[-1])
        if value is not None:
            values[key] = value
    return values


@functools.cache
def _tuned_table(file: Path) -> Values:
    return read_yaml(file) if file.is_relative_to(PACKAGE) and file.exists() else {}
