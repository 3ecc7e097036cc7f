"""Tell when a row without an adapter does not have the weights that an adapted row began with.

Children of one parent always share its weights (see `Records`). But a row without an adapter is a
run of its own if it is scored differently from the adapters' host. It repeats the host's training,
and ends with the same weights only under the same processor, mode and library versions.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from replaybench.config.parents import has_host
from replaybench.plan.runs import Run
from replaybench.settings import Settings, affecting

Finished = tuple[Run, Mapping[str, Any]]
OTHER_HOST = (
    "the row without an adapter was trained apart from the adapter's host, and ended with other "
    "weights. Set 'task_checkpoints: true', 'anytime: none' and 'predict_over: seen' in the study, "
    "so that it is the host itself"
)


def has_other_host(finished: Iterable[Finished]) -> bool:
    """Whether any of these runs should have an adapted run's starting weights, and does not."""
    pairs = list(finished)
    trained = {_training(run.settings): record["weights_sha256"] for run, record in pairs}
    for run, record in pairs:
        if run.parent and has_host(run.settings):
            host = record["provenance"].get("parent", {}).get("weights_sha256")
            if host and trained.get(_training(run.parent.settings), host) != host:
                return True
    return False


def _training(settings: Settings) -> str:
    """The settings, without those that only say how the run is scored."""
    scoring = {"predict_over", *affecting("watching")}
    return repr([(key, value) for key, value in settings.flat().items() if key not in scoring])
