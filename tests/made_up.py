"""A report, from records whose figures the test chooses."""

import csv
import json
import re
import shutil
import subprocess

import pytest
from support import ROOT

from replaybench.config.project import Project
from replaybench.plan.expand import make_plan
from replaybench.plan.records import Records, checksum
from replaybench.plan.sources import Sources
from replaybench.plan.studies import load_config
from replaybench.report import stages
from replaybench.util.files import write_json

FINAL = {"er": [21.0, 23.0, 22.0], "er_ace": [41.0, 44.0, 42.5]}
STUDY = {
    "grid": {"method": ["er", "er_ace"]},
    "seeds": 3,
    "claims": [{"method": "er_ace", "beats": "er"}, {"method": "er", "beats": "er_ace"}],
    "published": [{"source": "online-replay", "table": "ER-ACE Table 1"}],
}
needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


GEOMETRIES = {
    "one": r"\documentclass{article}",
    "two": r"\documentclass[twocolumn]{article}\textwidth=6.875in \textheight=8.875in "
    r"\columnsep=0.3125in",  # CVPR's
}


def compile_in_both_geometries(folder):
    """Every table of a report, in a one-column and in a two-column paper."""
    files = sorted([*folder.glob("tables/*.tex"), *folder.glob("protocols/*.tex")])
    floats = [file.read_text().partition("\n\n")[2] or file.read_text() for file in files]
    assert floats and not any(re.search(r"\\(scriptsize|tiny|resizebox)", each) for each in floats)
    for name, preamble in GEOMETRIES.items():
        body = "\\clearpage\n".join(floats)
        source = f"{preamble}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\\end{{document}}"
        (folder / f"{name}.tex").write_text(source)
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", name]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout
        faults = re.findall("Overfull.*|Float too large.*|.*undefined.*", done.stdout)
        assert not faults, (name, faults)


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
        for run in self.plan.runs.values():
            own = {"run_id": run.run_id, "code_hash": code or run.code_hash}
            own["made_from"] = run.made_from | ({"parts": code} if code else {})
            own |= {"settings": run.settings.flat(), "final_acc": score(run.settings)}
            own["weights_sha256"] = run.run_id
            if run.parent:
                parent = {"run_id": run.parent.run_id, "weights_sha256": run.parent.run_id}
                own["provenance"] = template["provenance"] | {"parent": parent}
            own |= more(run.settings) if more else {}
            name = run.name.replace(run.code_hash, own["code_hash"])
            record = template | own | alike
            write_json(self.project.record("mine", name), record | {"checksum": checksum(record)})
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
