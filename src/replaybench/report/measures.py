"""Compute the user's own metrics from runs' files, and cache them beside the records.

The cache lets a fresh clone, which lacks those files, rebuild the report.
"""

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
    """Return the file in which a metric's values are cached."""
    return records.project.report(records.plan.name) / "measures" / f"{metric}.json"


def _read_cache(records: Records, plugin: registry.Plugin) -> dict[str, Any]:
    """Read a metric's cache, or return an empty one if its code or inputs have changed."""
    planned = hashes.user_code_entries((plugin,))
    cache: dict[str, Any] = {"made_from": {}}
    if (file := file_of(records, plugin.name)).exists():
        cache = read_json(file, "file", 1, "Delete it.", ["made_from", "values"])
    state, listed = registry.user_files().cached_hash, cache["made_from"]
    observed = {entry: state(entry) for entry in listed if not entry.startswith("part ")}
    if listed == planned | observed:
        return cache
    return {"format": 1, "made_from": planned, "values": {}}


def state_of(records: Records) -> str:
    """Return a string that changes whenever one of the user's metrics would be computed again."""
    plugins = registry.every("metric").values()
    return repr([(plugin.about, _read_cache(records, plugin)) for plugin in plugins])


def add_measures(records: Records, loaded: dict[str, dict[str, Any]]) -> None:
    """Add the user's metrics to each record, under `measures`. `loaded` is by run name."""
    for plugin in registry.every("metric").values():
        cache = _read_cache(records, plugin)
        recorder = registry.recorder_for([plugin])
        values = {}
        for name, record in loaded.items():
            key = f"{record['run_id']}-{record['code_hash']}-{record['provenance']['finished']}"
            if key in cache["values"]:
                values[key] = cache["values"][key]
            elif file := records.status(name).record:
                try:
                    with recorder.recording():
                        values[key] = measured(
                            plugin, FinishedRun.at(records.project, file, record)
                        )
                except NotKeptError as error:
                    log.debug("%s: %s", plugin.name, error)
            record.setdefault("measures", {})[plugin.name] = values.get(key)
        if values != cache["values"]:
            used = {k: v for k, v in recorder.entries().items() if "results/runs/" not in k}
            cache |= {"made_from": cache["made_from"] | used, "values": values}
            write_json(file_of(records, plugin.name), cache)


def measured(plugin: registry.Plugin, run: FinishedRun) -> float | None:
    """Call a metric's `measure(run)`, and return its value if that is a finite number."""
    if not callable(measure := getattr(plugin.module(), "measure", None)):
        raise ReplaybenchError(f"{plugin.path} defines no function `measure(run)`. Add one.")
    try:
        returned = measure(run)
        value = math.nan if returned is None else float(returned)
    except NotKeptError:
        raise
    except Exception as error:  # it is the user's code that ran
        raise ReplaybenchError(
            f"the metric {plugin.name} failed on run {run.record['run_id']}: {explain(error)}"
        ) from error
    return value if math.isfinite(value) else None
