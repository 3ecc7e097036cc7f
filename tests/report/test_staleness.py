"""A report that one process has made is current for every other."""

import os
import shutil
import subprocess
import sys

from support import ROOT

DIGEST = """
from pathlib import Path
from replaybench.config.project import Project
from replaybench.plan.checks import checked_plan
from replaybench.plan.records import Records
from replaybench.report.staleness import sources_digest

project = Project(Path.cwd())
print(sources_digest(Records(project, checked_plan(project, "tour"))))
"""


def test_the_digest_of_a_reports_sources_does_not_depend_on_the_order_of_sets(tmp_path):
    shutil.copy(ROOT / "params.yaml", tmp_path)
    shutil.copytree(ROOT / "workflow", tmp_path / "workflow")
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", DIGEST],
            cwd=tmp_path,
            env=os.environ | {"PYTHONHASHSEED": seed},
            text=True,
        ).strip()
        for seed in "12"
    )
    assert len(first) == 64 and first == second
