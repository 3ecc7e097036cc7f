"""Build a report in four stages: data files, LaTeX tables, figures and web pages.

Each stage writes to a temporary folder, which is copied to reports/ once it is complete.
"""

import importlib
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

from replaybench.config.figures import KINDS
from replaybench.plan.displays import Figure
from replaybench.plan.records import Records
from replaybench.plugins import registry
from replaybench.report import manifest, protocol, staleness
from replaybench.report.aggregate import write_data
from replaybench.report.contents import contents, suite_tables
from replaybench.report.finished import NotKeptError
from replaybench.report.references import references
from replaybench.report.stats.results import StudyResults, comparable_metrics, gather
from replaybench.report.tables import latex
from replaybench.report.tables.settings_table import settings_table
from replaybench.report.tables.text import escape
from replaybench.util.files import replacing, write_bytes

log = logging.getLogger(__name__)


def write_tables(records: Records, draft: Path) -> None:
    """Write a suite's LaTeX tables, protocol paragraphs and references into `draft`."""
    studies = contents(records)
    sections = [suite_tables(studies), *(study.layouts for study in studies)]
    for layouts in sections:
        for name, layout in layouts.items():
            write_bytes(draft / "tables" / f"{name}.tex", latex.table(layout, name).encode())
            write_bytes(draft / "tabular" / f"{name}.tex", latex.tabular(layout).encode())
    document = latex.document([list(map(latex.input_table, layouts)) for layouts in sections])
    write_bytes(draft / "tables.tex", document.encode())
    write_bytes(draft / "references.bib", references(records.plan).encode())
    for study in studies:
        paragraph = escape(protocol.paragraph(study.study))
        table = latex.table(settings_table(study.study), f"{study.name}-settings")
        write_bytes(draft / "protocols" / f"{study.name}.tex", f"{paragraph}\n\n{table}".encode())


def draw_figures(records: Records, draft: Path) -> None:
    """Draw a suite's figures into `draft`, as PDF and PNG."""
    asked = [each.study for each in records.plan.studies]
    if not any(study.figures or study.published or study.quoted for study in asked):
        return
    from replaybench.report.figures import published, saving, styles  # slow to import

    smoke = "Smoke test: not a result." if records.plan.smoke else ""
    studies = contents(records)
    with replacing(draft / "figures") as folder:
        folder.mkdir()
        for each in studies:
            styles.set_style(each.study.plan.cells)
            for spec in each.study.plan.study.figures:
                _draw(each.study, spec, folder, smoke)
            if compared := published.against_published(each.verdicts):
                saving.save(compared, folder / f"{each.name}-verdicts", warning=smoke)
        if overall := published.agreement([row for each in studies for row in each.verdicts]):
            saving.save(overall, folder / "agreement")


def _draw(study: StudyResults, spec: Figure, folder: Path, warning: str) -> None:
    """Draw one figure from the cells that have results, and say in it how many have none."""
    from replaybench.report.figures import saving

    wanted = study.where(spec.where)
    if not (finished := [result for result in wanted if result.counted]):
        return
    spec = spec.model_copy(update={"metrics": comparable_metrics(finished, spec.metrics)})
    module = importlib.import_module(f"replaybench.report.figures.{KINDS[spec.kind].module}")
    try:
        figure = getattr(module, spec.kind)(study, finished, spec)
    except NotKeptError as error:
        log.warning("The figure %s is left out: %s", spec.kind, error)
        return
    if gaps := len(wanted) - len(finished):
        warning = f"{warning} No results for {gaps} of {len(wanted)} cells.".strip()
    saving.save(figure, folder / f"{study.plan.name}-{spec.name or spec.kind}", spec, warning)


def write_page(records: Records, draft: Path) -> None:
    """Write the web pages into `draft`, and a PDF of the tables and figures if TeX is installed."""
    from replaybench.report.site.pages import pages

    folder, studies = records.project.report(records.plan.name), contents(records)
    drawn = manifest.written_files(folder, "figures")
    sections = [list(map(latex.input_table, suite_tables(studies)))]
    for study in studies:
        sections.append(list(map(latex.input_table, study.layouts)))
        for name, caption in study.figures.items():
            if (file := f"figures/{name}.pdf") in drawn:
                sections[-1].append(latex.figure(file, caption))
    latex.write_pdf(latex.document(sections), folder, draft / manifest.PDF)
    for name, content in pages(records, studies, folder).items():
        write_bytes(draft / name, content.encode())


STAGES: dict[str, Callable[[Records, Path], None]] = dict(
    zip(manifest.STAGES, (write_data, write_tables, draw_figures, write_page), strict=True)
)


def make(stage: str, records: Records) -> None:
    """Run one stage, and publish its files in the suite's report folder."""
    if registry.every("metric"):
        gather(records)  # this computes the user's metrics, and so changes the digest
    sources = staleness.sources_digest(records)
    with tempfile.TemporaryDirectory() as draft:
        STAGES[stage](records, Path(draft))
        manifest.publish(records, stage, Path(draft))
    staleness.mark_current(records, stage, sources)
    if stage == "page":
        log.info("The report is %s", records.project.report(records.plan.name) / "index.html")


def whole_report(records: Records) -> None:
    """Run every stage, after copying in the records that the suite shares with others."""
    records.gather_borrowed()
    for stage in STAGES:
        make(stage, records)
