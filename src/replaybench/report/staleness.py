"""Tell which stages of a report are out of date."""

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
    return records.project.work / "stamps" / records.plan.name / stage


def stale_stages(records: Records) -> set[str]:
    """Among them may be `track`."""
    sources = sources_digest(records)
    return {
        stage
        for stage in (*manifest.STAGES, "track")
        if not (file := stamp_file(records, stage)).exists()
        or file.read_bytes() != _state(records, stage, sources)
    }


def mark_current(records: Records, stage: str, sources: str) -> None:
    write_bytes(stamp_file(records, stage), _state(records, stage, sources))


def note_tracking(records: Records) -> None:
    write_bytes(stamp_file(records, "track"), _state(records, "track", sources_digest(records)))


def _state(records: Records, stage: str, sources: str) -> bytes:
    """A stage's own files count too, so that one that was edited is made again."""
    folder = records.project.report(records.plan.name)
    if stage == "track":
        database = records.project.root / "mlflow.db"
        written = database.stat().st_mtime_ns if database.exists() else None
        sources += repr((os.environ.get("MLFLOW_TRACKING_URI"), written))
    return _digest(
        sources.encode(), (folder / name for name in manifest.written_files(folder, stage))
    ).encode()


def sources_digest(records: Records) -> str:
    """Of all that a report is made from."""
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
    if registry.every("metric") or any(
        f.kind in NEED_RUN_OUTPUTS for s in plan.studies for f in s.study.figures
    ):
        kept = sorted(file.parent.name for file in project.runs.glob(f"*/{PREDICTIONS}"))
        described += repr(kept).encode() + measures.state_of(records).encode()
    return _digest(described + design_digest(project).encode(), files)


def design_digest(project: Project) -> str:
    """Of the report's code, and of the papers' studies and figures."""
    code, keys = Path(__file__).parent.rglob("*"), project.workflow_files("published")
    files = sorted(path for path in code if path.suffix in (".py", ".html"))
    files += [*keys, *(key.with_suffix(".csv") for key in keys), *project.workflow_files("studies")]
    return _digest(b"", files)


def _digest(start: bytes, files: Iterable[Path]) -> str:
    total = hashlib.sha256(start)
    for file in filter(has_content, files):
        total.update(os.fsencode(file.name) + hashlib.sha256(file.read_bytes()).digest())
    return total.hexdigest()
