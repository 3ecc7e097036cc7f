"""Say why a run that already has a record would be trained again."""

import functools
from collections import defaultdict
from pathlib import Path

from replaybench.config.project import RESULT
from replaybench.plan.made_from import Origin, origin_of, versions_in
from replaybench.plan.records import Records, read_record
from replaybench.plan.runs import Run, kind_of
from replaybench.plugins import hashes, registry
from replaybench.provenance.user_files import WITHOUT
from replaybench.settings import ID_DEFAULTS, is_path
from replaybench.util.files import has_content

MAX_CAUSES = 4
"""The most causes that one message names."""


def retraining_reason(records: Records, run: Run) -> str:
    """Return what has changed since a run with these very settings was last trained.

    The result is empty for a new run, whose settings have no record.
    """
    project = records.project
    files = records.status(run.name).versions + versions_in(project.runs, run, f"/{RESULT}")
    if not files:
        return _changed_data(records, run)
    origin = max(map(origin_of, files), key=lambda origin: origin.finished)
    if not origin.has_plugins_of(run):
        return "a plugin of the same name has replaced the one that made it"
    if changes := origin.changes(run, project):
        return describe_changes(changes, origin, run)
    if run.parent and not origin.started_from(records.status(run.parent.name).record):
        return "the run that it starts from was trained again, and ended with other weights"
    return ""


def describe_changes(changes: list[str], origin: Origin, run: Run) -> str:
    """Put the result of `origin.changes(run)` into words."""
    if any(kind_of(entry) == "part" for entry in changes):  # which names the very file
        changes = [entry for entry in changes if entry != "parts"]
    causes = list(dict.fromkeys(_describe(entry, origin, run) for entry in changes))
    if len(causes) > MAX_CAUSES:
        causes[MAX_CAUSES:] = [f"and {len(causes) - MAX_CAUSES} more"]
    return "; ".join(causes)


def _describe(entry: str, origin: Origin, run: Run) -> str:
    kind, _, name = entry.partition(" ")
    files = registry.user_files()
    if kind == "part":
        plugin, _, name = name.partition("/")
        if name == hashes.DECLARED:
            return f"the scratch or inputs in the ABOUT of {plugin} have changed"
        if name == hashes.VENDORED:
            return f"the project's own copy of a library that {plugin} imports has come or gone"
        if plugin in files.plugins:
            name = files.name_of(files.plugins[plugin].parent / name)
    if kind == "parts":
        name = ", ".join(plugin.name for plugin in registry.of_run(run.settings))
    if kind in ("code", "file", "cache", "path", "link", "folder") and entry in origin.made_from:
        name = name.partition(WITHOUT)[0]
        if origin.made_from[entry] is None:
            return f"{name} has appeared"
        return f"{name} has changed" if files.cached_hash(entry) else f"{name} has gone"
    return {
        "parts": f"the code of its plugins ({name}) has changed",
        "part": f"{name} has changed",
        "option": f"the default of {name} has changed",
        "path": f"{name} is not where it was",
        "core": f"replaybench's {name} has changed",
        "package": f"replaybench's {name} has changed",
        "parent": "the run that it starts from has other settings",
        "model": f"the revision of {name} has changed",
        "variable": f"the variable {name} has changed",
        "place": "the project has moved, and the run read a file outside it",
    }[kind]


def _changed_data(records: Records, run: Run) -> str:
    """Explain a record with the same settings and another id: ids also hash data and weights."""
    settings = run.settings.flat()
    for file in _records_by_prefix(records).get(_prefix(run.name), ()):
        record = read_record(file)
        earlier = ID_DEFAULTS | record["settings"]
        if any(earlier.get(key) != value for key, value in settings.items()):
            continue
        if record["provenance"]["data"]["fingerprint"] != run.source.fingerprint:
            return f"the data of {run.settings.dataset} has changed"
        paths = [str(v) for key, v in settings.items() if v and is_path(key) and key != "dataset"]
        if paths:
            return f"{' or '.join(paths)} has changed"
    return ""


@functools.lru_cache(1)
def _records_by_prefix(records: Records) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for file in filter(has_content, records.project.runs.glob(f"*/{RESULT}")):
        found[_prefix(file.parent.name)].append(file)
    for file in filter(has_content, records.folder.glob("*.json")):
        found[_prefix(file.stem)].append(file)
    return found


def _prefix(name: str) -> str:
    """Return a run's name without its id and code hash."""
    return name.rsplit("-", 2)[0]
