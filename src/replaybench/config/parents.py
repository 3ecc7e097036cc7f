"""Runs that start from another's weights: an adapter's host, or a method that declares itself."""

from typing import Any

from replaybench.plugins import registry
from replaybench.plugins.declarations import Parent
from replaybench.settings import Settings, affecting


def has_host(settings: Settings) -> bool:
    """All its training is another run's, and it only scores that run's checkpoints."""
    return settings.adapter != "none" and settings.test_mode != "carry_over"


def _stages(settings: Settings) -> dict[str, Parent]:
    """The methods that are trained before this run, the nearest first."""
    others = registry.of_run(settings)[1:]
    return {part.name: part.about.parent for part in others if part.about.parent}


def inherited_segments(settings: Settings, count: int) -> int:
    """How many of the stream's `count` segments the parent has trained."""
    if has_host(settings):
        return count
    return next((parent.segments for parent in _stages(settings).values()), 0)


def parent_settings(settings: Settings) -> dict[str, Any] | None:
    """Only what can change the parent's weights is passed on, so that most runs share one."""
    flat = settings.flat()
    if has_host(settings):
        adaptation = affecting("adaptation")
        kept = {key: value for key, value in flat.items() if key not in adaptation}
        return kept | {"task_checkpoints": True}
    if not (stages := _stages(settings)):
        return None
    name, parent = next(iter(stages.items()))
    keys, owners = affecting(*parent.shares), [*stages, settings.backbone]
    given = {k: v for k, v in flat.items() if k in keys or k.rpartition(".")[0] in owners}
    return given | {own: flat[childs] for own, childs in parent.renames.items()} | {"method": name}
