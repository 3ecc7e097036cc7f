"""The stages of a report. Each writes a draft, which is copied to reports/ once whole."""

import importlib
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

from replaybench.config.figures import KINDS
from replaybench.plan.displays import Figure
from replaybench.plan.records import Records
from replaybench.plugins import registry
from replaybench.report import for_papers, manifest, protocol, staleness
from replaybench.report.aggregate import aggregate
from replaybench.report.contents import contents, whole_tables
from replaybench.report.finished import NotKeptError
from replaybench.report.stats.results import StudyResults, gather
from replaybench.report.tables import latex
from replaybench.report.tables.layout import escape
from replaybench.util.files import replacing, write_bytes

log = logging.getLogger(__name__)


def write_data(records: Records, draft: Path) -> None:
    aggregate(records, gather(records), draft)


def write_tables(records: Records, draft: Path) -> None:
    studies = contents(records)
    pages = [whole_tables(studies), *(study.layouts for study in studies)]
    for name, layout in (each for layouts in pages for each in layouts.items()):
        write_bytes(draft / "tables" / f"{name}.tex", latex.table(layout, name).encode())
        write_bytes(draft / "tabular" / f"{name}.tex", latex.tabular(layout).encode())
    listed = [[f"tables/{name}" for name in layouts] for layouts in pages]
    write_bytes(draft / "tables.tex", latex.document(listed).encode())
    write_bytes(draft / "references.bib", for_papers.references(records.plan).encode())
    for study in studies:
        paragraph = escape(protocol.paragraph(study.study))
        table = latex.table(for_papers.settings_table(study.study), f"{study.name}-settings")
        write_bytes(draft / "protocols" / f"{study.name}.tex", f"{paragraph}\n\n{table}".encode())


def draw_figures(records: Records, draft: Path) -> None:
    if not any(
        each.study.figures or each.study.published or each.study.quoted
        for each in records.plan.studies
    ):
        return
    from replaybench.report.figures import canvas, summaries  # these are slow to import

    smoke = "Smoke test: not a result." if records.plan.smoke else ""
    with replacing(draft / "figures") as folder:
        folder.mkdir()
        for each in (studies := contents(records)):
            canvas.set_style(each.study.plan.cells)
            for spec in each.study.plan.study.figures:
                _draw(each.study, spec, folder, smoke)
            if compared := summaries.against_published(each.verdicts):
                canvas.save(compared, folder / f"{each.name}-verdicts", warning=smoke)
        if overall := summaries.agreement([row for each in studies for row in each.verdicts]):
            canvas.save(overall, folder / "agreement")


def _draw(study: StudyResults, spec: Figure, folder: Path, warning: str) -> None:
    """Draw one figure from the cells that have results, and say in it how many have none."""
    from replaybench.report.figures import canvas

    wanted = study.where(spec.where)
    if not (finished := [result for result in wanted if result.counted]):
        return
    module = importlib.import_module(f"replaybench.report.figures.{KINDS[spec.kind].module}")
    try:
        figure = getattr(module, spec.kind)(study, finished, spec)
    except NotKeptError as error:
        log.warning("The figure %s is left out: %s", spec.kind, error)
        return
    if gaps := len(wanted) - len(finished):
        warning = f"{warning} No results for {gaps} of {len(wanted)} cells.".strip()
    canvas.save(figure, folder / f"{study.plan.name}-{spec.name or spec.kind}", spec, warning)


def write_page(records: Records, draft: Path) -> None:
    from replaybench.report.site.pages import pages

    folder, studies, listed = records.project.report(records.plan.name), contents(records), []
    made = manifest.written_files(folder, "figures")
    listed.append([f"tables/{name}" for name in whole_tables(studies)])
    for study in studies:
        drawn = (f"figures/{name}.pdf" for name in study.figures)
        listed.append([f"tables/{name}" for name in study.layouts])
        listed[-1] += [file for file in drawn if file in made]
    latex.write_pdf(latex.document(listed), folder, draft / manifest.PDF)
    for name, content in pages(records, studies, folder).items():
        write_bytes(draft / name, content.encode())


STAGES: dict[str, Callable[[Records, Path], None]] = dict(
    zip(manifest.STAGES, (write_data, write_tables, draw_figures, write_page), strict=True)
)


def make(stage: str, records: Records) -> None:
    if registry.every("metric"):
        gather(records)  # which computes them, and so changes the digest
    sources = staleness.sources_digest(records)
    with tempfile.TemporaryDirectory() as draft:
        STAGES[stage](records, Path(draft))
        manifest.publish(records, stage, Path(draft))
    staleness.mark_current(records, stage, sources)
    if stage == "page":
        log.info("The report is %s", records.project.report(records.plan.name) / "index.html")


def whole_report(records: Records) -> None:
    records.gather_borrowed()
    for stage in STAGES:
        make(stage, records)
