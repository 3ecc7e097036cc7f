"""Functions for notebooks. Each imports what it needs, so that importing the package is free."""

from __future__ import annotations

import logging
import numbers
import os
import threading
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replaybench.errors import ReplaybenchError
from replaybench.util.console import show_messages

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from torch import nn

    from replaybench.plan.lookup import Asked
    from replaybench.report.finished import FinishedRun

log = logging.getLogger(__name__)


def run(
    out: str | os.PathLike[str] | None = None, *, again: bool = False, **settings: Any
) -> dict[str, Any]:
    """Train one run, unless it is done and `again` is false, and return its record.

    Its files go to `out`, or else under results/runs. Give a part's own options by dotted key:
    `run(method="er_ace", **{"er_ace.mask": "paper"})`.
    """
    show_messages()
    return train_one({key: _plain(value) for key, value in settings.items()}, out, again=again)


def load_results(suite: str) -> pd.DataFrame:
    """A suite's results.csv: one row per study and run."""
    import pandas as pd

    from replaybench.config.project import Project

    file = Project.here().report(suite) / "results.csv"
    if not file.exists():
        raise ReplaybenchError(
            f"{file} does not exist. In the project, run: snakemake --config suite={suite}"
        )
    texts = dict.fromkeys(
        ("study", "variant", "run_id", "parent_run_id", "code_hash", "commit"), str
    )
    frame = pd.read_csv(file, dtype=texts)
    return frame.replace("^'", "", regex=True)  # what keeps a spreadsheet from running a name


def load_model(run_id: Asked) -> nn.Module:
    """A finished run's model, in eval mode: by its id, its record, or the folder that `out` named.

    It takes images [n, 3, side, side] of the dataset's side or its own, normalised as in the run:
    (pixel / 255 - model.mean) / model.std. Its outputs follow the dataset's labels, whatever the
    class order was. A class that the run could not predict scores minus infinity.
    """
    from replaybench.config.project import WEIGHTS, Project
    from replaybench.engine import weights
    from replaybench.plan.lookup import folder_of

    return weights.load(folder_of(Project.here(), run_id) / WEIGHTS)


def load_record(run_id: Asked) -> dict[str, Any]:
    """A run's whole record. Like those below, it takes whatever `load_model` does."""
    return _finished(run_id).record


def load_predictions(run_id: Asked, probabilities: bool = False) -> pd.DataFrame:
    """A row for each held-out image: `image`, `task`, `label`, `predicted` and `confidence`; and,
    if asked, a column of probabilities for each label."""
    run = _finished(run_id)
    return run.predictions.join(run.probabilities) if probabilities else run.predictions


def load_buffer(run_id: Asked, pixels: bool = False) -> pd.DataFrame:
    """A row for each image in the final buffer: `image`, `label` and `true_label`; and, if asked,
    its `pixels`."""
    frame = (run := _finished(run_id)).buffer
    if not pixels:
        return frame
    images = run.store.images["train"]
    return frame.assign(pixels=list(images[frame["image"].to_numpy() % len(images)]))


def load_log(run_id: Asked) -> pd.DataFrame:
    """`step`, `loss`, and a column for each name that the method gave to `self.log`."""
    return _finished(run_id).log


def _finished(run_id: Asked) -> FinishedRun:
    from replaybench.config.project import Project
    from replaybench.plan.lookup import record_file
    from replaybench.report.finished import FinishedRun

    return FinishedRun.at(project := Project.here(), record_file(project, run_id))


def select_exemplars(features: Any, labels: Any, budget: int, gamma: float = 0.4) -> np.ndarray:
    """CARES's choice of `budget` rows: class after class in label order, each in the order chosen.

    `features` is [n, d], NumPy or torch, and is normalised here. `labels` is any n sortable values.
    """
    import numpy as np

    from replaybench.selectors import coverage

    def array(value: Any) -> np.ndarray:
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
        return np.asarray(value)

    check_selection(budget, gamma)
    features, labels = array(features), array(labels)
    if (
        features.ndim != 2
        or features.dtype.kind not in "fiub"
        or labels.shape != features.shape[:1]
    ):
        raise ReplaybenchError(
            f"features must be numbers of shape [n, d], with n labels; got {features.dtype} "
            f"{list(features.shape)} and labels {list(labels.shape)}."
        )
    if len(bad := np.flatnonzero(~np.isfinite(features).all(1))):
        raise ReplaybenchError(f"row {bad[0]} of the features is not finite. Mend or remove it.")
    try:
        classes = np.unique(labels, return_inverse=True)[1]
    except TypeError:
        raise ReplaybenchError("the labels cannot be sorted. Give them all one type.") from None
    return (
        coverage.select(features, classes, int(budget), gamma)
        if len(labels)
        else np.zeros(0, np.int64)
    )


def workflow_file() -> Path:
    """The rules, for a project's Snakefile to include."""
    from replaybench.config.project import SHIPPED

    return SHIPPED / "workflow" / "main.smk"


def check_selection(budget: int, gamma: float) -> None:
    if not isinstance(budget, numbers.Integral) or budget < 1:
        raise ReplaybenchError(
            f"'budget' cannot be {budget!r}: it should be a whole number from 1."
        )
    if not isinstance(gamma, numbers.Real) or not 0 < gamma < 1:
        raise ReplaybenchError(f"'gamma' cannot be {gamma!r}: it should be between 0 and 1.")


def train_one(
    settings: Mapping[str, Any],
    out: str | os.PathLike[str] | None,
    stop: threading.Event | None = None,
    again: bool = False,
) -> dict[str, Any]:
    """What `run` and the command of that name share. Empty if `stop` ended the run early."""
    from replaybench.config.project import Project
    from replaybench.config.resolve import resolve_unchecked
    from replaybench.config.setting_sources import ignored_values
    from replaybench.plan.records import read_record
    from replaybench.plan.runs import make_run
    from replaybench.plan.sources import Sources
    from replaybench.plan.studies import adopt_user_plugins
    from replaybench.provenance.revision import warn_of_core_edits
    from replaybench.runner import fork_server
    from replaybench.runner.queue import Queue

    project = Project.here()
    adopt_user_plugins(project.root)
    sources = Sources(project)
    planned = make_run(settings, sources)
    warn_of_core_edits(project.machine.core_edits)
    dataset = sources.dataset(planned.settings.dataset)
    for key, reason in ignored_values(resolve_unchecked(settings, dataset)).items():
        log.warning("'%s' %s.", key, reason)
    folders = None if out is None else {planned.name: Path(out).expanduser()}
    queue = Queue.of(project, [planned], folders)
    (paths := queue.paths(planned)).require_own_folder()
    result = paths.result
    if not paths.reuse_result() or again:
        queue.records.again.update([planned.name] * again)
        if planned.user_plugins:
            fork_server.start_early()
        from replaybench.plan.freeze import frozen
        from replaybench.runner.worker import Worker

        with frozen(queue.records, project.work / "builds" / uuid.uuid4().hex[:8]):
            Worker(queue).run(stop or threading.Event())
            result = queue.paths(planned).result
    return read_record(result) if result.exists() and not (stop and stop.is_set()) else {}


def _plain(value: Any) -> Any:
    """Paths, NumPy values and tuples, as YAML would have given them."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, tuple | list | range):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
