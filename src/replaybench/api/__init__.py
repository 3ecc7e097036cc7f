"""The functions of the Python API.

Each imports what it needs when it is called, so that `import replaybench` loads no library.
"""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replaybench.errors import ReplaybenchError
from replaybench.util.console import show_messages

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from torch import nn

    from replaybench.api.tasks import Task
    from replaybench.plan.lookup import Asked
    from replaybench.report.finished import FinishedRun


def run(
    out: str | os.PathLike[str] | None = None, *, again: bool = False, **settings: Any
) -> dict[str, Any]:
    """Train one run, unless it has finished before, and return its record.

    Three settings also take Python objects:

    - `method`: a subclass of `Method`, which may have `ABOUT` and `Options` in its body.
    - `backbone`: an `nn.Module` that maps images [n, 3, side, side] to features [n, d]. A copy of
      it is trained, starting from its present weights.
    - `dataset`: a torch `Dataset` of (image, label) to be split, or a pair (train, test). An image
      is a PIL image, a tensor [channels, height, width] or an array [height, width, channels].

    A run with a class or a module is always trained, in this process.

    Args:
        out: A folder for the record and weights. It must not hold another run, such as an earlier
            one of the same class. By default the files go under results/runs.
        again: Train the run even if it has finished.
        **settings: Any settings. A plugin's option has a dotted key, as in
            `run(method="er_ace", **{"er_ace.mask": "paper"})`.

    Returns:
        The record: `run_id`, `settings`, `class_names`, `final_acc` and the other results.
    """
    from replaybench.api.arguments import plain_settings
    from replaybench.api.training import train_one
    from replaybench.config.project import Project

    show_messages()
    with plain_settings(Project.here(), settings) as plain:
        return train_one(plain, out, again=again)


def build(suite: str | Mapping[str, Any] | None = None, *, name: str = "study") -> pd.DataFrame:
    """Train the missing runs of a suite or a study, write its report, and return its results.

    One worker trains the runs. For many cores or a cluster, use the command `replaybench build`.

    Args:
        suite: The name of a suite in params.yaml, by default its `suite`. Or one study, as a
            dictionary with the keys of params.yaml, such as `settings`, `grid` and `seeds`. Its
            values may be the Python objects that `run` takes.
        name: For a dictionary, the name of the study and of its folder in reports/.

    Returns:
        The table that `load_results` gives.
    """
    from replaybench.api.arguments import plain_settings
    from replaybench.api.training import build_suite, study_config
    from replaybench.config.project import Project

    show_messages()
    project = Project.here()
    if suite is None or isinstance(suite, str):
        return load_results(build_suite(project, suite, None))
    if not isinstance(suite, Mapping):
        raise ReplaybenchError("build takes a suite's name, or one study as a dictionary.")
    with plain_settings(project, suite) as study:
        return load_results(build_suite(project, name, study_config(project, study, name)))


def load_tasks(**settings: Any) -> list[Task]:
    """Return the tasks that a run with these settings learns, for a training loop of your own.

    Args:
        **settings: Those of `run`, such as `dataset`, `tasks`, `scenario` and `seed`.

    Returns:
        A list of tasks. Each one's `train` and `test` are Datasets of (image, label), and `train`
            is in the order that the run sees. An image is float32 [3, side, side], normalised and
            not augmented. A label is the dataset's own, after any `label_noise`.
    """
    from replaybench.api.arguments import plain_settings
    from replaybench.api.tasks import tasks_of
    from replaybench.api.training import plan_run
    from replaybench.config.project import Project

    show_messages()
    project = Project.here()
    with plain_settings(project, settings) as plain:
        return tasks_of(project, plan_run(project, plain))


def load_results(suite: str) -> pd.DataFrame:
    """Return the results of a suite that has been built.

    Args:
        suite: The suite's name.

    Returns:
        Its results.csv: a row for each study and run, and a column for each setting and metric.
    """
    import pandas as pd

    from replaybench.config.project import Project

    file = Project.here().report(suite) / "results.csv"
    if not file.exists():
        raise ReplaybenchError(
            f"{file} does not exist. In the project, run: replaybench build {suite}"
        )
    text_columns = "study", "variant", "run_id", "parent_run_id", "code_hash", "commit"
    frame = pd.read_csv(file, dtype=dict.fromkeys(text_columns, str))
    return frame.replace("^'", "", regex=True)  # the quote keeps spreadsheets from running a name


def load_model(
    run_id: Asked, *, method: type | None = None, backbone: nn.Module | None = None
) -> nn.Module:
    """Return a finished run's model, on the CPU and in eval mode.

    `model(x)` takes images [n, 3, side, side], normalised as `(pixel / 255 - model.mean) /
    model.std`, and returns scores [n, classes] in the order of `model.class_names`. A class that
    the run could not predict scores minus infinity.

    `model.classify(image)` returns the name of the class that it predicts for a file, a PIL image
    or an array, and `model.preprocess(image)` returns that as an input [1, 3, side, side].

    Args:
        run_id: A run's id, its record, or the folder that `out` named.
        method: The class that the run was given, if that was in another process.
        backbone: Likewise, a module like the one that it was given.
    """
    from replaybench.api.models import model_in
    from replaybench.config.project import Project
    from replaybench.plan.lookup import folder_of

    project = Project.here()
    return model_in(project, folder_of(project, run_id), method, backbone)


