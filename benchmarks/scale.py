"""How long a plan of 500 or 5,000 CIFAR-10 runs takes to plan and to report. Trains nothing.

Every run is given a copy of one real record, in a temporary project.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from replaybench.plan.grid import make_plan
from replaybench.plan.records import Records, read_record
from replaybench.plan.sources import Sources
from replaybench.plan.studies import load_config
from replaybench.report.stages import write_data, write_tables
from replaybench.spec.project import Project
from replaybench.util.files import write_json

ROOT = Path(__file__).resolve().parents[1]
GRID = {  # 50 cells
    "method": ["er", "er_ace", "er_aml", "mir", "icarl"],
    "buffer": [50, 100, 200, 500, 1000],
    "augment": [False, True],
}


def timed(root: Path, *command: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", *command], cwd=root, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(root: Path, runs: int) -> list[float]:
    for name in ("workflow", "profiles"):
        shutil.copytree(ROOT / name, root / name)
    shutil.copy(ROOT / "Snakefile", root)
    (root / "local.yaml").write_text("device: cpu")
    study = {"extends": "online_cifar10", "grid": GRID, "seeds": runs // 50}
    params = {"suite": "big", "suites": {"big": ["big"]}, "studies": {"big": study}}
    (root / "params.yaml").write_text(json.dumps(params))
    dry_run = "snakemake", "--dry-run", "--cores", "all"
    seconds = [timed(root, *dry_run), timed(root, "replaybench", "plan")]

    project = Project(root)
    plan = make_plan(load_config(root), Sources(project))
    assert len(plan.runs) == runs
    record = read_record(min(ROOT.glob("reports/cpu/records/*-er-*.json")))
    record.pop("checksum", None)
    for number, run in enumerate(plan.runs.values()):
        own = {"run_id": run.run_id, "code_hash": run.code_hash, "final_acc": 20 + number % 13}
        write_json(project.record("big", run.name), record | own)
    seconds.append(timed(root, *dry_run))
    for stage in write_data, write_tables:
        start = time.perf_counter()
        stage(Records(project, plan), root / "draft")
        seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    print("| Runs | Dry run, all to do | `plan` | Dry run, all done | Aggregate | Tables |")
    print("|---|---|---|---|---|---|")
    for runs in (500, 5000):
        with tempfile.TemporaryDirectory() as folder:
            print(
                f"| {runs:,} |", *(f"{seconds:.1f} s |" for seconds in measure(Path(folder), runs))
            )


if __name__ == "__main__":
    main()
