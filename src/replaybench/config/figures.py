"""Each kind of figure, once: what draws it, and what its runs must have recorded."""

from collections.abc import Callable
from typing import NamedTuple

from replaybench.settings import Settings


class Kind(NamedTuple):
    module: str
    """In `report/figures/`. Its function of the kind's name draws the figure."""
    lacks: Callable[[Settings], str | None] = lambda settings: None
    """The setting that a run would need for it."""


def _of_probe(name: str) -> Kind:
    return Kind("analyses", lambda s: None if name in s.probes else f"probes: [{name}]")


NEED_RUN_OUTPUTS = "confusion", "buffer_images"
_EXACT = Kind("curves", lambda s: None if s.anytime == "exact" else "anytime: exact")
KINDS = {
    "anytime": Kind("curves"),
    "incremental": Kind("curves", lambda s: "anytime: none" if s.anytime == "final" else None),
    "task_switch": _EXACT,
    "current_task": _EXACT,
    "compute": Kind(
        "curves",
        lambda s: (
            "anytime_scope: all" if s.scored_within_tasks and s.anytime_scope != "all" else None
        ),
    ),
    **dict.fromkeys(("sweep", "bars", "frontier"), Kind("summaries")),
    **{name: _of_probe(name) for name in ("drift", "gradient_norm", "features", "buffer_overlap")},
    "embedding": _of_probe("embedding"),
    **dict.fromkeys(("perturbation", "spectrum"), _of_probe("perturbation")),
    **dict.fromkeys(("kept_classes", "run_time"), Kind("selection")),
    **dict.fromkeys(NEED_RUN_OUTPUTS, Kind("inspection")),
}
