"""Show unfinished runs in MLflow, from their checkpoints. Training never waits for this."""

import json
import logging
import time
from pathlib import Path
from typing import Any

from replaybench.plan.records import Records
from replaybench.report import tracking
from replaybench.report.tracking import LIVE_TAG

log = logging.getLogger(__name__)


def refresh(records: Records) -> None:
    """Extend the curves of runs in training. A finished run's record takes its curve's place."""
    project = records.project
    with tracking.connected(project) as client:
        for study in records.plan.studies:
            variants = {
                name: cell.variant
                for cell in study.cells
                for candidate in cell.candidates
                for name in candidate.finals
            }
            finished = {name: path for name in variants if (path := records.find(name))}
            curves = {
                name: curve
                for name in variants.keys() - finished.keys()
                if (curve := _curve(project.work / "checkpoints" / f"{name}.safetensors"))
            }
            if not finished and not curves:
                continue
            experiment = tracking.experiment(client, study.name)
            done = {
                tracking.key_of(path): (variants[name], path) for name, path in finished.items()
            }
            tracking.add_missing(client, experiment, done)
            live = {
                run.data.tags[LIVE_TAG]: run
                for run in tracking.runs_with(client, experiment, LIVE_TAG)
            }
            for name, curve in curves.items():
                settings = records.plan.runs[name].settings.flat()
                run = live.get(name) or client.create_run(
                    experiment,
                    tags={LIVE_TAG: name},
                    run_name=tracking.run_name(variants[name], settings),
                )
                _extend(client, run, curve)


def _curve(checkpoint: Path) -> dict[int, float]:
    """Accuracy by step. Only the file's header is read."""
    try:
        with checkpoint.open("rb") as file:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 10**8)))
        plain = json.loads(header["__metadata__"]["replaybench"])["plain"]
        points = json.loads(plain["evaluator/points"])
    except (OSError, ValueError, KeyError):  # not begun, just finished or damaged
        return {}
    curve = {}
    for point in points:
        tasks = zip(point["correct"], point["images"], point["begun"], strict=True)
        shares = [100 * right / images for right, images, begun in tasks if begun and images]
        curve[point["step"]] = round(sum(shares) / len(shares), 3)
    return curve


def _extend(client: Any, run: Any, curve: dict[int, float]) -> None:
    from mlflow.entities import Metric

    sent, now = run.data.metrics.get("steps", -1), int(1000 * time.time())
    new = [Metric("acc", value, now, step) for step, value in curve.items() if step > sent]
    if new:
        tracking.log_metrics(
            client, run.info.run_id, [*new, Metric("steps", max(curve), now, max(curve))]
        )
        log.info("%s: step %d", run.data.tags[LIVE_TAG], max(curve))
