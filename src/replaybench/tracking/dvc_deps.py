"""Check that DVC can see everything that a suite reads.

DVC runs the stage `plan` again only when one of its `deps` changes. dvc.yaml belongs to the user,
so an input that no entry covers is an error, whose message gives the line to add.
"""

import json
import os
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.plan.local_data import raw_data
from replaybench.plan.made_from import origin_of
from replaybench.plan.records import Records
from replaybench.plugins import registry
from replaybench.provenance.snapshot import code_files
from replaybench.settings.datasets import DATASETS
from replaybench.util.files import locate, walk
from replaybench.util.yamlfile import read_yaml

INSTALLED = ".work/installed"
"""In a project: the folder of links through which DVC sees the installed replaybench."""
REQUIRED_DEPS = f"{INSTALLED}/replaybench", f"{INSTALLED}/workflow", "workflow"
OUTPUTS = "data/stores", "data/streams", "data/features", "results/runs"
PATH_ENTRIES = "code", "file", "cache", "path", "link", "folder"
"""The kinds of entry in a record's `made_from` that name a path."""


def plan_stage(root: Path) -> dict[str, Any]:
    """Return the stage `plan` of the project's dvc.yaml, or raise if that file is out of date."""
    file = root / "dvc.yaml"
    stages = read_yaml(file).get("stages", {}) if file.exists() else {}
    stage = stages.get("plan", {})
    if not set(REQUIRED_DEPS) <= set(map(str, stage.get("deps") or ())):
        raise ReplaybenchError(
            "dvc.yaml does not have the stages of this version of replaybench. Run 'replaybench "
            "init' in an empty folder, copy its dvc.yaml into this project, and delete "
            ".work/watched. Nothing will be trained again."
        )
    return stage


def _recorded_inputs(records: Records, *kinds: str) -> set[str]:
    """Return the names of the inputs of these kinds that the suite's finished runs have used."""
    names: set[str] = set()
    for run in records.plan.runs.values():
        if run.user_plugins and (file := records.status(run.name).file):
            names.update(entry.partition(" ")[2] for entry in origin_of(file).entries(*kinds))
    return names


def plugin_files(records: Records) -> list[Path]:
    """Return the user's plugins, and the paths that their runs have read or looked for."""
    files = registry.user_files()
    used = map(files.path_of, _recorded_inputs(records, *PATH_ENTRIES))
    return sorted({*code_files(files), *filter(None, used)})


def quoted_files(records: Records) -> list[Path]:
    """Return the files of published figures that the suite's studies quote."""
    names = (study.study.quoted for study in records.plan.studies)
    return sorted({locate(name, records.project.root) for name in names if name})


def input_paths(records: Records) -> list[Path]:
    """Return every path of the user's that the suite depends on, whether it exists or not."""
    runs = records.plan.runs.values()
    datasets = raw_data(runs, records.project.root)
    for source in (run.source for run in runs):
        if source.path and source.dataset in DATASETS and not (source.variant or source.drawn):
            datasets.discard(Path(source.path))  # the official data, at a path of this machine
    paths = {*plugin_files(records), *quoted_files(records), *datasets}
    for dataset in filter(Path.is_dir, datasets):  # DVC follows no link to a folder within one
        paths.update(map(Path, set(map(os.path.dirname, walk(dataset)))))
    return sorted(paths)


def _variables_read(records: Records, paths: list[Path]) -> list[str]:
    """Return the environment variables that decide the suite's results."""
    variables = _recorded_inputs(records, "variable")
    if os.environ.get("REPLAYBENCH_READING"):
        variables.add("REPLAYBENCH_READING")
    for source in records.plan.sources.values():
        variable = f"REPLAYBENCH_SOURCE_{source.dataset.upper()}"
        if os.environ.get(variable) and source.path and Path(source.path) in paths:
            variables.add(variable)
    return sorted(variables)


def check_deps(records: Records) -> None:
    """Raise unless DVC would run the stage `plan` again after a change to any input."""
    root = records.project.root
    stage = plan_stage(root)
    if stage.get("always_changed"):
        return
    outputs = [(root / name).resolve() for name in OUTPUTS]
    covered = [(root / str(dep)).resolve() for dep in stage["deps"]] + outputs
    paths = input_paths(records)
    invisible = [f"${name}" for name in _variables_read(records, paths)]
    lines = []
    for path in paths:
        if any(path.resolve().is_relative_to(each) for each in covered):
            continue
        # A dep must exist, so a file that a run looked for in vain is covered by its folder.
        dep = next(each for each in (path, *path.parents) if each.exists())
        holds_outputs = any(each.is_relative_to(dep) for each in (*outputs, root / "reports"))
        if holds_outputs or (dep != path and not dep.is_relative_to(root)):
            invisible.append(_relative_name(path, root))
            continue
        covered.append(dep.resolve())
        entry = _relative_name(dep, root).replace("${", "\\${")  # or DVC would fill it in
        lines.append(f"      - {json.dumps(entry, ensure_ascii=False)}\n")
    if invisible:
        raise ReplaybenchError(
            f"this suite depends on {', '.join(invisible)}, and DVC can watch neither a variable "
            "nor such a path. Take the value from an option, from local.yaml or from a file in a "
            "folder like methods/. Or give the stage 'plan' in dvc.yaml the line "
            "'always_changed: true', and 'dvc status' will always list it. Finished runs are kept."
        )
    if lines:
        raise ReplaybenchError(
            "DVC would miss edits to files that this suite reads. In dvc.yaml, add these lines to "
            f"the 'deps' of the stage 'plan':\n{''.join(lines)}"
            "Then run it again. Finished runs are kept."
        )


def _relative_name(path: Path, root: Path) -> str:
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
