"""Detect a test-time adaptation row whose baseline row has other weights than it began with.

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
    """Return whether a run without an adapter has other weights than an adapter's host."""
    pairs = list(finished)
    trained = {_training(run.settings): record["weights_sha256"] for run, record in pairs}
    for run, record in pairs:
        if run.parent and has_host(run.settings):
            host = record["provenance"].get("parent", {}).get("weights_sha256")
            if host and trained.get(_training(run.parent.settings), host) != host:
                return True
    return False


def _training(settings: Settings) -> str:
    """Return a key of the settings that affect training, and not just scoring."""
    scoring = {"predict_over", *affecting("watching")}
    return repr([(key, value) for key, value in settings.flat().items() if key not in scoring])
