"""Render a small suite's one web page, or a large suite's site. Either starts at index.html."""

import ast
import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from replaybench.config import metrics
from replaybench.plan.published import stem_of
from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.plugins.registry import Plugin
from replaybench.report import manifest, protocol
from replaybench.report.contents import Contents, suite_tables
from replaybench.report.references import bibliography
from replaybench.report.site import leaderboard, markdown
from replaybench.report.site.leaderboard import Entry
from replaybench.report.stats.results import Row
from replaybench.report.stats.scoreboard import SCOREBOARD_COLUMNS
from replaybench.report.stats.verdicts import outcome
from replaybench.report.tables import latex
from replaybench.report.tables.layout import TableLayout
from replaybench.report.tables.text import text
from replaybench.report.tables.verdict_tables import claim_table, verdict_table
from replaybench.util.files import digest

MOST_STUDIES_ON_ONE_PAGE = 8


@dataclass(frozen=True)
class Chapter:
    """A page of the site: a group of studies, such as a paper's, or a study that is in none."""

    title: str
    file: str
    finding: str
    studies: list[Contents]
    is_group: bool

    @property
    def link(self) -> tuple[str, str]:
        """Its title and path, for the site's header."""
        return self.title, self.file

    @property
    def published(self) -> list[str]:
        """The file stems of the published tables that its studies are compared with."""
        studies = (each.study.plan.study for each in self.studies)
        return list(dict.fromkeys(stem_of(table) for each in studies for table in each.published))


class _RunPanels:
    """Collects a pop-up panel for each set of runs that a page's table cells link to."""

    def __init__(self, records: Records, studies: list[Contents]):
        self._records = records
        results = (result for each in studies for result in each.study.results)
        self._runs = {run.run_id: (r, run, record) for r in results for run, record in r.finished}
        self.panels: dict[str, list[dict[str, Any]]] = {}

    def file(self, run: Run | None) -> str | None:
        """Return the file name of a run's record."""
        found = run and self._records.status(run.name).record
        return found.name if found else None

    def anchor(self, runs: str) -> str | None:
        """Add a panel for these run ids, and return its anchor. None if no run has finished."""
        if not (ids := [each for each in dict.fromkeys(runs.split()) if each in self._runs]):
            return None
        name = f"runs-{digest(ids, 8)}"
        self.panels[name] = [self._described(run_id) for run_id in ids]
        return name

    def _described(self, run_id: str) -> dict[str, Any]:
        result, run, record = self._runs[run_id]
        return {
            "file": self.file(run),
            "seed": run.settings.seed,
            "accuracy": f"{record['final_acc']:.2f}",
            "commit": (record["provenance"]["commit"] or "")[:8],
            "parent": self.file(run.parent),
            "command": "" if self._records.plan.smoke else leaderboard.command(result, run),
        }


def pages(records: Records, studies: list[Contents], folder: Path) -> dict[str, str]:
    """Return the content of each page, by its path in the report's `folder`."""
    groups: dict[str | None, list[Contents]] = {}
    for study in studies:
        groups.setdefault(study.study.plan.study.group, []).append(study)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    cells, tables = _RunPanels(records, studies), suite_tables(studies)
    drawn = {Path(name).stem for name in manifest.written_files(folder, "figures")}
    environment.globals.update(
        plan=records.plan,
        tables=tables,
        figures=Counter(outcome(row) for study in studies for row in study.verdicts),
        claims=Counter(row["verdict"] for study in studies for row in study.claims),
        drawn=drawn,
        cells=cells,
        latex=latex.table,
        paragraph=protocol.paragraph,
        scoreboard=_read_csv(folder / "scoreboard.csv"),
        headings=SCOREBOARD_COLUMNS,
        ranked={name: metrics.find(name) for name in leaderboard.METRICS},
        page_of=_page_of,
    )

    def render(template: str, file: str, values: dict[str, Any]) -> str:
        cells.panels.clear()
        root = "../" * file.count("/")
        return environment.get_template(template).render(root=root, file=file, **values)

    if len(studies) <= MOST_STUDIES_ON_ONE_PAGE:
        page = render("single.html", "index.html", {"studies": studies, "groups": groups})
        return {"index.html": page}
    chapters = list(_chapters(groups, records.plan.suite.findings))
    homes = {study.name: chapter.file for chapter in chapters for study in chapter.studies}
    environment.globals.update(chapters=chapters, homes=homes)
    site = {file: render(name, file, values) for name, file, values in _site(studies, chapters)}
    title = records.plan.suite.title or records.plan.name
    return site | {"report.md": "\n".join(_markdown(title, chapters, tables, drawn))}


