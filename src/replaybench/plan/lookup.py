"""Find the record, and the folder, that a user means by a run's id."""

import difflib
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from replaybench.config.project import RESULT, WEIGHTS, Project
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.made_from import is_current, last_attempt_first, names_by_run_id, origin_of
from replaybench.plan.records import read_record
from replaybench.plan.runs import make_run, split_name
from replaybench.plan.sources import Sources
from replaybench.plan.studies import adopt_user_plugins
from replaybench.settings import as_stored
from replaybench.util.files import has_content

log = logging.getLogger(__name__)
Asked = str | os.PathLike[str] | Mapping[str, Any]
"""A run's id or whole name, its record, or the folder that `out` named."""


def record_file(project: Project, asked: Asked) -> Path:
    """Of several versions under one id, the one that counts now."""
    adopt_user_plugins(project.root)
    if isinstance(asked, Mapping):
        run_id, code_hash = asked["run_id"], asked["code_hash"]
    elif (direct := Path(asked).expanduser() / RESULT).is_file():
        return direct
    else:
        run_id, code_hash = split_name(str(asked)) or (str(asked), "")
    places = dict.fromkeys(sorted(project.root.glob("reports/*/records")), ".json")
    places[project.runs] = f"/{RESULT}"
    versions: dict[str, Path] = {}
    for folder, ending in places.items():
        for name in names_by_run_id(folder).get(run_id, ()):
            if name.endswith(code_hash) and has_content(file := folder / f"{name}{ending}"):
                versions.setdefault(name, file)
    if not versions:
        known = {each for folder in places for each in names_by_run_id(folder)} - {run_id}
        if difflib.get_close_matches(run_id, known, n=1):
            raise unknown("run id", run_id, known)
        raise ReplaybenchError(
            f"no run in {project.runs} has the id '{run_id}'. Give a record's 'run_id', or the "
            "folder that 'out' named."
        )
    current = [file for file in versions.values() if len(versions) == 1 or _counts(project, file)]
    if not current:
        raise ReplaybenchError(
            f"several versions of the code have made run {run_id}, and today's is none of them. "
            f"Train it again, or ask for one by name: {', '.join(versions)}"
        )
    reported = [file for file in current if file.name != RESULT]
    return last_attempt_first(reported or current)[0]


def _counts(project: Project, file: Path) -> bool:
    try:
        run = make_run(as_stored(read_record(file)["settings"]), Sources(project))
    except ReplaybenchError:  # such as for an option that the part no longer has
        return False
    return is_current(file, run, project)


def folder_of(project: Project, asked: Asked) -> Path:
    """The one that holds the very weights which that record names."""
    if not isinstance(asked, Mapping) and (Path(asked).expanduser() / WEIGHTS).is_file():
        adopt_user_plugins(project.root)
        return Path(asked).expanduser()
    file = record_file(project, asked)
    record = asked if isinstance(asked, Mapping) else read_record(file)
    folder = file.parent if file.name == RESULT else project.runs / file.stem
    names = names_by_run_id(project.runs).get(record["run_id"], ())
    others = last_attempt_first(project.runs / name / RESULT for name in names)
    if (folder / WEIGHTS).exists():
        beside = read_record(folder / RESULT) if (folder / RESULT).exists() else record
        if beside["weights_sha256"] == record["weights_sha256"]:
            return folder
    elif others and _counts(project, others[0]) and others[0].parent != folder:
        folder = others[0].parent
        if origin_of(others[0]).weights == record["weights_sha256"]:
            return folder
    else:
        raise ReplaybenchError(
            f"run {record['run_id']} has a record, but its weights are not in {project.runs}. "
            "Fetch them with 'dvc pull', or train them with replaybench.run(**record['settings'])."
        )
    raise ReplaybenchError(
        f"run {record['run_id']} has been trained again since that record, to other bits. "
        f"Fetch its weights with 'dvc pull', or ask for the new ones by their folder, {folder}"
    )
