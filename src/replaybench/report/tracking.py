"""Show the records in MLflow. Its database is only a view, rebuilt from them at will."""

import contextlib
import csv
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.plan.records import read_record
from replaybench.plan.runs import split_name
from replaybench.report.freshness import note_tracking
from replaybench.spec.project import Project
from replaybench.util.files import digest, replacing

log = logging.getLogger(__name__)
KEY_TAG = "replaybench.record"
LIVE_TAG = "replaybench.live"
BATCH = 1000  # MLflow's limit


@contextlib.contextmanager
def connected(project: Project) -> Iterator[Any]:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient, MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    remote, database = os.environ.get("MLFLOW_TRACKING_URI"), project.root / "mlflow.db"
    try:
        with project.lock("mlflow"):  # two processes creating one database would corrupt it
            if not remote and not database.exists():  # MLflow cannot finish one that is half made
                database.with_suffix(".db-journal").unlink(missing_ok=True)
                with replacing(database, project.work) as partial:
                    MlflowClient(f"sqlite:///{partial}")
            yield MlflowClient(remote or f"sqlite:///{database}")
    except (MlflowException, SQLAlchemyError) as error:
        cause = str(error).partition("\n")[0][:300]
        cure = "Check MLFLOW_TRACKING_URI" if remote else "Delete mlflow.db, which is rebuilt,"
        raise ReplaybenchError(
            f"MLflow failed: {cause}. {cure} and run again. No result is lost."
        ) from error


def sync(project: Project) -> None:
    """For each study of every report: an experiment of its runs, its means and its search."""
    with connected(project) as client:
        studies = _studies(project).items()
        added = sum(add_missing(client, experiment(client, name), runs) for name, runs in studies)
        for name, trials in _trials(project).items():
            add_missing(client, experiment(client, f"{name} (search)"), trials)
        for name, cells in _means(project).items():
            _show_means(client, experiment(client, f"{name} (means)"), cells)
    note_tracking(project)
    log.info("MLflow: added %d runs", added)


def key_of(record: Path) -> str:
    return "-".join(split_name(record.stem) or ())


def _studies(project: Project) -> dict[str, dict[str, tuple[str, Path]]]:
    """For each study, by run id and code hash: the variant's name and the record."""
    studies: defaultdict[str, dict[str, tuple[str, Path]]] = defaultdict(dict)
    for table in sorted(project.root.glob("reports/*/results.csv")):
        files = {split_name(path.stem): path for path in table.parent.glob("records/*.json")}
        for row in _rows(table):
            if (key := (row["run_id"], row["code_hash"])) in files:
                studies[row["study"]]["-".join(key)] = row["variant"], files[key]
    return studies


def _rows(table: Path) -> list[dict[str, str]]:
    with table.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _trials(project: Project) -> dict[str, dict[str, tuple[str, Path]]]:
    """Likewise, for the runs of each search. Of a run's records, the last to finish counts."""
    studies: defaultdict[str, dict[str, tuple[str, Path]]] = defaultdict(dict)
    for table in sorted(project.root.glob("reports/*/tuning.csv")):
        for row in _rows(table):
            for run_id in row["run_ids"].split():
                if paths := list(table.parent.glob(f"records/*-{run_id}-*.json")):
                    path = max(paths, key=lambda each: read_record(each)["provenance"]["finished"])
                    studies[row["study"]][key_of(path)] = row["method"], path
    return studies


def _means(project: Project) -> dict[str, dict[str, dict[str, float]]]:
    """For each study, by the name of each cell: its means and standard errors."""
    studies: defaultdict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for table in sorted(project.root.glob("reports/*/cells.csv")):
        for row in (row for row in _rows(table) if row["mean"]):
            cell = studies[row["study"]].setdefault(f"{row['method']} {row['cell']}".strip(), {})
            cell |= {row["metric"]: float(row["mean"]), "seeds": float(row["runs"])}
            cell |= {f"{row['metric']}_se": float(row["se"])} if row["se"] else {}
    return studies


