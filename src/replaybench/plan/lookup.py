"""Find the record and the weights of a run that a user names."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from replaybench.config.project import RESULT, WEIGHTS, Project
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.made_from import is_current, last_attempt_first, names_by_run_id
from replaybench.plan.records import read_record
from replaybench.plan.runs import make_run, split_name
from replaybench.plan.sources import Sources
from replaybench.plan.studies import adopt_user_plugins
from replaybench.settings import as_stored
from replaybench.util.files import has_content

Asked = str | os.PathLike[str] | Mapping[str, Any]
"""A run as a user gives it: its id or full name, its record, or the folder that `out` named."""


def record_file(project: Project, asked: Asked) -> Path:
    """Return the file of a run's record. Of several versions, it is the up-to-date one."""
    adopt_user_plugins(project.root)
    if isinstance(asked, Mapping):
        run_id, code_hash = asked["run_id"], asked["code_hash"]
    elif (direct := Path(asked).expanduser() / RESULT).is_file():
        return direct
    else:
        run_id, code_hash = split_name(str(asked)) or (str(asked), "")
    endings = dict.fromkeys(sorted(project.root.glob("reports/*/records")), ".json")
    endings[project.runs] = f"/{RESULT}"
    versions: dict[str, Path] = {}
    for folder, ending in endings.items():
        for name in names_by_run_id(folder).get(run_id, ()):
            file = folder / f"{name}{ending}"
            if name.endswith(code_hash) and has_content(file):
                versions.setdefault(name, file)
    if not versions:
        known = {each for folder in endings for each in names_by_run_id(folder)} - {run_id}
        if difflib.get_close_matches(run_id, known, n=1):
            raise unknown("run id", run_id, known)
        raise ReplaybenchError(
            f"no run in {project.runs} has the id '{run_id}'. Give a record's 'run_id', or the "
            "folder that 'out' named."
        )
    current = list(versions.values())
    if len(current) > 1:
        current = [file for file in current if _is_current(project, file)]
    if not current:
        raise ReplaybenchError(
            f"several versions of the code have made run {run_id}, and today's is none of them. "
            f"Give its record, train it again, or name one: {', '.join(versions)}"
        )
    reported = [file for file in current if file.name != RESULT]
    return last_attempt_first(reported or current)[0]


def _is_current(project: Project, file: Path) -> bool:
    try:
        run = make_run(as_stored(read_record(file)["settings"]), Sources(project))
    except ReplaybenchError:  # such as for an option that the plugin no longer has
        return False
    return is_current(file, run, project)


def folder_of(project: Project, asked: Asked) -> Path:
    """Return the folder that holds the very weights which a run's record describes."""
    if not isinstance(asked, Mapping) and (Path(asked).expanduser() / WEIGHTS).is_file():
        adopt_user_plugins(project.root)
        return Path(asked).expanduser()
    file = record_file(project, asked)
    record = asked if isinstance(asked, Mapping) else read_record(file)
    folder = file.parent if file.name == RESULT else project.runs / file.stem
    if not (folder / WEIGHTS).exists():  # perhaps a later attempt has them
        names = names_by_run_id(project.runs).get(record["run_id"], ())
        results = last_attempt_first(project.runs / name / RESULT for name in names)
        if not results or results[0].parent == folder or not _is_current(project, results[0]):
            raise ReplaybenchError(
                f"run {record['run_id']} has a record, but its weights are not in {project.runs}. "
                "Fetch them with 'dvc pull', or train them with "
                "replaybench.run(**record['settings'])."
            )
        folder = results[0].parent
    result = read_record(folder / RESULT) if (folder / RESULT).exists() else record
    if result["weights_sha256"] != record["weights_sha256"]:
        raise ReplaybenchError(
            f"run {record['run_id']} has been trained again since that record, to other weights. "
            f"Fetch its own with 'dvc pull', or ask for the new ones by their folder, {folder}"
        )
    return folder
