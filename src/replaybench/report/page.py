"""index.html: the scoreboard, then each study. It needs no server and no network."""

import csv
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2

from replaybench.plan.records import Records, read_record
from replaybench.report import manifest, protocol
from replaybench.report.contents import Contents, whole_tables
from replaybench.report.stats.verdicts import word
from replaybench.report.summary import SCOREBOARD_COLUMNS
from replaybench.report.tables import latex
from replaybench.util.files import digest


class _Cells:
    """Gives each set of runs a panel, which its cells link to."""

    def __init__(self, records: Records):
        found = ((run, records.find(name)) for name, run in records.plan.runs.items())
        self._files = {run.run_id: path for run, path in found if path}
        self._runs: dict[str, dict[str, Any]] = {}
        self.panels: dict[str, list[dict[str, Any]]] = {}

    def anchor(self, runs: str) -> str | None:
        if not (ids := [each for each in dict.fromkeys(runs.split()) if each in self._files]):
            return None
        name = f"runs-{digest(ids, 8)}"
        self.panels[name] = [self._described(run_id) for run_id in ids]
        return name

    def _described(self, run_id: str) -> dict[str, Any]:
        if run_id not in self._runs:
            record = read_record(file := self._files[run_id])
            made = record["provenance"]
            parent = self._files.get(made.get("parent", {}).get("run_id"))
            self._runs[run_id] = {
                "file": file.name,
                "seed": record["settings"]["seed"],
                "accuracy": f"{record['final_acc']:.2f}",
                "commit": (made["commit"] or "")[:8],
                "parent": parent and parent.name,
            }
        return self._runs[run_id]


def page(records: Records, studies: list[Contents], folder: Path) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    groups: dict[str | None, list[Contents]] = {}
    for study in studies:
        groups.setdefault(study.study.plan.study.group, []).append(study)
    return environment.get_template("page.html").render(
        plan=records.plan,
        studies=studies,
        groups=groups,
        whole=whole_tables(studies),
        figures=Counter(word(row) for study in studies for row in study.verdicts),
        claims=Counter(row["verdict"] for study in studies for row in study.claims),
        drawn={Path(name).stem for name in manifest.listed(folder, "figures")},
        cells=_Cells(records),
        latex=latex.table,
        protocol=protocol.paragraph,
        scoreboard=_rows(folder / "scoreboard.csv"),
        headings=SCOREBOARD_COLUMNS,
    )


def _rows(file: Path) -> list[dict[str, str]]:
    if not file.exists():
        return []
    with file.open(encoding="utf-8", newline="") as opened:
        return list(csv.DictReader(opened))
