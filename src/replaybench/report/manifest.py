"""The files that each stage of a report makes, and whether they were made from what is there now.

Files count by their content. Their times say nothing after a checkout, a copy or an import.
"""

import hashlib
import json
import logging
from pathlib import Path

from replaybench.plan.grid import Plan
from replaybench.plan.published import stem_of
from replaybench.plan.records import Records
from replaybench.util.files import has_content, write_bytes
from replaybench.util.ownership import overwrite_error

log = logging.getLogger(__name__)
STAGES = "aggregate", "tables", "figures", "page"
MANIFEST = "manifest.json"
PDF = "report.pdf"  # it depends on the machine having TeX, so the manifest leaves it out
PDF_MARK = b"% Written by replaybench\n"
EDITED = "edited"
Hashes = dict[str, str | None]
"""Of each file as we wrote it, if that is known."""


def stage_of(name: str) -> str:
    if name.startswith("figures/"):
        return "figures"
    if name.endswith((".tex", ".bib")):
        return "tables"
    return "page" if name.endswith((".html", ".md", PDF)) else "aggregate"


def possible_outputs(plan: Plan, stage: str) -> list[str]:
    """Which of these a report has may depend on its results."""
    names = "results.csv cells.csv claims.csv verdicts.csv curves.csv metrics.json".split()
    names += ["tables.tex", "references.bib", "index.html"]
    for name, study in ((each.name, each.study) for each in plan.studies):
        extras = {
            "verdicts": study.published or study.quoted,
            "claims": study.claims,
            "tuning": study.search,
        }
        tables = [*(table.name for table in study.tables), *filter(extras.get, extras)]
        figures = [figure.name or figure.kind for figure in study.figures]
        figures += ["verdicts"] if study.published or study.quoted else []
        stems = [f"{name}-{table}" for table in tables]
        stems += [stem_of(reference) for reference in study.published]
        stems += ["agreement"] if extras["verdicts"] else []
        names += [f"{folder}/{stem}.tex" for folder in ("tables", "tabular") for stem in stems]
        names += [f"protocols/{name}.tex"]
        names += [f"figures/{name}-{each}.{kind}" for each in figures for kind in ("pdf", "png")]
        names += ["tuning.csv"] * bool(study.search) + ["scoreboard.csv"] * bool(study.published)
        names += (
            ["agreement.csv", "figures/agreement.pdf", "figures/agreement.png"]
            if extras["verdicts"]
            else []
        )
    return sorted({name for name in names if stage_of(name) == stage})


def written_files(folder: Path, *stages: str) -> list[str]:
    """What these stages last wrote. If that is not known, nothing."""
    return [name for name in _written(folder) if stage_of(name) in stages]


def _written(folder: Path) -> Hashes:
    try:
        found = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return found if isinstance(found, dict) else dict.fromkeys(found)


def _hash(file: Path) -> str:
    """Git may change a file's line ends."""
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


def _set_aside_edited(folder: Path, written: Hashes) -> None:
    for name, ours in written.items():
        if ours and has_content(file := folder / name) and (found := _hash(file)) != ours:
            kept = (folder / EDITED / name).with_stem(f"{file.stem}-{found[:6]}")
            write_bytes(kept, file.read_bytes())
            log.warning("%s has been edited, and is made again. Yours is now %s", file, kept)


def edited_copies(records: Records) -> set[Path]:
    return set((records.project.report(records.plan.name) / EDITED).rglob("*.*"))


def publish(records: Records, stage: str, draft: Path) -> None:
    """Copy a stage's draft into place. Only files that it wrote earlier are ever removed."""
    folder = records.project.report(records.plan.name)
    names = [path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()]
    with records.project.lock(f"report-{records.plan.name}"):
        _require_free(records, names)
        written = _written(folder)
        others = {name: each for name, each in written.items() if stage_of(name) != stage}
        _set_aside_edited(folder, {name: written[name] for name in written.keys() - others})
        gone = {
            *written_files(folder, stage),
            *[PDF] * (stage == "page" and _is_our_pdf(folder / PDF)),
        }
        _list(folder, others | dict.fromkeys([*names, *gone]))  # so a kill leaves none unlisted
        for path in folder.rglob("*"):
            if path.relative_to(folder).as_posix() in gone.difference(names):
                path.unlink()
        for name in names:
            if name != PDF or PDF in gone or not (folder / PDF).exists():
                write_bytes(folder / name, (draft / name).read_bytes())
        _list(folder, others | {name: _hash(draft / name) for name in names})


def _list(folder: Path, written: Hashes) -> None:
    kept = {name: written[name] for name in sorted(written.keys() - {PDF})}
    write_bytes(folder / MANIFEST, f"{json.dumps(kept, indent=1)}\n".encode())


def _require_free(records: Records, names: list[str]) -> None:
    """A report whose manifest has been lost is known by its results."""
    folder = records.project.report(records.plan.name)
    known, results = written_files(folder, *STAGES), folder / "results.csv"
    if not known and has_content(results) and results.read_bytes().startswith(b"study,run_id"):
        made = (name for stage in STAGES for name in possible_outputs(records.plan, stage))
        return _list(folder, {name: None for name in made if has_content(folder / name)})
    for name in sorted(set(names).difference(known, [PDF])):
        if has_content(folder / name):
            raise overwrite_error(folder / name)


def _is_our_pdf(file: Path) -> bool:
    return file.is_file() and file.read_bytes().endswith(PDF_MARK)


def remove_empty_outputs(records: Records) -> None:
    """Snakemake wants every output that a rule names, so a job that lacks one leaves it empty."""
    folder = records.project.report(records.plan.name)
    named = {name for stage in STAGES for name in possible_outputs(records.plan, stage)}
    unlisted = (folder / name for name in named.difference(written_files(folder, *STAGES)))
    for path in (*unlisted, *folder.glob("records/*.json")):
        if not has_content(path):
            path.unlink(missing_ok=True)
