"""Tell which stages of a report are out of date.

Each stage leaves a stamp file with a hash of what it read and wrote. Files count by their content,
since their times say nothing after a checkout, a copy or an import.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter

from replaybench.config.figures import NEED_RUN_OUTPUTS
from replaybench.config.project import PREDICTIONS, Project
from replaybench.plan.grid import Plan
from replaybench.plan.records import Records
from replaybench.plugins import registry
from replaybench.report import manifest, measures
from replaybench.util.files import has_content, write_bytes


def stamp_file(records: Records, stage: str) -> Path:
    """Return the path of a stage's stamp file."""
    return records.project.work / "stamps" / records.plan.name / stage


def stale_stages(records: Records) -> set[str]:
    """Return the stages that must run again, which may include `track`."""
    sources, stale = sources_digest(records), set()
    for stage in *manifest.STAGES, "track":
        stamp = stamp_file(records, stage)
        if not stamp.exists() or stamp.read_bytes() != _stamp(records, stage, sources):
            stale.add(stage)
    return stale


def mark_current(records: Records, stage: str, sources: str) -> None:
    """Write a stage's stamp file. `sources` is the `sources_digest` from before the stage ran."""
    write_bytes(stamp_file(records, stage), _stamp(records, stage, sources))


def note_tracking(records: Records) -> None:
    """Write the stamp file of `track`, the stage that sends runs to MLflow."""
    mark_current(records, "track", sources_digest(records))


def _stamp(records: Records, stage: str, sources: str) -> bytes:
    """Hash a stage's sources and its outputs, so that an edited output is made again."""
    folder = records.project.report(records.plan.name)
    if stage == "track":
        database = records.project.root / "mlflow.db"
        written = database.stat().st_mtime_ns if database.exists() else None
        sources += repr((os.environ.get("MLFLOW_TRACKING_URI"), written))
    outputs = [folder / name for name in manifest.written_files(folder, stage)]
    return _digest(sources.encode(), outputs).encode()


def sources_digest(records: Records) -> str:
    """Return a hash of everything that a report is made from."""
    plan, project = records.plan, records.project
    files = [
        *(records.tuning_file(study) for study in plan.studies if study.study.search),
        *filter(None, (records.status(name).file for name in plan.runs)),
    ]
    if plan.suite.scoreboard:  # which counts other suites' records too
        own = {file.name for file in files}
        others = {file.name: file for file in project.root.glob("reports/*/records/*.json")}
        files += [others[name] for name in sorted(others.keys() - own)]
        files.append(project.root / "params.yaml")
    described = TypeAdapter(Plan).dump_json(plan, exclude={"skipped"})
    files += [project.root / each.study.quoted for each in plan.studies if each.study.quoted]
    figure_kinds = {figure.kind for each in plan.studies for figure in each.study.figures}
    if registry.every("metric") or figure_kinds.intersection(NEED_RUN_OUTPUTS):
        predicted = sorted(file.parent.name for file in project.runs.glob(f"*/{PREDICTIONS}"))
        described += repr(predicted).encode() + measures.state_of(records).encode()
    return _digest(described + design_digest(project).encode(), files)


def design_digest(project: Project) -> str:
    """Return a hash of the report's code, and of the papers' studies and published numbers."""
    code, papers = Path(__file__).parent.rglob("*"), project.workflow_files("published")
    files = sorted(path for path in code if path.suffix in (".py", ".html"))
    files += [*papers, *(paper.with_suffix(".csv") for paper in papers)]
    files += project.workflow_files("studies")
    return _digest(b"", files)


def _digest(start: bytes, files: Iterable[Path]) -> str:
    total = hashlib.sha256(start)
    for file in filter(has_content, files):
        total.update(os.fsencode(file.name) + hashlib.sha256(file.read_bytes()).digest())
    return total.hexdigest()