def _chapters(
    groups: dict[str | None, list[Contents]], findings: dict[str, str]
) -> Iterator[Chapter]:
    taken = set()
    for group, members in groups.items():
        if group is None:
            for each in members:
                yield Chapter(each.study.title, f"site/study-{each.name}.html", "", [each], False)
            continue
        name = re.sub(r"[^a-z0-9]+", "-", group.lower()).strip("-")
        name = digest(group, 8) if not name or name in taken else name
        taken.add(name)
        yield Chapter(group, f"site/paper-{name}.html", findings.get(group, ""), members, True)


def _site(
    studies: list[Contents], chapters: list[Chapter]
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield each page's template, path and template variables."""
    lines = leaderboard.entries([each.study for each in studies])
    plugins = {_page_of(plugin): plugin for line in lines for plugin in line.plugins}
    by_label = sorted(plugins.values(), key=lambda plugin: plugin.about.label.casefold())
    yield "overview.html", "index.html", {"lines": lines, "plugins": by_label}
    board = {"benchmarks": leaderboard.by_benchmark(lines), "choices": leaderboard.choices(lines)}
    yield "leaderboard.html", "site/leaderboard.html", {"title": "Leaderboard", **board}
    for chapter in chapters:
        yield "chapter.html", chapter.file, {"title": chapter.title, "chapter": chapter}
    for file, plugin in plugins.items():
        its_lines = [line for line in lines if file in map(_page_of, line.plugins)]
        yield "method.html", file, _plugin_page(plugin, its_lines, studies)


def _page_of(plugin: Plugin) -> str:
    return f"site/{plugin.kind}-{plugin.name}.html"


def _plugin_page(plugin: Plugin, lines: list[Entry], studies: list[Contents]) -> dict[str, Any]:
    """Return the variables of a plugin's page.

    It shows the file's docstring, which says how the plugin departs from its paper, and the
    results, claims and verdicts that its runs are in.
    """
    ids = {run for line in lines for run in line.result.run_ids.split()}

    def involving(study: Contents, rows: list[Row]) -> Iterator[Row]:
        for row in rows:
            if ids.intersection(f"{row['run_ids']} {row.get('other_run_ids')}".split()):
                yield row | {"cell": ": ".join(filter(None, (study.study.title, row["cell"])))}

    evidence, label = {}, plugin.about.label
    if claims := [row for study in studies for row in involving(study, study.claims)]:
        evidence["claims"] = claim_table(label, claims, "")
    if verdicts := [row for study in studies for row in involving(study, study.verdicts)]:
        evidence["verdicts"] = verdict_table(label, verdicts, "")
    docstring = ast.get_docstring(ast.parse(plugin.path.read_bytes())) or ""
    return {
        "title": label,
        "plugin": plugin,
        "description": [re.sub(r"\s*\n(?!- )\s*", " ", each) for each in docstring.split("\n\n")],
        "citations": [entry for names, entry in bibliography() if plugin.name in names],
        "benchmarks": leaderboard.by_benchmark(lines),
        "evidence": evidence,
    }


def _markdown(
    title: str, chapters: list[Chapter], tables: dict[str, TableLayout], drawn: set[str]
) -> Iterator[str]:
    """Yield the lines of report.md."""

    def paragraph(words: str) -> str:
        return markdown.escaped(text(words)) + "\n"

    yield f"# {paragraph(title)}"
    if "agreement" in tables:
        yield from markdown.table(tables["agreement"])
    for chapter in chapters:
        yield f"## {paragraph(chapter.title)}"
        yield paragraph(chapter.finding)
        for stem in filter(tables.__contains__, chapter.published):
            yield from markdown.table(tables[stem])
        for study in chapter.studies:
            if chapter.is_group:
                yield f"### {paragraph(study.study.title)}"
            yield from map(paragraph, filter(None, study.study.plan.study.note.splitlines()))
            for name, caption in study.figures.items():
                if name in drawn:
                    yield f"![{name}](figures/{name}.png)\n"
                if name in drawn and caption:
                    yield paragraph(caption)
            for layout in study.layouts.values():
                yield from markdown.table(layout)


def _read_csv(file: Path) -> list[dict[str, str]]:
    if not file.exists():
        return []
    with file.open(encoding="utf-8", newline="") as opened:
        return list(csv.DictReader(opened))