def _show_means(client: Any, experiment: str, cells: dict[str, dict[str, float]]) -> None:
    from mlflow.entities import Metric

    missing = {digest([name, values]): name for name, values in cells.items()}
    for run in runs_with(client, experiment, KEY_TAG):
        stays = run.info.status == "FINISHED" and missing.pop(run.data.tags[KEY_TAG], None)
        if not stays and (run.info.run_name in cells or not _is_shared()):
            client.delete_run(run.info.run_id)
    for key, name in missing.items():
        run = client.create_run(experiment, tags={KEY_TAG: key}, run_name=name).info.run_id
        log_metrics(client, run, [Metric(k, value, 0, 0) for k, value in cells[name].items()])
        client.set_terminated(run)


def _is_shared() -> bool:
    """On a lab's server, runs that this project lacks may be a colleague's."""
    return bool(os.environ.get("MLFLOW_TRACKING_URI"))


def experiment(client: Any, study: str) -> str:
    if found := client.get_experiment_by_name(study):
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        return found.experiment_id
    # The default location is an absolute path, which moving the project would break.
    location = None if os.environ.get("MLFLOW_TRACKING_URI") else f"mlflow-artifacts:/{study}"
    kind = {"mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(study, location, kind)


def runs_with(client: Any, experiment: str, tag: str) -> list[Any]:
    found, token = [], None
    while True:
        page = client.search_runs(
            [experiment], f"tags.`{tag}` LIKE '%'", max_results=BATCH, page_token=token
        )
        found += page
        if not (token := page.token):
            return found


def add_missing(client: Any, experiment: str, runs: dict[str, tuple[str, Path]]) -> int:
    missing, run_ids = dict(runs), {key.partition("-")[0] for key in runs}
    for run in runs_with(client, experiment, KEY_TAG):
        key = run.data.tags[KEY_TAG]
        if run.info.status == "FINISHED" and key in runs:
            missing.pop(key, None)
        elif key.partition("-")[0] in run_ids or not _is_shared():  # cut short, or superseded
            client.delete_run(run.info.run_id)
    for key, (variant, path) in missing.items():
        _send(client, experiment, key, variant, read_record(path))
    for run in runs_with(client, experiment, LIVE_TAG):
        if key_of(Path(run.data.tags[LIVE_TAG])) in runs:
            client.delete_run(run.info.run_id)
    return len(missing)


def run_name(variant: str, settings: dict[str, Any]) -> str:
    words = [variant, *{settings["selector"]} - {"reservoir", variant}]
    words += [*{settings.get("adapter", "none")} - {"none"}, f"buffer={settings['buffer']}"]
    if settings["augment"]:
        words.append("aug")
    return " ".join([*words, f"seed={settings['seed']}", Path(settings["dataset"]).name])


def log_metrics(client: Any, run: str, metrics: list[Any]) -> None:
    for first in range(0, len(metrics), BATCH):
        client.log_batch(run, metrics[first : first + BATCH])


def _send(client: Any, experiment: str, key: str, variant: str, record: dict[str, Any]) -> None:
    from mlflow.entities import Metric, Param

    settings, made, curve = record["settings"], record["provenance"], record["curve"]
    start, end = (
        int(1000 * datetime.fromisoformat(made[k]).timestamp()) for k in ("started", "finished")
    )
    tags = {
        KEY_TAG: key,
        "mlflow.source.name": "replaybench",
        "mlflow.source.git.commit": made["commit"],
    }
    tags |= {name: record[name] for name in ("run_id", "code_hash", "weights_sha256")}
    tags |= {name: made[name] for name in ("commit", "device", "execution")}
    tags = {name: value for name, value in tags.items() if value}
    run = client.create_run(experiment, start, tags, run_name(variant, settings)).info.run_id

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
    params = [Param(name, str(value)) for name, value in (settings | {"variant": variant}).items()]
    for first in range(0, len(params), 100):  # MLflow's limit
        client.log_batch(run, params=params[first : first + 100])
    log_metrics(client, run, metrics)
    client.set_terminated(run, end_time=end)
