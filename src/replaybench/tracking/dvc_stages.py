"""The work of DVC's stages: name the suite's data and runs, and show DVC only those."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.checks import checked_plan
from replaybench.plan.grid import Plan
from replaybench.plan.local_data import raw_data
from replaybench.plan.records import Records
from replaybench.plugins import hashes, registry
from replaybench.provenance.user_files import content_hash
from replaybench.report import staleness
from replaybench.tracking import dvc_deps
from replaybench.util.files import digest, write_bytes, write_json

MARK = "# Written by replaybench: DVC versions only what is listed here.\n"
WEIGHTS_FILES = "backbone_weights", "encoder_weights"
PROJECT_FILES = """params.yaml Snakefile profiles workflow .gitignore dvc.yaml dvc.lock .dvc
    .dvcignore data/.dvcignore results/.dvcignore reports/_mlflow.json"""


def provide_local_settings(project: Project) -> None:
    """The stage `local`: make sure that local.yaml exists, since the stage `plan` depends on it.

    Git does not track that file, so an experiment's temporary copy takes it from the project.
    """
    file = project.root / "local.yaml"
    if file.exists():
        return
    text = b""
    if original := dvc_deps.original_project(project.root):
        if (original / file.name).exists():
            text = (original / file.name).read_bytes()
        text += b"\n# Copied for an experiment.\n"  # a change, so that DVC does not skip `plan`
        dvc_deps.warn_of_missing_deps(project.root, original)
    write_bytes(file, text)


def plan_suite(project: Project) -> None:
    """The stage `plan`: check that DVC sees the suite's inputs, and write what it must make."""
    dvc_deps.plan_stage(project.root)
    try:
        records = Records(project, checked_plan(project, None))
        dvc_deps.check_copy(records)
    except ReplaybenchError as error:
        if dvc_deps.original_project(project.root):
            raise ReplaybenchError(f"{error}\n{dvc_deps.COPY_HINT}") from None
        raise
    _keep_out_of_git(project, records.plan)
    dvc_deps.check_deps(records)
    _write_plan(records)


def _write_plan(records: Records) -> None:
    """Write one file for each later stage, which changes whenever that stage has work to do."""
    project, plan = records.project, records.plan
    measured = [
        (part.about.label, hashes.user_code_entries((part,)))
        for part in registry.every("metric").values()
    ]
    quoted = [content_hash(file) for file in dvc_deps.quoted_files(records)]
    names = {
        "data": {"data": _data_of(plan)},
        "runs": {
            study.name: [
                [each.trials, each.finals] for cell in study.cells for each in cell.candidates
            ]
            for study in plan.studies
        }
        | {
            "(observed)": {
                entry: registry.user_files().cached_hash(entry) for entry in records.observed()
            }
        },
        "report": {
            "digest": digest([staleness.design_digest(project), _labels(plan), measured, quoted])
        },
    }
    for name, content in names.items():
        write_json(project.report(plan.name) / "plan" / f"{name}.json", content)


FIRST_STAGES = {"local": provide_local_settings, "plan": plan_suite}


def run_stage(name: str, project: Project) -> None:
    """Run one of the stages of dvc.yaml that come before Snakemake's."""
    if name not in FIRST_STAGES:
        dvc_deps.plan_stage(project.root)  # an outdated dvc.yaml is the likely cause
        raise unknown("stage", name, FIRST_STAGES)
    FIRST_STAGES[name](project)


def hand_over(stage: str, records: Records) -> None:
    """After DVC's stage `data` or `train`: hide from DVC all that the suite does not use now.

    It neither pushes what it cannot see, nor deletes it in a checkout.
    """
    project, plan = records.project, records.plan
    if "DVC_STAGE" not in os.environ:
        return
    if stage == "data":
        _show_only(project.root / "data", ("stores", "streams", "features"), _data_of(plan))
        return
    names = {run.name_under(each) for run in plan.runs.values() for each in run.known_hashes}
    found = [path for path in (records.status(name).record for name in plan.runs) if path]
    folders = [f"runs/{name}" for name in sorted(names | {path.stem for path in found})]
    _show_only(project.runs.parent, ["runs"], folders)
    (project.report(plan.name) / "records").mkdir(exist_ok=True)
    _list_for_git(records)
    dvc_deps.check_deps(records)  # only now is it known what the new runs read


