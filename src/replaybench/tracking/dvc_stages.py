"""The work of the stages in dvc.yaml: name the suite's data and runs, and show DVC only those."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from replaybench.config.project import SHIPPED, Project
from replaybench.errors import unknown
from replaybench.plan.checks import checked_plan
from replaybench.plan.grid import Plan
from replaybench.plan.local_data import raw_data
from replaybench.plan.records import Records
from replaybench.plugins import hashes, registry
from replaybench.provenance.imports import PACKAGE
from replaybench.provenance.user_files import content_hash
from replaybench.report import staleness
from replaybench.tracking import dvc_deps, dvc_experiments
from replaybench.util.files import digest, write_bytes, write_json

IGNORE_HEADER = "# Written by replaybench: DVC versions only what is listed here.\n"
LINKS_README = b"Through these links, DVC sees an upgrade of replaybench.\n"
PROJECT_FILES = """params.yaml Snakefile profiles workflow .gitignore dvc.yaml dvc.lock .dvc
    .dvcignore data/.dvcignore results/.dvcignore reports/_mlflow.json"""


def run_stage(name: str, project: Project) -> None:
    """Run `local` or `plan`, the stages that come before Snakemake's."""
    dvc_deps.plan_stage(project.root)  # raises if dvc.yaml is out of date
    stages = {"local": _make_deps, "plan": _plan_suite}
    if name not in stages:
        raise unknown("stage", name, stages)
    _link_installation(project.root / dvc_deps.INSTALLED)
    stages[name](project)


def _link_installation(folder: Path) -> None:
    """Give the installed package a path in the project that is the same on every machine."""
    shutil.rmtree(folder, ignore_errors=True)  # which follows no links
    write_bytes(folder / "README", LINKS_README)
    for target in PACKAGE, SHIPPED / "workflow":
        (folder / target.name).symlink_to(target)


def _make_deps(project: Project) -> None:
    """Make workflow/ and local.yaml if they are missing, since DVC needs each dep to exist.

    Git does not track local.yaml, so an experiment's temporary copy takes it from the project.
    """
    if not (project.root / "workflow").exists():
        write_bytes(project.root / "workflow" / ".gitkeep", b"")
    file = project.root / "local.yaml"
    if file.exists():
        return
    file.touch()
    if original := dvc_experiments.original_project(project.root):
        text = (original / file.name).read_bytes() if (original / file.name).exists() else b""
        write_bytes(file, text + b"\n# Copied for an experiment.\n")  # so that `plan` runs again
        dvc_experiments.warn_of_missing_deps(project.root, original)


def _plan_suite(project: Project) -> None:
    """Check that DVC sees the suite's inputs, and write what the later stages must make."""
    if original := dvc_experiments.original_project(project.root):
        with dvc_experiments.explaining_copy():
            records = Records(project, checked_plan(project, None))
            dvc_experiments.check_copy(records, original)
    else:
        records = Records(project, checked_plan(project, None))
    _keep_raw_data_out_of_git(project.root, records.plan)
    dvc_deps.check_deps(records)
    folder = project.report(records.plan.name) / "plan"
    write_json(folder / "data.json", {"data": _data_names(records.plan)})
    write_json(folder / "runs.json", _runs_summary(records))
    write_json(folder / "report.json", {"digest": _report_digest(records)})


def _data_names(plan: Plan) -> list[str]:
    """Return the suite's dataset caches, streams and features, as paths below data/."""
    names: set[str] = set()
    for run in plan.runs.values():
        names |= {f"stores/{run.source.key}", f"streams/{run.stream}.npz"}
        if run.features:
            names.add(f"features/{run.features}")
    return sorted(names)


def _runs_summary(records: Records) -> dict[str, object]:
    """Return the names of each study's runs, and the hashes of what the user's plugins read."""
    summary: dict[str, object] = {}
    for study in records.plan.studies:
        candidates = [candidate for cell in study.cells for candidate in cell.candidates]
        summary[study.name] = [[candidate.trials, candidate.finals] for candidate in candidates]
    files = registry.user_files()
    summary["(observed)"] = {entry: files.cached_hash(entry) for entry in records.observed()}
    return summary


def _report_digest(records: Records) -> str:
    """Return a hash of what changes the report even if no record changes."""
    labels = [(cell.label, cell.colour) for study in records.plan.studies for cell in study.cells]
    metrics = [
        (plugin.about.label, hashes.user_code_entries((plugin,)))
        for plugin in registry.every("metric").values()
    ]
    quoted = [content_hash(file) for file in dvc_deps.quoted_files(records)]
    return digest([staleness.design_digest(records.project), labels, metrics, quoted])


