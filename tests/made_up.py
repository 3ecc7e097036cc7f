"""A report, from records whose figures the test chooses."""

import csv
import json
import shutil

import pytest
from support import ROOT

from replaybench.plan.grid import make_plan
from replaybench.plan.records import Records
from replaybench.plan.sources import Sources
from replaybench.plan.studies import load_config
from replaybench.report import stages
from replaybench.spec.project import Project
from replaybench.util.files import write_json

FINAL = {"er": [21.0, 23.0, 22.0], "er_ace": [41.0, 44.0, 42.5]}
STUDY = {
    "grid": {"method": ["er", "er_ace"]},
    "seeds": 3,
    "claims": [{"method": "er_ace", "beats": "er"}, {"method": "er", "beats": "er_ace"}],
    "published": [{"source": "online-replay", "table": "ER-ACE Table 1"}],
}
needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


class Report:
    def __init__(self, root, suite=None, variants=None, **study):
        shutil.copytree(ROOT / "workflow", root / "workflow", dirs_exist_ok=True)
        suites = {"mine": {"studies": ["one"], **(suite or {})}}
        params = {"suite": "mine", "suites": suites, "studies": {"one": STUDY | study}}
        params["variants"] = variants
        (root / "params.yaml").write_text(json.dumps(params))
        self.project, self.folder = Project(root), root / "reports" / "mine"
        self.plan = make_plan(load_config(root), Sources(self.project))

    def file(
        self,
        score=lambda s: FINAL[s.method][s.seed],
        code=None,
        finished="2026",
        more=None,
        **alike,
    ):
        template = json.loads(min(ROOT.glob("reports/cpu/records/cifar10-er-*")).read_text())
        template["provenance"]["finished"] = finished
        template.pop("checksum", None)
        for run in self.plan.runs.values():
            own = {"run_id": run.run_id, "code_hash": code or run.code_hash}
            own["made_from"] = run.made_from | ({"parts": code} if code else {})
            own |= {"settings": run.settings.flat(), "final_acc": score(run.settings)}
            own["weights_sha256"] = run.run_id
            own |= more(run.settings) if more else {}
            name = run.name.replace(run.code_hash, own["code_hash"])
            write_json(self.project.record("mine", name), template | own | alike)
        return self

    def records(self):
        return Records(self.project, self.plan)

    def build(self):
        for stage in stages.write_data, stages.write_tables:
            stage(self.records(), self.folder)
        return self

    def rows(self, name, **wanted):
        with (self.folder / f"{name}.csv").open() as file:
            return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]

    def table(self, name="results"):
        return (self.folder / "tables" / f"one-{name}.tex").read_text()