def _data_of(plan: Plan) -> list[str]:
    names = set()
    for run in plan.runs.values():
        names |= {f"stores/{run.source.key}", f"streams/{run.stream}.npz"}
        names |= {f"features/{run.features}"} if run.features else set()
    return sorted(names)


def _labels(plan: Plan) -> list[tuple[str, str | None]]:
    return [(cell.label, cell.colour) for study in plan.studies for cell in study.cells]


def _show_only(top: Path, folders: Iterable[str], names: Iterable[str]) -> None:
    lines = []
    for folder in folders:
        (top / folder).mkdir(parents=True, exist_ok=True)
        lines.append(f"/{folder}/*\n")
    lines += [f"!/{name}\n" for name in names if (top / name).exists()]
    file = top / ".dvcignore"
    users = file.read_text("utf-8").partition(MARK)[0] if file.exists() else ""
    write_bytes(file, "".join([re.sub(r"(?<=.)\Z", "\n", users), MARK, *lines]).encode())


def _keep_out_of_git(project: Project, plan: Plan) -> None:
    """As `dvc add` does, so that not even `git add --all` takes raw data."""
    inside = (
        p
        for p in sorted(raw_data(plan.runs.values(), project.root))
        if p.is_relative_to(project.root)
    )
    names = (path.relative_to(project.root).as_posix() for path in inside)
    add_rules(
        project.root / ".gitignore", ["/" + re.sub(r"([*?\[\\ ])", r"\\\1", name) for name in names]
    )


def add_rules(file: Path, rules: Iterable[str]) -> None:
    """To a .gitignore or the like, if it lacks them."""
    known = file.read_bytes() if file.exists() else b""
    if new := [rule for rule in map(os.fsencode, rules) if rule not in known.splitlines()]:
        write_bytes(file, b"\n".join([*filter(None, [known.rstrip(b"\n")]), *new, b""]))


def _list_for_git(records: Records) -> None:
    """For `git add --pathspec-from-file`: all that a colleague needs, and nothing else."""
    project, plan = records.project, records.plan
    report = project.report(plan.name)
    paths = [project.root / name for name in PROJECT_FILES.split()]
    for label in sorted({run.source.label for run in plan.runs.values()}):
        paths += sorted(project.root.glob(f"reports/_datasets/{label}-*.json"))
    given = {getattr(run.settings, key) for run in plan.runs.values() for key in WEIGHTS_FILES}
    paths += sorted(project.dataset_memo(f"weights-{digest(name)}") for name in given if name)
    for kind in "input", "download":
        paths += sorted(project.root.glob(f"reports/_datasets/{kind}-*.json"))
    paths += sorted({project.pin(model) for run in plan.runs.values() for model in run.models})
    used = {records.status(name).file for name in plan.runs}
    used |= {records.tuning_file(study) for study in plan.studies if study.study.search}
    kept = (f for kind in ("records", "diverged", "tuning") for f in report.glob(f"{kind}/*.json"))
    paths += filter(Path.is_file, dvc_deps.plugin_files(records))
    paths += [*dvc_deps.quoted_files(records), report]
    lines = []
    for magic, files in ("literal", paths), ("literal,exclude", sorted(set(kept) - used)):
        for path in files:
            if path.exists() and path.is_relative_to(project.root):
                lines.append(f":({magic}){path.relative_to(project.root)}\n")
    write_bytes(project.work / "to-commit", os.fsencode("".join(lines)))
