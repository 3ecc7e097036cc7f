"""The stages of a report. Each writes into a draft folder, which `publish` copies to reports/."""

import json
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

from replaybench.plan.records import Records
from replaybench.report import for_papers, freshness, tracking
from replaybench.report.aggregate import aggregate
from replaybench.report.contents import contents
from replaybench.report.stats.results import gather
from replaybench.report.stats.verdicts import verdicts
from replaybench.report.tables import latex
from replaybench.report.tables.layout import escape
from replaybench.util.files import replacing, write_bytes

log = logging.getLogger(__name__)
PDF = "report.pdf"  # it depends on the machine having TeX, so the manifest leaves it out
SOURCES = ".sources"  # in a draft: the digest of what it was made from


def write_data(records: Records, draft: Path) -> None:
    write_bytes(draft / SOURCES, freshness.sources_digest(records).encode())
    aggregate(records, gather(records), draft)


def write_tables(records: Records, draft: Path) -> None:
    studies = contents(records)
    with replacing(draft / "tables") as folder:
        folder.mkdir()
        for study in studies:
            for name, layout in study.layouts.items():
                (folder / f"{name}.tex").write_text(latex.table(layout, name), encoding="utf-8")
        listed = [[f"tables/{name}" for name in study.layouts] for study in studies]
        write_bytes(draft / "tables.tex", latex.document(listed).encode())
    write_bytes(draft / "references.bib", for_papers.references(records.plan).encode())
    for study in studies:
        paragraph = escape(for_papers.protocol(study.study))
        table = latex.table(for_papers.settings_table(study.study), f"{study.name}-settings")
        write_bytes(draft / "protocols" / f"{study.name}.tex", f"{paragraph}\n\n{table}".encode())


def draw_figures(records: Records, draft: Path) -> None:
    if not any(each.study.figures or each.study.published for each in records.plan.studies):
        return (draft / "figures").mkdir(parents=True, exist_ok=True)
    from replaybench.report.figures import canvas, summaries  # these are slow to import
    from replaybench.report.figures.drawers import DRAWERS

    canvas.set_style(records.plan.studies)
    with replacing(draft / "figures") as folder:
        folder.mkdir()
        for study in gather(records):
            title = ". ".join(filter(None, (study.title, records.plan.suite.note)))
            for spec in study.plan.study.figures:
                wanted = study.where(spec.where)
                if finished := [result for result in wanted if result.counted]:
                    gaps = len(wanted) - len(finished)
                    figure = DRAWERS[spec.kind](study, finished, spec)
                    stem = folder / f"{study.plan.name}-{spec.name or spec.kind}"
                    canvas.save(figure, f"{title} ({gaps} cells missing)" if gaps else title, stem)
            if compared := summaries.against_published(verdicts(records, study)):
                canvas.save(compared, title, folder / f"{study.plan.name}-verdicts")


def write_page(records: Records, draft: Path) -> None:
    from replaybench.report.page import page

    studies, listed = contents(records), []
    for study in studies:
        drawn = (f"figures/{name}.pdf" for name in study.figures)
        listed.append([f"tables/{name}" for name in study.layouts])
        listed[-1] += [file for file in drawn if (draft / file).exists()]
    latex.write_pdf(latex.document(listed), draft, PDF)
    write_bytes(draft / "index.html", page(records, studies, draft).encode())


def publish(records: Records, draft: Path) -> None:
    """Of the files already there, only those that an earlier report wrote are ever removed."""
    project, suite = records.project, records.plan.name
    target = project.report(suite)
    files = [path for path in draft.rglob("*") if path.is_file() and path.name[0] != "."]
    names = sorted(path.relative_to(draft).as_posix() for path in files)
    with project.lock(f"report-{suite}"):
        listing = target / "manifest.json"
        before = _listed(listing)
        for path in target.rglob("*"):
            if (name := path.relative_to(target).as_posix()) in before and name not in names:
                path.unlink()
        for name in names:
            write_bytes(target / name, (draft / name).read_bytes())
        write_bytes(
            listing, json.dumps([name for name in names if name != PDF], indent=1).encode() + b"\n"
        )
        for found in filter(None, map(records.find, records.plan.runs)):
            if not found.is_relative_to(target):  # borrowed from another suite
                write_bytes(project.record(suite, found.stem), found.read_bytes())
        freshness.note_report(records, (draft / SOURCES).read_text())
    log.info("The report is in reports/%s; open its index.html", suite)


def _listed(manifest: Path) -> list[str]:
    """What the last report wrote. If that is not known, nothing is removed."""
    try:
        names = json.loads(manifest.read_bytes())
    except (FileNotFoundError, ValueError):
        return []
    return [PDF, *names] if "index.html" in names else names


def whole_report(records: Records) -> None:
    with tempfile.TemporaryDirectory() as draft:
        for stage in write_data, write_tables, draw_figures, write_page, publish:
            stage(records, Path(draft))


STAGES: dict[str, Callable[[Records, Path], None]] = {
    "aggregate": write_data,
    "tables": write_tables,
    "figures": draw_figures,
    "page": write_page,
    "publish": publish,
    "track": lambda records, _: tracking.sync(records.project),
}
