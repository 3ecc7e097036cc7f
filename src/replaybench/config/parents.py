"""Find the parent run whose weights a run starts from.

A parent is a pretraining, a shared first task, or the host: the run whose saved models a test-time
adapter is evaluated on.
"""

from typing import Any

from replaybench.plugins import registry
from replaybench.plugins.declarations import Parent
from replaybench.settings import Settings, affecting


def has_host(settings: Settings) -> bool:
    """Return whether the run trains nothing, and only adapts and evaluates another's models."""
    return settings.adapter != "none" and settings.test_mode != "carry_over"


def _stages(settings: Settings) -> dict[str, Parent]:
    """Return the methods that are trained before this run, the nearest first."""
    others = registry.of_run(settings)[1:]
    return {plugin.name: plugin.about.parent for plugin in others if plugin.about.parent}


def inherited_segments(settings: Settings, count: int) -> int:
    """Return how many of the stream's `count` segments the parent has trained."""
    if has_host(settings):
        return count
    return next((parent.segments for parent in _stages(settings).values()), 0)


def parent_settings(settings: Settings) -> dict[str, Any] | None:
    """Return the settings of a run's parent, or None if it has none.

    Only what can change the parent's weights is passed on, so that most runs share one parent.
    """
    flat = settings.flat()
    if has_host(settings):
        adaptation = affecting("adaptation")
        kept = {key: value for key, value in flat.items() if key not in adaptation}
        return kept | {"task_checkpoints": True}
    stages = _stages(settings)
    if not stages:
        return None
    name, parent = next(iter(stages.items()))
    shared = affecting(*parent.shares)
    plugins = [*stages, settings.backbone]
    given = {key: flat[key] for key in flat if key in shared or key.rpartition(".")[0] in plugins}
    renamed = {key: flat[childs_key] for key, childs_key in parent.renames.items()}
    return given | renamed | {"method": name}
