"""A small suite's one page, or a large suite's site. Either starts at index.html."""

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
from replaybench.report.contents import Contents, whole_tables
from replaybench.report.for_papers import bibliography
from replaybench.report.site import leaderboard, markdown
from replaybench.report.site.leaderboard import Entry
from replaybench.report.stats.results import Row
from replaybench.report.stats.verdicts import word
from replaybench.report.summary import SCOREBOARD_COLUMNS
from replaybench.report.tables import latex
from replaybench.report.tables.layout import TableLayout, text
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
    def published(self) -> list[str]:
        """The stems of the published tables that its studies are compared with."""
        studies = (each.study.plan.study for each in self.studies)
        return list(dict.fromkeys(stem_of(table) for each in studies for table in each.published))


class _Cells:
    """Gives each set of runs on a page a panel, which its cells link to."""

    def __init__(self, records: Records, studies: list[Contents]):
        self._records = records
        results = (result for each in studies for result in each.study.results)
        self._runs = {run.run_id: (r, run, record) for r in results for run, record in r.finished}
        self.panels: dict[str, list[dict[str, Any]]] = {}

    def file(self, run: Run | None) -> str | None:
        """The name of a run's record."""
        found = run and self._records.status(run.name).record
        return found.name if found else None

    def anchor(self, runs: str) -> str | None:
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
    """The content of each page, by its path in the report's `folder`."""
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
    cells, whole = _Cells(records, studies), whole_tables(studies)
    drawn = {Path(name).stem for name in manifest.written_files(folder, "figures")}
    environment.globals.update(
        plan=records.plan,
        whole=whole,
        figures=Counter(word(row) for study in studies for row in study.verdicts),
        claims=Counter(row["verdict"] for study in studies for row in study.claims),
        drawn=drawn,
        cells=cells,
        latex=latex.table,
        paragraph=protocol.paragraph,
        scoreboard=_rows(folder / "scoreboard.csv"),
        headings=SCOREBOARD_COLUMNS,
        ranked={name: metrics.find(name) for name in leaderboard.METRICS},
        page_of=_page_of,
    )

    def render(template: str, file: str, values: dict[str, Any]) -> str:
        cells.panels.clear()
        return environment.get_template(template).render(root="../" * file.count("/"), **values)

    if len(studies) <= MOST_STUDIES_ON_ONE_PAGE:
        values = {"studies": studies, "groups": groups}
        return {"index.html": render("single.html", "index.html", values)}
    chapters = list(_chapters(groups, records.plan.suite.findings))
    homes = {study.name: chapter.file for chapter in chapters for study in chapter.studies}
    environment.globals.update(chapters=chapters, homes=homes)
    site = {page[1]: render(*page) for page in _site(studies, chapters)}
    title = records.plan.suite.title or records.plan.name
    return site | {"report.md": "\n".join(_markdown(title, chapters, whole, drawn))}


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
    """Each page's template, path and values."""
    lines = leaderboard.entries([each.study for each in studies])
    plugins = {_page_of(part): part for line in lines for part in line.plugins}
    by_label = sorted(plugins.values(), key=lambda part: part.about.label.casefold())
    yield "overview.html", "index.html", {"lines": lines, "plugins": by_label}
    board = {"benchmarks": leaderboard.by_benchmark(lines), "choices": leaderboard.choices(lines)}
    yield "leaderboard.html", "site/leaderboard.html", {"title": "Leaderboard", **board}
    for chapter in chapters:
        yield "chapter.html", chapter.file, {"title": chapter.title, "chapter": chapter}
    for file, part in plugins.items():
        own = [line for line in lines if file in map(_page_of, line.plugins)]
        yield "method.html", file, _about(part, own, studies)


def _page_of(part: Plugin) -> str:
    return f"site/{part.kind}-{part.name}.html"


def _about(part: Plugin, lines: list[Entry], studies: list[Contents]) -> dict[str, Any]:
    """A plugin's page: its file's docstring, which says how it departs from its paper, and the
    results, claims and verdicts that its runs are in."""
    ids = {run for line in lines for run in line.result.run_ids.split()}

    def involving(study: Contents, rows: list[Row]) -> Iterator[Row]:
        for row in rows:
            if ids.intersection(f"{row['run_ids']} {row.get('other_run_ids')}".split()):
                yield row | {"cell": ": ".join(filter(None, (study.study.title, row["cell"])))}

    evidence, label = {}, part.about.label
    if claims := [row for study in studies for row in involving(study, study.claims)]:
        evidence["claims"] = claim_table(label, claims, "")
    if verdicts := [row for study in studies for row in involving(study, study.verdicts)]:
        evidence["verdicts"] = verdict_table(label, verdicts, "")
    docstring = ast.get_docstring(ast.parse(part.path.read_bytes())) or ""
    return {
        "title": label,
        "part": part,
        "description": [re.sub(r"\s*\n(?!- )\s*", " ", each) for each in docstring.split("\n\n")],
        "citations": [entry for names, entry in bibliography() if part.name in names],
        "benchmarks": leaderboard.by_benchmark(lines),
        "evidence": evidence,
    }


def _markdown(
    title: str, chapters: list[Chapter], whole: dict[str, TableLayout], drawn: set[str]
) -> Iterator[str]:
    def said(words: str) -> str:
        return markdown.escaped(text(words)) + "\n"

    yield f"# {said(title)}"
    yield from markdown.table(whole["agreement"]) if "agreement" in whole else ()
    for chapter in chapters:
        yield f"## {said(chapter.title)}"
        yield said(chapter.finding)
        for stem in filter(whole.__contains__, chapter.published):
            yield from markdown.table(whole[stem])
        for study in chapter.studies:
            if chapter.is_group:
                yield f"### {said(study.study.title)}"
            yield from map(said, filter(None, study.study.plan.study.note.splitlines()))
            yield from (
                f"![{name}](figures/{name}.png)\n" for name in study.figures if name in drawn
            )
            for layout in study.layouts.values():
                yield from markdown.table(layout)


def _rows(file: Path) -> list[dict[str, str]]:
    if not file.exists():
        return []
    with file.open(encoding="utf-8", newline="") as opened:
        return list(csv.DictReader(opened))