def after_data(records: Records) -> None:
    """End the stage `data`: hide from DVC the data that the suite does not use."""
    folders = "stores", "streams", "features"
    _ignore_all_but(records.project.root / "data", folders, _data_names(records.plan))


def after_training(records: Records) -> None:
    """End the stage `train`: hide other suites' runs from DVC, and check what the runs read."""
    project, plan = records.project, records.plan
    names: set[str] = set()
    for run in plan.runs.values():
        names.update(map(run.name_under, run.known_hashes))
        if record := records.status(run.name).record:
            names.add(record.stem)
    _ignore_all_but(project.runs.parent, ["runs"], [f"runs/{name}" for name in sorted(names)])
    (project.report(plan.name) / "records").mkdir(exist_ok=True)
    _write_commit_list(records)
    if original := dvc_experiments.original_project(project.root):
        with dvc_experiments.explaining_copy():  # only now is it known what the runs looked for
            dvc_experiments.check_copy(records, original)
    dvc_deps.check_deps(records)


def _ignore_all_but(top: Path, folders: Iterable[str], names: Iterable[str]) -> None:
    """Write a .dvcignore in `top` that hides everything in `folders` except `names`.

    DVC neither pushes what it cannot see, nor deletes it in a checkout. The user's own rules stay.
    """
    file = top / ".dvcignore"
    text = file.read_text("utf-8").partition(IGNORE_HEADER)[0] if file.exists() else ""
    if text and not text.endswith("\n"):
        text += "\n"
    text += IGNORE_HEADER
    for folder in folders:
        (top / folder).mkdir(parents=True, exist_ok=True)
        text += f"/{folder}/*\n"
    text += "".join(f"!/{name}\n" for name in names if (top / name).exists())
    write_bytes(file, text.encode())


def _keep_raw_data_out_of_git(root: Path, plan: Plan) -> None:
    rules = []
    for path in sorted(raw_data(plan.runs.values(), root)):
        if path.is_relative_to(root):
            escaped = re.sub(r"([*?\[\\ ])", r"\\\1", path.relative_to(root).as_posix())
            rules.append(f"/{escaped}")
    add_rules(root / ".gitignore", rules)


def add_rules(file: Path, rules: Iterable[str]) -> None:
    """Append to a .gitignore or .dvcignore those of the rules that it lacks."""
    text = file.read_bytes() if file.exists() else b""
    new = [rule + b"\n" for rule in map(os.fsencode, rules) if rule not in text.splitlines()]
    if new:
        if text and not text.endswith(b"\n"):
            text += b"\n"
        write_bytes(file, text + b"".join(new))


def _ignored_by_git(root: Path, files: Iterable[Path]) -> set[Path]:
    """Return those of the files that Git ignores, and would therefore refuse to add."""
    if not shutil.which("git"):
        return set()
    names = b"\0".join(os.fsencode(file) for file in files if file.is_relative_to(root))
    command = ["git", "check-ignore", "-z", "--stdin"]
    ignored = subprocess.run(command, cwd=root, input=names, capture_output=True).stdout
    return {Path(os.fsdecode(name)) for name in ignored.split(b"\0") if name}


def _write_commit_list(records: Records) -> None:
    """Write .work/to-commit, which gives `git add --pathspec-from-file` what a colleague needs."""
    project, plan = records.project, records.plan
    report = project.report(plan.name)
    wanted = {report, *(project.root / name for name in PROJECT_FILES.split())}
    plugin_files = set(filter(Path.is_file, dvc_deps.plugin_files(records)))
    wanted |= plugin_files - _ignored_by_git(project.root, plugin_files)
    wanted.update(dvc_deps.quoted_files(records))
    for prefix in {"input", "download", *(run.source.label for run in plan.runs.values())}:
        wanted.update(project.root.glob(f"reports/_datasets/{prefix}-*.json"))
    for run in plan.runs.values():
        wanted.update(map(project.pin, run.models))
        for weights in filter(None, [run.settings.backbone_weights, run.settings.encoder_weights]):
            wanted.add(project.dataset_memo(f"weights-{digest(weights)}"))

    unused: set[Path] = set()
    for kind in "records", "diverged", "tuning":
        unused.update(report.glob(f"{kind}/*.json"))
    unused -= {records.status(name).file for name in plan.runs}
    unused -= {records.tuning_file(study) for study in plan.studies if study.study.search}

    lines = []
    for magic, paths in ("literal", wanted), ("literal,exclude", unused):
        for path in sorted(paths):
            if path.exists() and path.is_relative_to(project.root):
                lines.append(f":({magic}){path.relative_to(project.root)}\n")
    write_bytes(project.work / "to-commit", os.fsencode("".join(lines)))
