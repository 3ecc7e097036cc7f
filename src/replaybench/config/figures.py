"""The kinds of figure: which module draws each, and what its runs must have recorded."""

from collections.abc import Callable
from typing import NamedTuple

from replaybench.settings import Settings


class Kind(NamedTuple):
    """One kind of figure."""

    module: str
    """The module in `report/figures/` whose function of the kind's name draws it."""
    lacks: Callable[[Settings], str | None] = lambda settings: None
    """Returns the setting that a run still needs for this figure, or None."""


def _of_probe(name: str) -> Kind:
    return Kind("analyses", lambda s: None if name in s.probes else f"probes: [{name}]")


def _lacks_future_tasks(settings: Settings) -> str | None:
    if settings.scored_within_tasks and settings.anytime_scope != "all":
        return "anytime_scope: all"
    return None


NEED_RUN_OUTPUTS = "confusion", "buffer_images"
"""The figures that read a run's predictions or buffer, and not only its record."""
_EXACT = Kind("curves", lambda s: None if s.anytime == "exact" else "anytime: exact")
KINDS = {
    "anytime": Kind("curves"),
    "incremental": Kind("curves", lambda s: "anytime: none" if s.anytime == "final" else None),
    "task_switch": _EXACT,
    "current_task": _EXACT,
    "compute": Kind("curves", _lacks_future_tasks),
    **dict.fromkeys(("sweep", "bars", "frontier"), Kind("summaries")),
    **{name: _of_probe(name) for name in ("drift", "gradient_norm", "features", "buffer_overlap")},
    "embedding": _of_probe("embedding"),
    **dict.fromkeys(("perturbation", "spectrum"), _of_probe("perturbation")),
    **dict.fromkeys(("kept_classes", "run_time"), Kind("selection")),
    **dict.fromkeys(NEED_RUN_OUTPUTS, Kind("inspection")),
}
