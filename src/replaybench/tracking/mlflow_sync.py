"""Show the records in MLflow. No result depends on it, so no error here fails a build."""

import contextlib
import json
import logging
import os
import socket
import time
import uuid
from collections.abc import Collection, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from replaybench.config.project import Project
from replaybench.config.setting_sources import as_yaml
from replaybench.errors import ReplaybenchError, explain
from replaybench.plan.records import Records, read_record
from replaybench.report.aggregate import cell_rows
from replaybench.report.staleness import note_tracking
from replaybench.report.stats.results import StudyResults, gather
from replaybench.util.files import digest, read_json, replacing, write_json

log = logging.getLogger(__name__)
KEY_TAG = "replaybench.record"  # on a finished run: the key of its record
LIVE_TAG = "replaybench.live"  # on an unfinished run: its name
OWNER_TAG = "replaybench.project"  # a hash of the host and folder that sent it
SUPERSEDED, OLD_NAME = "superseded", " (superseded)"
SERVED, RECORD = "mlflow-artifacts:/", "record.json"
BATCH = 1000  # MLflow's limit


@contextlib.contextmanager
def connected(project: Project) -> Iterator[Any]:
    """Yield a client for the project's database or MLFLOW_TRACKING_URI, one process at a time.

    Any error becomes a ReplaybenchError: MLflow passes on those of its storage libraries.
    """
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
    remote, database = os.environ.get("MLFLOW_TRACKING_URI"), project.root / "mlflow.db"
    try:
        from mlflow import MlflowClient

        with project.lock("mlflow"):  # two processes creating one database would corrupt it
            if not remote and not database.exists():  # MLflow cannot finish one that is half made
                database.with_suffix(".db-journal").unlink(missing_ok=True)
                with replacing(database, project.work) as partial:
                    _create_database(partial)
            yield MlflowClient(remote or f"sqlite:///{database}")
    except ReplaybenchError:
        raise
    except Exception as error:
        fix = (
            "Check MLFLOW_TRACKING_URI, and run again."
            if remote
            else "If mlflow.db is damaged, rename it: the next build fills a new one, and the old "
            "one keeps superseded runs and your own experiments."
        )
        raise ReplaybenchError(
            f"MLflow failed: {explain(error).rstrip('.')}. {fix} No result is lost."
        ) from error