def load_features(
    run_id: Asked, *, method: type | None = None, backbone: nn.Module | None = None
) -> np.ndarray:
    """Return the features that a run's final backbone gives for its held-out images.

    Args:
        run_id: A run's id, its record, or the folder that `out` named.
        method: As for `load_model`.
        backbone: As for `load_model`.

    Returns:
        Float32 [n, d], with a row for each row of `load_predictions`.
    """
    from replaybench.api.models import held_out_features

    model = load_model(run_id, method=method, backbone=backbone)
    return held_out_features(_finished(run_id), model)


def load_record(run_id: Asked) -> dict[str, Any]:
    """Return a finished run's whole record.

    Args:
        run_id: A run's id, its record, or the folder that `out` named.
    """
    return _finished(run_id).record


def load_predictions(run_id: Asked, probabilities: bool = False) -> pd.DataFrame:
    """Return what a finished run predicted for each held-out image, at its end.

    Args:
        run_id: A run's id, its record, or the folder that `out` named.
        probabilities: Add a column of probabilities for each label.

    Returns:
        A row for each image, with `image` (its row in the dataset cache), `task`, `label`,
            `predicted`, `confidence`, `label_name` and `predicted_name`.
    """
    finished = _finished(run_id)
    frame, names = finished.predictions, dict(enumerate(finished.class_names))
    frame["label_name"] = frame["label"].map(names)
    frame["predicted_name"] = frame["predicted"].map(names)
    return frame.join(finished.probabilities) if probabilities else frame


def load_buffer(run_id: Asked, pixels: bool = False) -> pd.DataFrame:
    """Return the images in a finished run's final buffer.

    Args:
        run_id: A run's id, its record, or the folder that `out` named.
        pixels: Add the column `pixels`, of uint8 arrays [side, side, 3].

    Returns:
        A row for each image, with `image` (its row in the dataset cache), `label` and `true_label`.
    """
    finished = _finished(run_id)
    frame = finished.buffer
    if not pixels:
        return frame
    images = finished.store.images["train"]
    rows = frame["image"].to_numpy() % len(images)  # some scenarios repeat the images in each task
    return frame.assign(pixels=list(images[rows]))


def load_log(run_id: Asked) -> pd.DataFrame:
    """Return a finished run's training curves.

    Args:
        run_id: A run's id, its record, or the folder that `out` named.

    Returns:
        The columns `step` and `loss`, and one for each name that the method gave to `self.log`.
    """
    return _finished(run_id).log


def _finished(run_id: Asked) -> FinishedRun:
    from replaybench.config.project import Project
    from replaybench.plan.lookup import record_file
    from replaybench.report.finished import FinishedRun

    project = Project.here()
    return FinishedRun.at(project, record_file(project, run_id))


def select_exemplars(features: Any, labels: Any, budget: int, gamma: float = 0.4) -> np.ndarray:
    """Choose the rows of a feature matrix that cover each class best, as CARES does.

    Args:
        features: An array or tensor [n, d]. Its rows are normalised here.
        labels: Any n values that can be sorted.
        budget: How many rows to choose.
        gamma: CARES's parameter of that name, between 0 and 1.

    Returns:
        The rows' indices: class after class in label order, each in the order chosen.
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
    bad = np.flatnonzero(~np.isfinite(features).all(1))
    if len(bad):
        raise ReplaybenchError(f"row {bad[0]} of the features is not finite. Mend or remove it.")
    try:
        classes = np.unique(labels, return_inverse=True)[1]
    except TypeError:
        raise ReplaybenchError("the labels cannot be sorted. Give them all one type.") from None
    if not len(labels):
        return np.zeros(0, np.int64)
    return coverage.select(features, classes, int(budget), gamma)


def workflow_file() -> Path:
    """Return the file of Snakemake rules that a project's Snakefile includes."""
    from replaybench.config.project import SHIPPED

    return SHIPPED / "workflow" / "main.smk"


def check_selection(budget: int, gamma: float) -> None:
    """Refuse a `budget` or `gamma` that `select_exemplars` cannot use."""
    if not isinstance(budget, numbers.Integral) or budget < 1:
        raise ReplaybenchError(
            f"'budget' cannot be {budget!r}: it should be a whole number from 1."
        )
    if not isinstance(gamma, numbers.Real) or not 0 < gamma < 1:
        raise ReplaybenchError(f"'gamma' cannot be {gamma!r}: it should be between 0 and 1.")
