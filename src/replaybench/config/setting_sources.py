"""Where each of a run's settings came from, and which of the user's did not act."""

import itertools
from typing import Any

from replaybench.config.resolve import GIVEN, Resolution
from replaybench.plugins import registry
from replaybench.settings import DEFAULTS, SETTING_INFO
from replaybench.settings.options import OnlyIf


def origins(resolution: Resolution) -> dict[str, str]:
    """For each resolved setting, the last source that set it."""
    found = dict.fromkeys(resolution.settings.flat(), "the default")
    if resolution.settings.pool:
        found["pool"] = f"the selector {resolution.settings.selector}"
    for source, values in resolution.layers.items():
        found |= {
            key: source for key, value in values.items() if key in found and _is_set(key, value)
        }
    return found


def _is_set(key: str, value: Any) -> bool:
    return value is not None or key != "pool"


def without_effect(resolution: Resolution) -> dict[str, str]:
    """The settings and options that do nothing in this run. Each reason follows "no effect"."""
    settings, found = resolution.before_resets, {}
    overridden: dict[str, Any] = {}
    for _, values in itertools.takewhile(
        lambda layer: layer[0] != GIVEN, resolution.layers.items()
    ):
        overridden |= values
    for key, meaning in SETTING_INFO.items():
        states = [settings]
        if key in overridden and key in resolution.layers[GIVEN]:  # undoing a default is an effect
            states.append(settings.model_copy(update={key: overridden[key]}))
        for acts in reversed(meaning.acts):
            if not any(acts.when(state, resolution.chosen) for state in states):
                found[key] = acts.otherwise
    for key in settings.options:
        owner = key.rpartition(".")[0]
        for mark in registry.option_fields()[key].metadata:
            for name, wanted in mark.values.items() if isinstance(mark, OnlyIf) else ():
                if settings.options[f"{owner}.{name}"] != wanted:
                    found[key] = f"unless '{owner}.{name}' is {as_yaml(wanted)}"
    return found


def ignored_values(resolution: Resolution) -> dict[str, str]:
    """For each value that was given and does not act: why, as words that follow its key."""
    resolved, asked = resolution.settings.flat(), resolution.before_resets.flat()
    sources, idle, found = origins(resolution), without_effect(resolution), {}
    for key, value in resolution.layers[GIVEN].items():
        if key not in resolved:
            found[key] = f"has no effect, since the run does not use {key.rpartition('.')[0]}"
        elif sources[key].startswith("fixed") and value != asked[key]:
            found[key] = f"is {sources[key]}, at {as_yaml(asked[key])}"
        elif key in idle and value != _default(key):
            found[key] = f"has no effect {idle[key]}"
    return found


def _default(key: str) -> Any:
    return DEFAULTS[key] if key in DEFAULTS else registry.option_fields()[key].default


def as_yaml(value: Any) -> str:
    """As in YAML."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value)
