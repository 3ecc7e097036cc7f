"""Show the records in MLflow. Its database is only a view, rebuilt from them at will."""

import csv
import logging
import os
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.plan.project import Project
from replaybench.plan.records import read_record
from replaybench.plan.runs import split_name

log = logging.getLogger(__name__)
KEY_TAG = "replaybench.record"
BATCH = 1000  # MLflow's limit


def sync(project: Project) -> None:
    """An experiment for each study of every report in the project."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient, MlflowException

    remote = os.environ.get("MLFLOW_TRACKING_URI")
    try:
        with project.lock("mlflow"):  # two processes creating one database would corrupt it
            client = MlflowClient(remote or f"sqlite:///{project.root / 'mlflow.db'}")
            added = sum(
                _sync_study(client, *study, bool(remote)) for study in _studies(project).items()
            )
    except MlflowException as error:
        cure = "Check MLFLOW_TRACKING_URI" if remote else "Delete mlflow.db, which is rebuilt,"
        raise ReplaybenchError(
            f"MLflow failed: {error.message[:300]}. {cure} and run again. No result is lost."
        ) from error
    log.info("MLflow: added %d runs", added)


def _studies(project: Project) -> dict[str, dict[str, tuple[str, Path]]]:
    """For each study, by run id and code hash: the variant's name and the record."""
    studies: defaultdict[str, dict[str, tuple[str, Path]]] = defaultdict(dict)
    for table in sorted(project.root.glob("reports/*/results.csv")):
        files = {split_name(path.stem): path for path in table.parent.glob("records/*.json")}
        with table.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                if (key := (row["run_id"], row["code_hash"])) in files:
                    studies[row["study"]]["-".join(key)] = row["variant"], files[key]
    return studies


def _sync_study(client: Any, study: str, runs: dict[str, tuple[str, Path]], remote: bool) -> int:
    if experiment := client.get_experiment_by_name(study):
        number = experiment.experiment_id
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(number)
    else:  # the default location is an absolute path, which moving the project would break
        location = None if remote else f"mlflow-artifacts:/{study}"
        kind = {"mlflow.experimentKind": "custom_model_development"}
        number = client.create_experiment(study, location, kind)
    missing, token = dict(runs), None
    while True:
        page = client.search_runs([number], max_results=BATCH, page_token=token)
        for run in (run for run in page if KEY_TAG in run.data.tags):
            if run.info.status == "FINISHED":
                missing.pop(run.data.tags[KEY_TAG], None)
            else:  # an earlier sync was cut short
                client.delete_run(run.info.run_id)
        if not (token := page.token):
            break
    for key, (variant, path) in missing.items():
        _send(client, number, key, variant, read_record(path))
    return len(missing)


def _send(client: Any, experiment: str, key: str, variant: str, record: dict[str, Any]) -> None:
    from mlflow.entities import Metric, Param

    settings, made, curve = record["settings"], record["provenance"], record["curve"]
    start, end = (
        int(1000 * datetime.fromisoformat(made[k]).timestamp()) for k in ("started", "finished")
    )
    words = [
        variant,
        *{settings["selector"]} - {"reservoir", variant},
        f"buffer={settings['buffer']}",
        *["aug"] * settings["augment"],
    ]
    words += [f"seed={settings['seed']}", Path(settings["dataset"]).name]
    tags = {
        KEY_TAG: key,
        "mlflow.source.name": "replaybench",
        "mlflow.source.git.commit": made["commit"],
    }
    tags |= {name: record[name] for name in ("run_id", "code_hash", "weights_sha256")}
    tags |= {name: made[name] for name in ("commit", "device", "execution")}
    tags = {name: value for name, value in tags.items() if value}
    run = client.create_run(experiment, start, tags, " ".join(words)).info.run_id

    scalars = {k: v for k, v in record.items() if isinstance(v, int | float) and k != "format"}
    metrics = [Metric(name, value, end, record["steps"]) for name, value in scalars.items()]
    for step, value in zip(curve["step"], curve["acc"], strict=True):
        metrics.append(Metric("acc", value, end, step))
    for point, row in zip(curve["task_end"], record["acc_matrix"], strict=True):
        step = curve["step"][point]
        metrics += [
            Metric(f"task_acc/{task}", value, end, step)
            for task, value in enumerate(row, 1)
            if value is not None
        ]
    client.log_batch(run, params=[Param(name, str(value)) for name, value in settings.items()])
    for first in range(0, len(metrics), BATCH):
        client.log_batch(run, metrics[first : first + BATCH])
    client.set_terminated(run, end_time=end)
