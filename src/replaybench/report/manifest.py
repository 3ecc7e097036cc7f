"""Put each stage of a report into its folder, without losing any file of the user's.

A report's `manifest.json` lists the files that the stages wrote, with their hashes. Only those are
ever overwritten or deleted, and one that has been edited is first copied to `edited/`.
"""

import logging
from pathlib import Path

from replaybench.plan.grid import Plan, StudyPlan
from replaybench.plan.published import stem_of
from replaybench.plan.records import Records
from replaybench.util import ownership
from replaybench.util.files import has_content, write_bytes
from replaybench.util.ownership import Manifest, has_hash, manifest_hash

log = logging.getLogger(__name__)
STAGES = "aggregate", "tables", "figures", "page"
MANIFEST = "manifest.json"
PDF = "report.pdf"  # only a machine with TeX makes it, so the manifest leaves it out
EDITED = "edited"


def stage_of(name: str) -> str:
    """Return the stage that writes the report's file of this name."""
    if name.startswith("figures/"):
        return "figures"
    if name.endswith((".tex", ".bib")):
        return "tables"
    return "page" if name.endswith((".html", ".md")) else "aggregate"


def possible_outputs(plan: Plan, *stages: str) -> list[str]:
    """Return the files that these stages may write. The results decide which of them exist."""
    names = {"results.csv", "cells.csv", "claims.csv", "verdicts.csv", "curves.csv"}
    names |= {"metrics.json", "tables.tex", "references.bib", "index.html"}
    for study in plan.studies:
        names.update(_outputs_of_study(study))
    return sorted(name for name in names if stage_of(name) in stages)


def _outputs_of_study(planned: StudyPlan) -> list[str]:
    name, study = planned.name, planned.study
    files = [f"protocols/{name}.tex"]
    tables = [f"{name}-{table.name}" for table in study.tables]
    figures = [f"{name}-{figure.name or figure.kind}" for figure in study.figures]
    if study.claims:
        tables.append(f"{name}-claims")
    if study.search:
        tables.append(f"{name}-tuning")
        files.append("tuning.csv")
    if study.published:
        tables += map(stem_of, study.published)
        files.append("scoreboard.csv")
    if study.published or study.quoted:
        tables += [f"{name}-verdicts", "agreement"]
        figures += [f"{name}-verdicts", "agreement"]
        files.append("agreement.csv")
    files += [f"{folder}/{table}.tex" for table in tables for folder in ("tables", "tabular")]
    return files + [f"figures/{figure}.{kind}" for figure in figures for kind in ("pdf", "png")]


def written_files(folder: Path, *stages: str) -> list[str]:
    """Return the files that these stages last wrote, according to the folder's manifest."""
    return [name for name in ownership.read_manifest(folder / MANIFEST) if stage_of(name) in stages]


def edited_copies(records: Records) -> set[Path]:
    """Return the copies that have been kept of report files that the user edited."""
    return set((records.project.report(records.plan.name) / EDITED).rglob("*.*"))


def publish(records: Records, stage: str, draft: Path) -> None:
    """Replace a stage's files in the report by those in the folder `draft`."""
    project, suite = records.project, records.plan.name
    folder = project.report(suite)
    drafted = [path for path in draft.rglob("*") if path.is_file() and path != draft / PDF]
    new: Manifest = {
        str(path.relative_to(draft)): manifest_hash(path.read_bytes()) for path in drafted
    }
    # `git pull` changes the manifest but not the files that Git ignores. So a second manifest,
    # outside Git, lists what was last written on this machine.
    local_manifest = project.work / "written" / suite / f"{stage}.json"
    with project.lock(f"report-{suite}"):
        listed = ownership.read_manifest(folder / MANIFEST) or _guess_manifest(records)
        for name, written in ownership.read_manifest(local_manifest).items():
            if has_hash(folder / name, written):
                listed[name] = written
        for name in sorted(new.keys() - listed):
            if has_content(folder / name):
                raise ownership.overwrite_error(folder / name)

        old = [name for name in listed if stage_of(name) == stage]
        for name in old:
            if has_content(folder / name) and not has_hash(
                folder / name, listed[name], new.get(name)
            ):
                _keep_edited_copy(folder, name)
        # If the process is killed from here on, each file is still in one of the manifests.
        ownership.write_manifest(folder / MANIFEST, new | listed)
        ownership.write_manifest(local_manifest, new)
        for name in old:
            if name not in new:
                (folder / name).unlink(missing_ok=True)
                del listed[name]
        for name in new:
            write_bytes(folder / name, (draft / name).read_bytes())
        ownership.write_manifest(folder / MANIFEST, listed | new)
        if stage == "page":
            _publish_pdf(draft / PDF, folder / PDF)


def _guess_manifest(records: Records) -> Manifest:
    """Stand in for a lost manifest, if `results.csv` shows that the folder holds our report."""
    folder = records.project.report(records.plan.name)
    results = folder / "results.csv"
    if not (has_content(results) and results.read_bytes().startswith(b"study,run_id")):
        return {}
    names = possible_outputs(records.plan, *STAGES)
    return {name: None for name in names if has_content(folder / name)}


def _keep_edited_copy(folder: Path, name: str) -> None:
    file = folder / name
    content = file.read_bytes()
    copy = (folder / EDITED / name).with_stem(f"{file.stem}-{manifest_hash(content)[:6]}")
    write_bytes(copy, content)
    log.warning("%s may have been edited, and is made again. Yours is now %s", file, copy)


def _publish_pdf(drafted: Path, target: Path) -> None:
    if ownership.is_our_pdf(target):
        target.unlink()
    if drafted.exists() and not target.exists():
        write_bytes(target, drafted.read_bytes())


def remove_empty_outputs(records: Records) -> None:
    """Delete the empty placeholders that jobs leave, since Snakemake requires every output."""
    folder = records.project.report(records.plan.name)
    unlisted = set(possible_outputs(records.plan, *STAGES)) - set(written_files(folder, *STAGES))
    for path in [folder / name for name in unlisted] + list(folder.glob("records/*.json")):
        if not has_content(path):
            path.unlink(missing_ok=True)