def _create_database(file: Path) -> None:
    """Create the database without flushing it at each of the hundreds of commits that takes."""
    from mlflow import MlflowClient
    from sqlalchemy import Engine, event

    def skip_flushes(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA synchronous = OFF")

    event.listen(Engine, "connect", skip_flushes)
    try:
        MlflowClient(f"sqlite:///{file}")
    finally:
        event.remove(Engine, "connect", skip_flushes)


def _shared_prefix(project: Project) -> str:
    """Return the project's prefix on a shared server, which is partly random and drawn once."""
    file = project.root / "reports" / "_mlflow.json"
    if not file.exists():
        write_json(file, {"format": 1, "prefix": f"{project.root.name}-{uuid.uuid4().hex[:6]}/"})
    return read_json(file, "file", 1, "Restore it from Git.", ["prefix"])["prefix"]


KeyedRecords = dict[str, tuple[str, dict[str, Any]]]
"""For each run, by `key_of` its record: its variant's name, and its record."""


def sync(records: Records) -> None:
    """Give each study of the suite three experiments: its runs, its search and its means."""
    project, studies, added = records.project, gather(records), 0
    with connected(project) as client:
        experiments = Experiments(client, project)
        for study in studies:
            name = study.plan.name
            added += experiments.show(name, finished_runs(study))
            experiments.show(f"{name} (search)", _trials(records, study))
            experiments.show_means(f"{name} (means)", _means(study))
    note_tracking(records)
    log.info("MLflow: added %d runs", added)


def key_of(record: dict[str, Any]) -> str:
    """Return a key for a record, which changes even if the same code trains the run again."""
    return "-".join([record["run_id"], record["code_hash"], record["provenance"]["finished"]])


def finished_runs(study: StudyResults) -> KeyedRecords:
    """Return the records of a study's finished runs."""
    runs: KeyedRecords = {}
    for result in study.results:
        runs |= {key_of(record): (result.cell.variant, record) for _, record in result.finished}
    return runs


def _trials(records: Records, study: StudyResults) -> KeyedRecords:
    runs: KeyedRecords = {}
    for cell in study.plan.cells:
        for name in cell.trials:
            if file := records.status(name).record:
                record = read_record(file)
                runs[key_of(record)] = cell.variant, record
    return runs


def _means(study: StudyResults) -> dict[str, dict[str, float]]:
    """Return the means and standard errors of each cell, by the cell's name."""
    cells: dict[str, dict[str, float]] = {}
    for row in (row for row in cell_rows(study) if row["mean"] is not None):
        cell = cells.setdefault(f"{row['method']} {row['cell']}".strip(), {})
        cell |= {row["metric"]: row["mean"], "seeds": row["runs"]}
        if row["se"] is not None:
            cell[f"{row['metric']}_se"] = row["se"]
    return cells


class Experiments:
    """A project's MLflow experiments. A run that is no longer used gets the tag `superseded`."""

    def __init__(self, client: Any, project: Project):
        self.client, self.project = client, project
        self.is_shared = bool(os.environ.get("MLFLOW_TRACKING_URI"))
        self.owner = digest([socket.gethostname(), str(project.root)])
        self.prefix = _shared_prefix(project) if self.is_shared else ""
        self._can_upload = True

    def show(self, name: str, runs: KeyedRecords, supersede: bool = True) -> int:
        """Send an experiment the runs that it lacks, and return how many those were."""
        if not runs and not self.client.get_experiment_by_name(self.prefix + name):
            return 0
        experiment = self.experiment(name)
        missing = self._missing(experiment, runs.keys(), supersede)
        for key in missing:
            self._send(experiment, key, *runs[key])
        self._update_user_metrics(experiment, runs)
        for run in self.runs_with(experiment, LIVE_TAG):
            id_and_hash = run.data.tags[LIVE_TAG][-21:]  # the end of a run's name
            if any(key.startswith(id_and_hash) for key in runs):
                self.client.delete_run(run.info.run_id)
        return len(missing)

    def _update_user_metrics(self, experiment: str, runs: KeyedRecords) -> None:
        """Send the values of the user's metrics, which may change long after a run."""
        from mlflow.entities import Metric

        if not any("measures" in record for _, record in runs.values()):
            return
        for run in self.runs_with(experiment, KEY_TAG):
            _, record = runs.get(run.data.tags[KEY_TAG], ("", {}))
            new = [
                Metric(name, value, int(1000 * time.time()), record["steps"])
                for name, value in record.get("measures", {}).items()
                if value is not None and run.data.metrics.get(name) != value
            ]
            log_metrics(self.client, run.info.run_id, new)

    def show_means(self, name: str, cells: dict[str, dict[str, float]]) -> None:
        """Give an experiment one run for each cell, with its means as metrics."""
        from mlflow.entities import Metric

        experiment = self.experiment(name)
        names = {digest((cell, values)): cell for cell, values in cells.items()}
        for key in self._missing(experiment, names.keys()):
            run = self.client.create_run(experiment, None, self._tags(key), names[key]).info.run_id
            values = cells[names[key]].items()
            log_metrics(self.client, run, [Metric(k, value, 0, 0) for k, value in values])
            self.client.set_terminated(run)

    def experiment(self, name: str) -> str:
        """Return the id of the project's experiment of this name, which is made if need be."""
        if found := self.client.get_experiment_by_name(self.prefix + name):
            if found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            return found.experiment_id
        # The default location is an absolute path, which moving the project would break.
        location = None if self.is_shared else f"{SERVED}{name.replace(' ', '_')}"
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return self.client.create_experiment(self.prefix + name, location, kind)

    def runs_with(self, experiment: str, tag: str) -> list[Any]:
        """Return all of an experiment's runs that have this tag."""
        found, token = [], None
        while True:
            page = self.client.search_runs(
                [experiment], f"tags.`{tag}` LIKE '%'", max_results=BATCH, page_token=token
            )
            found += page
            token = page.token
            if not token:
                return found

    def _tags(self, key: str) -> dict[str, str]:
        return {KEY_TAG: key, OWNER_TAG: self.owner, SUPERSEDED: "false"}

    def _missing(self, experiment: str, keys: Collection[str], supersede: bool = True) -> list[str]:
        """Return the keys that an experiment lacks, and tag its other runs as superseded."""
        present = set()
        for run in self.runs_with(experiment, KEY_TAG):
            tags, run_id = run.data.tags, run.info.run_id
            if self.is_shared and tags.get(OWNER_TAG) != self.owner:  # a colleague's
                if tags.get(SUPERSEDED) == "false":
                    present.add(tags[KEY_TAG])
            elif run.info.status != "FINISHED":  # its upload was cut short
                self.client.delete_run(run_id)
            else:
                present.add(tags[KEY_TAG])
                is_old = tags[KEY_TAG] not in keys
                if (supersede or not is_old) and tags.get(SUPERSEDED) != as_yaml(is_old):
                    name = run.info.run_name.removesuffix(OLD_NAME)
                    self.client.set_tag(run_id, SUPERSEDED, as_yaml(is_old))
                    self.client.update_run(run_id, name=name + OLD_NAME if is_old else name)
        return [key for key in keys if key not in present]

    def _send(self, experiment: str, key: str, variant: str, record: dict[str, Any]) -> None:
        from mlflow.entities import Dataset, DatasetInput, InputTag, Param

        client, settings, made = self.client, record["settings"], record["provenance"]
        start, end = (
            int(1000 * datetime.fromisoformat(made[k]).timestamp()) for k in ("started", "finished")
        )
        tags = {"mlflow.source.name": "replaybench", "mlflow.source.git.commit": made["commit"]}
        tags |= {name: record[name] for name in ("run_id", "code_hash", "weights_sha256")}
        tags |= {name: made[name] for name in ("commit", "device", "execution")}
        tags = {name: value for name, value in tags.items() if value} | self._tags(key)
        info = client.create_run(experiment, start, tags, run_name(variant, settings)).info
        params = [Param(k, str(value)) for k, value in (settings | {"variant": variant}).items()]
        for first in range(0, len(params), 100):  # MLflow's limit
            client.log_batch(info.run_id, params=params[first : first + 100])
        log_metrics(client, info.run_id, _metrics(record, end))
        name, fingerprint = Path(settings["dataset"]).name, made["data"]["fingerprint"]
        data = Dataset(name, fingerprint, "local", json.dumps({"uri": settings["dataset"]}))
        client.log_inputs(
            info.run_id, [DatasetInput(data, [InputTag("mlflow.data.context", "train")])]
        )
        record = {name: value for name, value in record.items() if name != "measures"}
        if self.is_shared:
            self._upload(info.run_id, record)
        else:  # where `mlflow ui` looks; a client can only write there through a server
            folder = self.project.root / "mlartifacts" / info.artifact_uri.removeprefix(SERVED)
            write_json(folder / RECORD, record)
        client.set_terminated(info.run_id, end_time=end)

    def _upload(self, run: str, record: dict[str, Any]) -> None:
        """Upload a record, or only warn: a store such as S3 may need a library or keys."""
        try:
            if self._can_upload:
                self.client.log_dict(run, record, RECORD)
        except Exception as error:
            self._can_upload = False
            log.warning("MLflow gets the runs without their %s: %s", RECORD, explain(error))


def run_name(variant: str, settings: dict[str, Any]) -> str:
    """Return a run's name in MLflow, such as "er_ace buffer=200 aug seed=0 cifar10"."""
    words = [variant]
    if settings["selector"] not in ("reservoir", variant):
        words.append(settings["selector"])
    if settings.get("adapter", "none") != "none":
        words.append(settings["adapter"])
    words.append(f"buffer={settings['buffer']}")
    if settings["augment"]:
        words.append("aug")
    return " ".join([*words, f"seed={settings['seed']}", Path(settings["dataset"]).name])


def log_metrics(client: Any, run: str, metrics: list[Any]) -> None:
    """Send a run any number of `mlflow.entities.Metric`, in batches."""
    for first in range(0, len(metrics), BATCH):
        client.log_batch(run, metrics[first : first + BATCH])


def _metrics(record: dict[str, Any], moment: int) -> list[Any]:
    """Return a record's numbers and curves as MLflow's metrics, timestamped `moment`."""
    from mlflow.entities import Metric

    curve, losses = record["curve"], record.get("loss_curve", {"step": [], "loss": []})
    scalars = (pair for pair in record.items() if isinstance(pair[1], int | float))
    points = [(name, value, record["steps"]) for name, value in scalars if name != "format"]
    points += [(name, value, record["steps"]) for name, value in record.get("measures", {}).items()]
    for name, series in ("acc", curve), ("loss", losses):
        points += [(name, *pair) for pair in zip(series[name], series["step"], strict=True)]
    taken = {name for name, *_ in points}
    for name, series in record.get("log", {}).items():
        name = f"log/{name}" if name in taken else name
        points += [(name, *pair) for pair in zip(series["value"], series["step"], strict=True)]
    for point, row in zip(curve["task_end"], record["acc_matrix"], strict=True):
        points += [(f"task_acc/{n}", value, curve["step"][point]) for n, value in enumerate(row, 1)]
    return [Metric(name, value, moment, step) for name, value, step in points if value is not None]
