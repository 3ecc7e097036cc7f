"""The user's own metrics. Each is computed once from a run's files, and kept beside the records,
since a clone lacks those files."""

import logging
import math
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError, explain
from replaybench.plan.records import Records
from replaybench.plugins import hashes, registry
from replaybench.report.finished import FinishedRun, NotKeptError
from replaybench.util.files import read_json, write_json

log = logging.getLogger(__name__)


def file_of(records: Records, metric: str) -> Path:
    return records.project.report(records.plan.name) / "measures" / f"{metric}.json"


def _kept(records: Records, part: registry.Plugin) -> dict[str, Any]:
    """Nothing, if anything that the metric was made from has changed."""
    planned = hashes.user_code_entries((part,))
    kept: dict[str, Any] = {"made_from": {}}
    if (file := file_of(records, part.name)).exists():
        kept = read_json(file, "file", 1, "Delete it.", ["made_from", "values"])
    state, listed = registry.user_files().cached_hash, kept["made_from"]
    observed = {entry: state(entry) for entry in listed if not entry.startswith("part ")}
    return (
        kept if listed == planned | observed else {"format": 1, "made_from": planned, "values": {}}
    )


def state_of(records: Records) -> str:
    """It changes when a metric would be computed again."""
    return repr([(part.about, _kept(records, part)) for part in registry.every("metric").values()])


def add_measures(records: Records, loaded: dict[str, dict[str, Any]]) -> None:
    """To each record, by its run's name, under the key `measures`."""
    for part in registry.every("metric").values():
        kept, recorder, values = _kept(records, part), registry.recorder_for([part]), {}
        for name, record in loaded.items():
            key = f"{record['run_id']}-{record['code_hash']}-{record['provenance']['finished']}"
            if key in kept["values"]:
                values[key] = kept["values"][key]
            elif file := records.status(name).record:
                try:
                    with recorder.recording():
                        values[key] = measured(part, FinishedRun.at(records.project, file, record))
                except NotKeptError as error:
                    log.debug("%s: %s", part.name, error)
            record.setdefault("measures", {})[part.name] = values.get(key)
        if values != kept["values"]:
            used = {k: v for k, v in recorder.entries().items() if "results/runs/" not in k}
            made_from = kept["made_from"] | used
            write_json(
                file_of(records, part.name), kept | {"made_from": made_from, "values": values}
            )


def measured(part: registry.Plugin, run: FinishedRun) -> float | None:
    if not callable(measure := getattr(part.module(), "measure", None)):
        raise ReplaybenchError(f"{part.path} defines no function `measure(run)`. Add one.")
    try:
        value = None if (value := measure(run)) is None else float(value)
    except NotKeptError:
        raise
    except Exception as error:  # it is the user's code that ran
        raise ReplaybenchError(
            f"the metric {part.name} failed on run {run.record['run_id']}: {explain(error)}"
        ) from error
    return value if value is not None and math.isfinite(value) else None
