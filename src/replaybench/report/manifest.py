"""The files that each stage of a report makes, and whether they were made from what is there now.

Files count by their content. Their times say nothing after a checkout, a copy or an import.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter

from replaybench.plan.grid import Plan
from replaybench.plan.records import Records
from replaybench.spec.project import Project
from replaybench.util.files import has_content, write_bytes

STAGES = "aggregate", "tables", "figures", "page"
MANIFEST = "manifest.json"
PDF = "report.pdf"  # it depends on the machine having TeX, so the manifest leaves it out


def stage_of(name: str) -> str:
    if name.startswith("figures/"):
        return "figures"
    if name.endswith((".tex", ".bib")):
        return "tables"
    return "page" if name in ("index.html", PDF) else "aggregate"


def possible(plan: Plan, stage: str) -> list[str]:
    """Which of these a report has may depend on its results."""
    names = "results.csv cells.csv claims.csv verdicts.csv curves.csv metrics.json".split()
    names += ["tables.tex", "references.bib", "index.html"]
    for name, study in ((each.name, each.study) for each in plan.studies):
        extras = {"verdicts": study.published, "claims": study.claims, "tuning": study.search}
        tables = [*(table.name for table in study.tables), *filter(extras.get, extras)]
        figures = [figure.name or figure.kind for figure in study.figures]
        figures += ["verdicts"] if study.published else []
        names += [f"protocols/{name}.tex", *(f"tables/{name}-{table}.tex" for table in tables)]
        names += [f"figures/{name}-{each}.{kind}" for each in figures for kind in ("pdf", "png")]
        names += ["tuning.csv"] * bool(study.search) + ["scoreboard.csv"] * bool(study.published)
    return sorted({name for name in names if stage_of(name) == stage})


def listed(folder: Path, *stages: str) -> list[str]:
    """What these stages last wrote. If that is not known, nothing."""
    try:
        names = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, ValueError):
        return []
    return [name for name in names if stage_of(name) in stages]


def publish(records: Records, stage: str, draft: Path, sources: str) -> None:
    """Copy a stage's draft into place. Only files that it wrote earlier are ever removed."""
    folder = records.project.report(records.plan.name)
    names = [path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()]
    with records.project.lock(f"report-{records.plan.name}"):
        gone = {*listed(folder, stage), *[PDF] * ("index.html" in listed(folder, stage))}
        for path in folder.rglob("*"):
            if path.relative_to(folder).as_posix() in gone.difference(names):
                path.unlink()
        for name in names:
            write_bytes(folder / name, (draft / name).read_bytes())
        others = listed(folder, *(each for each in STAGES if each != stage))
        listing = json.dumps(sorted({*names, *others} - {PDF}), indent=1)
        write_bytes(folder / MANIFEST, f"{listing}\n".encode())
        write_bytes(stamp(records, stage), _state(records, stage, sources))


def remove_empty_outputs(records: Records) -> None:
    """Snakemake wants every output that a rule names, so a job that lacks one leaves it empty."""
    folder = records.project.report(records.plan.name)
    named = {name for stage in STAGES for name in possible(records.plan, stage)}
    unlisted = (folder / name for name in named.difference(listed(folder, *STAGES)))
    for path in (*unlisted, *folder.glob("records/*.json")):
        if not has_content(path):
            path.unlink(missing_ok=True)


def stamp(records: Records, stage: str) -> Path:
    return records.project.work / "stamps" / records.plan.name / stage


def stale_stages(records: Records) -> set[str]:
    """Among them may be `track`."""
    sources = sources_digest(records)
    return {
        stage
        for stage in (*STAGES, "track")
        if not (file := stamp(records, stage)).exists()
        or file.read_bytes() != _state(records, stage, sources)
    }


def note_tracking(records: Records) -> None:
    write_bytes(stamp(records, "track"), _state(records, "track", sources_digest(records)))


def _state(records: Records, stage: str, sources: str) -> bytes:
    """A stage's own files count too, so that one that was edited is made again."""
    folder = records.project.report(records.plan.name)
    if stage == "track":
        database = records.project.root / "mlflow.db"
        written = database.stat().st_mtime_ns if database.exists() else None
        sources += repr((os.environ.get("MLFLOW_TRACKING_URI"), written))
    return _digest(sources.encode(), (folder / name for name in listed(folder, stage))).encode()


def sources_digest(records: Records) -> str:
    """Of all that a report is made from."""
    plan, project = records.plan, records.project
    files = [
        *(records.tuning_file(study) for study in plan.studies if study.study.search),
        *filter(None, (records.find(name) or records.divergence(name) for name in plan.runs)),
    ]
    if plan.suite.scoreboard:  # which counts other suites' records too
        own = {file.name for file in files}
        others = {file.name: file for file in project.root.glob("reports/*/records/*.json")}
        files += [others[name] for name in sorted(others.keys() - own)]
        files.append(project.root / "params.yaml")
    described = TypeAdapter(Plan).dump_json(plan, exclude={"skipped"})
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
