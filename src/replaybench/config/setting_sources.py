"""Say where each of a run's settings came from, and which of the user's have no effect."""

import json
from typing import Any

from replaybench.config.resolve import GIVEN, Resolution
from replaybench.plugins import registry
from replaybench.settings import DEFAULTS, SETTING_INFO
from replaybench.settings.options import OnlyIf


def origins(resolution: Resolution) -> dict[str, str]:
    """Return the source of each resolved setting, such as "the dataset"."""
    found = dict.fromkeys(resolution.settings.flat(), "the default")
    if resolution.settings.pool:
        found["pool"] = f"the selector {resolution.settings.selector}"
    for source, values in resolution.layers.items():
        for key, value in values.items():
            if key in found and (key, value) != ("pool", None):
                found[key] = source
    return found


def without_effect(resolution: Resolution) -> dict[str, str]:
    """Return the settings and options that do nothing in this run, each with the reason.

    A reason continues the sentence "It has no effect ...".
    """
    settings = resolution.before_resets
    defaults: dict[str, Any] = {}
    for source, values in resolution.layers.items():
        if source == GIVEN:
            break
        defaults |= values
    found = {}
    for key, info in SETTING_INFO.items():
        states = [settings]
        if key in defaults and key in resolution.layers[GIVEN]:  # undoing a default is an effect
            states.append(settings.model_copy(update={key: defaults[key]}))
        for condition in reversed(info.conditions):
            if not any(condition.holds(state, resolution.declared) for state in states):
                found[key] = condition.otherwise
    for key in settings.options:
        plugin = key.rpartition(".")[0]
        metadata = registry.option_fields()[key].metadata
        for only_if in [each for each in metadata if isinstance(each, OnlyIf)]:
            for name, wanted in only_if.values.items():
                if settings.options[f"{plugin}.{name}"] != wanted:
                    found[key] = f"unless '{plugin}.{name}' is {as_yaml(wanted)}"
    return found


def ignored_values(resolution: Resolution) -> dict[str, str]:
    """Return the user's keys whose values are ignored, each with the reason, to follow the key."""
    resolved, asked = resolution.settings.flat(), resolution.before_resets.flat()
    sources = origins(resolution)
    reasons = without_effect(resolution)
    found = {}
    for key, value in resolution.layers[GIVEN].items():
        if key not in resolved:
            found[key] = f"has no effect, since the run does not use {key.rpartition('.')[0]}"
        elif sources[key].startswith("fixed") and value != asked[key]:
            found[key] = f"is {sources[key]}, at {as_yaml(asked[key])}"
        elif key in reasons and value != _default(key):
            found[key] = f"has no effect {reasons[key]}"
    return found


def _default(key: str) -> Any:
    return DEFAULTS[key] if key in DEFAULTS else registry.option_fields()[key].default


def as_yaml(value: Any) -> str:
    """Return a value as a user would write it in YAML."""
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)
