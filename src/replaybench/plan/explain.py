"""Why a run that was made before would be trained again."""

import functools
from pathlib import Path
from typing import Any

from replaybench.config.project import RESULT
from replaybench.config.setting_sources import as_yaml
from replaybench.plan.made_from import Origin, names_by_run_id, origin_of
from replaybench.plan.records import Records, read_record
from replaybench.plan.runs import Run, kind_of
from replaybench.plugins import hashes, registry
from replaybench.provenance.user_files import WITHOUT
from replaybench.settings import as_stored, is_path

MOST_NAMED = 4


def retraining_reason(records: Records, run: Run) -> str:
    """What has changed since its newest record; or else since the nearest run of its method and
    seed that the plan no longer has. Empty if there is neither."""
    folders = (
        records.project.runs / name
        for name in names_by_run_id(records.project.runs).get(run.run_id, ())
    )
    if files := records.status(run.name).versions + [
        f / RESULT for f in folders if (f / RESULT).exists()
    ]:
        origin = max(map(origin_of, files), key=lambda origin: origin.finished)
        if not origin.has_parts_of(run):
            return "a part of the same name has taken the place of the one that made it"
        if changes := origin.changes(run, records.project):
            return describe_changes(changes, origin, run)
        if run.parent and not origin.started_from(records.status(run.parent.name).record):
            return "the run that it starts from was trained again, and ended with other weights"
        return ""
    others = [
        _differences(record, run)
        for record in _abandoned(records)
        if all(record["settings"][key] == getattr(run.settings, key) for key in ("method", "seed"))
    ]
    return _listed(min(others, key=len, default=[]))


def describe_changes(changes: list[str], origin: Origin, run: Run) -> str:
    """`changes` are the origin's."""
    if any(kind_of(entry) == "part" for entry in changes):  # which says more than these
        changes = [entry for entry in changes if entry != "parts"]
    return _listed([_described(entry, origin, run) for entry in changes])


def _listed(causes: list[str]) -> str:
    causes = list(dict.fromkeys(causes))
    more = [f"and {len(causes) - MOST_NAMED} more"] if len(causes) > MOST_NAMED else []
    return "; ".join(causes[:MOST_NAMED] + more)


def _described(entry: str, origin: Origin, run: Run) -> str:
    kind, _, name = entry.partition(" ")
    files = registry.user_files()
    if kind == "part":
        owner, _, inside = name.partition("/")
        if inside == hashes.DECLARED:
            return f"the scratch or inputs in the ABOUT of {owner} have changed"
        if inside == hashes.VENDORED:
            return f"the project's own copy of a library that {owner} imports has come or gone"
        name = (
            files.name_of(files.plugins[owner].parent / inside)
            if owner in files.plugins
            else inside
        )
    if kind == "parts":
        names = ", ".join(part.name for part in registry.of_run(run.settings))
        return f"the code of its parts ({names}) has changed"
    if kind == "option":
        return f"the default of {name} has changed"
    if kind in ("code", "file", "cache", "path", "link", "folder") and entry in origin.made_from:
        then, now = origin.made_from[entry], files.cached_hash(entry)
        name = name.partition(WITHOUT)[0]
        return f"{name} has {'appeared' if then is None else 'changed' if now else 'gone'}"
    return {
        "part": f"{name} has changed",
        "path": f"{name} is not where it was",
        "core": f"replaybench's {name} has changed",
        "package": f"replaybench's {name} has changed",
        "parent": "the run that it starts from has other settings",
        "model": f"the revision of {name} has changed",
        "variable": f"the variable {name} has changed",
        "place": "the project has moved, and the run read a file outside it",
    }[kind]


@functools.lru_cache(1)
def _abandoned(records: Records) -> list[dict[str, Any]]:
    """The newest first."""
    planned = {run.run_id for run in records.plan.runs.values()}
    files: list[Path] = [*records.project.runs.glob(f"*/{RESULT}")]
    files += (records.project.report(records.plan.name) / "records").glob("*.json")
    found = (read_record(file) for file in files if file.stat().st_size)
    return sorted(
        (record for record in found if record["run_id"] not in planned),
        key=lambda record: record["provenance"].get("finished", ""),
        reverse=True,
    )


def _differences(record: dict[str, Any], run: Run) -> list[str]:
    then, now = as_stored(record["settings"]), run.settings.flat()
    found = [
        f"{key} was {as_yaml(then[key])} and is {as_yaml(value)}"
        for key, value in now.items()
        if then.get(key, value) != value
    ]
    same_images = all(then[key] == now[key] for key in ("dataset", "image_size"))
    if same_images and record["provenance"]["data"]["fingerprint"] != run.source.fingerprint:
        found.append(f"the data of {run.settings.dataset} has changed")
    files = " or ".join(str(now[k]) for k in now if is_path(k) and now[k] and k != "dataset")
    return found or [f"{files or 'a default'} has changed"]
