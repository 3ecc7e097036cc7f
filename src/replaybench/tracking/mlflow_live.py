"""Show unfinished runs in MLflow, from their checkpoints. Training never waits for this."""

import json
import logging
import time
from pathlib import Path
from typing import Any

import safetensors

from replaybench.plan.grid import StudyPlan
from replaybench.plan.records import Records
from replaybench.report.stats.results import gather
from replaybench.tracking import mlflow_sync
from replaybench.tracking.mlflow_sync import LIVE_TAG

log = logging.getLogger(__name__)


def refresh(records: Records) -> None:
    """Extend the curves of runs in training. A finished run's record takes its curve's place."""
    project = records.project
    with mlflow_sync.connected(project) as client:
        experiments = mlflow_sync.Experiments(client, project)
        for study in gather(records):
            experiments.show(study.plan.name, mlflow_sync.finished_runs(study), supersede=False)
            _show_unfinished(experiments, records, study.plan)


def _show_unfinished(
    experiments: mlflow_sync.Experiments, records: Records, study: StudyPlan
) -> None:
    unfinished = {}
    for cell in study.cells:
        for name in (name for candidate in cell.candidates for name in candidate.finals):
            checkpoint = records.project.work / "checkpoints" / f"{name}.safetensors"
            if not records.status(name).record and (curves := _curves(checkpoint)):
                unfinished[name] = cell.variant, curves
    if not unfinished:
        return
    client, experiment = experiments.client, experiments.experiment(study.name)
    live = {run.data.tags[LIVE_TAG]: run for run in experiments.runs_with(experiment, LIVE_TAG)}
    for name, (variant, curves) in unfinished.items():
        title = mlflow_sync.run_name(variant, records.plan.runs[name].settings.flat())
        run = live.get(name) or client.create_run(experiment, None, {LIVE_TAG: name}, title)
        _extend(client, run, curves)


def _curves(checkpoint: Path) -> dict[str, dict[int, float]]:
    """Return accuracy, loss and all else that is logged, by step, from a checkpoint's header."""
    try:
        with safetensors.safe_open(checkpoint, "numpy") as file:
            plain = json.loads(file.metadata()["replaybench"])["plain"]
        points, logged = (json.loads(plain[key]) for key in ("evaluator/points", "curves/curves"))
    except (OSError, ValueError, KeyError, safetensors.SafetensorError):  # not begun, or just ended
        return {}
    accuracy = {}
    for point in points:
        tasks = zip(point["correct"], point["images"], point["begun"], strict=True)
        shares = [100 * right / images for right, images, begun in tasks if begun and images]
        accuracy[point["step"]] = round(sum(shares) / len(shares), 3)
    others = {name: dict(zip(c["step"], c["value"], strict=True)) for name, c in logged.items()}
    return {"acc": accuracy, **others}


def _extend(client: Any, run: Any, curves: dict[str, dict[int, float]]) -> None:
    """Send a run the points of its curves that come after those that it has."""
    from mlflow.entities import Metric

    sent, now = run.data.metrics.get("steps", -1), int(1000 * time.time())
    new = [
        Metric(name, value, now, step)
        for name, curve in curves.items()
        for step, value in curve.items()
        if step > sent and value is not None
    ]
    if new:
        last = max(metric.step for metric in new)
        mlflow_sync.log_metrics(client, run.info.run_id, [*new, Metric("steps", last, now, last)])
        log.info("%s: step %d", run.data.tags[LIVE_TAG], last)
