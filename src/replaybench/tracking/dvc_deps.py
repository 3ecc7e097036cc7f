"""Check that DVC can see everything that a suite reads.

DVC runs the stage `plan` again only when one of its `deps` changes. dvc.yaml belongs to the user,
so a path that no entry covers is an error, which gives the line to add.
"""

import json
import logging
import os
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.plan.freeze import observed_files
from replaybench.plan.local_data import raw_data
from replaybench.plan.records import Records
from replaybench.plugins import registry
from replaybench.provenance.snapshot import code_files
from replaybench.settings.datasets import DATASETS
from replaybench.util.files import locate, walk
from replaybench.util.yamlfile import read_yaml

log = logging.getLogger(__name__)
OUTPUTS = "data/stores", "data/streams", "data/features", "results/runs"
COPY_HINT = (
    "This experiment runs in a temporary copy of the project, which has only what Git or DVC "
    "tracks. Track your data with 'dvc add PATH', or pass '-C PATH' to 'dvc exp run'. Give data "
    "outside the project by its absolute path."
)


def plan_stage(root: Path) -> dict[str, Any]:
    """Return the stage `plan` of the project's dvc.yaml, or raise if that file is out of date."""
    file = root / "dvc.yaml"
    stages = read_yaml(file).get("stages", {}) if file.exists() else {}
    if "plan" not in stages or "stage watch" in str(stages.get("watch")):
        raise ReplaybenchError(
            "dvc.yaml does not have the stages of this version of replaybench. Run 'replaybench "
            "init' in an empty folder, copy its dvc.yaml into this project, and delete "
            ".work/watched. Nothing will be trained again."
        )
    return stages["plan"]


def plugin_files(records: Records) -> list[Path]:
    """Return the user's plugins, and the paths that their runs have read or looked for."""
    return sorted({*code_files(registry.user_files()), *observed_files(records)})


def quoted_files(records: Records) -> list[Path]:
    """Return the files of published figures that the suite's studies quote."""
    names = (study.study.quoted for study in records.plan.studies)
    return sorted({locate(name, records.project.root) for name in names if name})


def _inputs(records: Records) -> list[Path]:
    """Return every path that the suite depends on, whether it exists or not."""
    root, runs = records.project.root, records.plan.runs.values()
    datasets = raw_data(runs, root)
    for source in (run.source for run in runs):
        if source.path and source.dataset in DATASETS and not (source.variant or source.drawn):
            datasets.discard(Path(source.path))  # the official data, at a path of this machine
    paths = {*plugin_files(records), *quoted_files(records), *datasets}
    for dataset in filter(Path.is_dir, datasets):  # DVC follows no link to a folder within one
        paths |= {Path(folder).resolve() for folder in set(map(os.path.dirname, walk(dataset)))}
    for folder in root / "workflow", root / "src" / "replaybench":
        if folder.exists():
            paths.add(folder)
    return sorted(paths)


def check_deps(records: Records) -> None:
    """Raise unless the `deps` of the stage `plan` cover every path that the suite depends on."""
    root = records.project.root
    stage = plan_stage(root)
    if stage.get("always_changed"):
        return
    outputs = [(root / name).resolve() for name in OUTPUTS]
    covered = [(root / str(dep)).resolve() for dep in stage.get("deps") or ()] + outputs
    lines = []
    unseen = [entry for entry in records.observed() if entry.startswith("variable ")]
    for path in _inputs(records):
        # A file that a run looked for in vain would appear as a change to its folder.
        place = next(each for each in (path, *path.parents) if each.exists())
        if any(place.resolve().is_relative_to(each) for each in covered):
            continue
        holds_outputs = any(each.is_relative_to(place) for each in (*outputs, root / "reports"))
        if holds_outputs or (place != path and not place.is_relative_to(root)):
            unseen.append(_name(path, root))
            continue
        covered.append(place.resolve())
        entry = _name(place, root).replace("${", "\\${")  # or DVC would fill it in
        lines.append(f"      - {json.dumps(entry, ensure_ascii=False)}\n")
    if lines:
        raise ReplaybenchError(
            "DVC would miss edits to files that this suite reads. In dvc.yaml, add these lines to "
            "the 'deps' of the stage 'plan':\n"
            + "".join(lines)
            + "Then run it again. Finished runs are kept."
        )
    if unseen:
        log.warning(
            "DVC cannot notice a change to: %s. To have each 'dvc repro' check, give the stage "
            "'plan' in dvc.yaml the line 'always_changed: true'.",
            ", ".join(unseen),
        )


def _name(path: Path, root: Path) -> str:
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def original_project(root: Path) -> Path | None:
    """Return the user's project, if `root` is a copy that DVC made of it for an experiment."""
    if "DVC_ROOT" not in os.environ:
        return None
    original = Path(os.environ["DVC_ROOT"]).resolve()
    top = next((folder for folder in (root, *root.parents) if (folder / ".dvc").is_dir()), original)
    return None if top == original else original / root.relative_to(top)


def warn_of_missing_deps(root: Path, original: Path) -> None:
    """Name the `deps` that an experiment's copy lacks. DVC stops at them, but does not say why."""
    for dep in map(str, plan_stage(root).get("deps") or ()):
        if dep != "local.yaml" and (original / dep).exists() and not (root / dep).exists():
            log.warning("%s is missing. %s", dep, COPY_HINT)


def check_copy(records: Records) -> None:
    """Raise if an experiment's temporary copy lacks any of the suite's files.

    The experiment would otherwise train on a dataset cache that was made from earlier files.
    """
    root = records.project.root
    if not (original := original_project(root)):
        return
    datasets = raw_data(records.plan.runs.values(), root)
    for path in sorted({*_inputs(records), *datasets}):
        if path.exists() and not path.is_relative_to(root):
            continue  # not copied, but read where it lies
        real = original / os.path.relpath(path, root)
        for file in walk(real) if path in datasets and real.is_dir() else [str(real)]:
            name = os.path.relpath(file, original)
            if os.path.exists(file) and not os.path.exists(os.path.normpath(root / name)):
                raise ReplaybenchError(f"{name} is missing.")
