"""Whether a report, and MLflow's view, were made from just what is there now.

Files count by their content. Their times say nothing after a checkout, a copy or an import.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter

from replaybench.plan.grid import Plan
from replaybench.plan.records import Records
from replaybench.spec.project import Project
from replaybench.util.files import write_bytes

MADE = "tables", "figures", "protocols"


def sources_digest(records: Records) -> str:
    """Of all that a report is made from."""
    plan, project = records.plan, records.project
    keys = project.workflow_files("published")
    files = [
        *sorted(
            path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".html")
        ),
        *keys,
        *(key.with_suffix(".csv") for key in keys),
        *(records.tuning_file(study) for study in plan.studies if study.study.search),
        *filter(None, (records.find(name) or records.divergence(name) for name in plan.runs)),
    ]
    if plan.suite.scoreboard:  # which counts other suites' records too
        own = {file.name for file in files}
        others = {file.name: file for file in project.root.glob("reports/*/records/*.json")}
        files += [others[name] for name in sorted(others.keys() - own)]
        files += [project.root / "params.yaml", *project.workflow_files("studies")]
    return _digest(TypeAdapter(Plan).dump_json(plan), files)


def note_report(records: Records, sources: str) -> None:
    write_bytes(_stamp(records.project, records.plan.name), _report_state(records, sources))


def report_is_current(records: Records) -> bool:
    stamp = _stamp(records.project, records.plan.name)
    return stamp.exists() and stamp.read_bytes() == _report_state(records, sources_digest(records))


def _report_state(records: Records, sources: str) -> bytes:
    """The report's own files count too, so that one that was deleted or edited is made again."""
    folder = records.project.report(records.plan.name)
    files = [*folder.glob("*.*"), *(path for kind in MADE for path in folder.glob(f"{kind}/*"))]
    borrowed = "".join(sorted(path.name for path in folder.glob("records/*.json")))
    return _digest((sources + borrowed).encode(), sorted(files)).encode()


def note_tracking(project: Project) -> None:
    write_bytes(_stamp(project, ".mlflow"), _tracking_state(project))


def tracking_is_current(project: Project) -> bool:
    stamp = _stamp(project, ".mlflow")
    return stamp.exists() and stamp.read_bytes() == _tracking_state(project)


def _tracking_state(project: Project) -> bytes:
    database = project.root / "mlflow.db"
    written = database.stat().st_mtime_ns if database.exists() else None
    place = repr((os.environ.get("MLFLOW_TRACKING_URI"), written))
    return _digest(place.encode(), sorted(project.root.glob("reports/*/results.csv"))).encode()


def _stamp(project: Project, name: str) -> Path:
    return project.work / "current" / name


def _digest(start: bytes, files: Iterable[Path]) -> str:
    total = hashlib.sha256(start)
    for file in files:
        if file.is_file():
            total.update(os.fsencode(file.name) + hashlib.sha256(file.read_bytes()).digest())
    return total.hexdigest()
