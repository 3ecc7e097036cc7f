"""Kill the real pipeline at random moments; its results must equal an undisturbed run's.

python benchmarks/kills.py [--kills 50] [--seed 0]

A project is killed, with SIGKILL, and started again until it finishes. Then a new one begins.
"""

import argparse
import csv
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from replaybench.cli.scaffold import write_project

SMALL = {"dataset": "digits", "image_size": 12, "crop_padding": 1, "backbone": "tiny_resnet18"}
SMALL |= {"augment": True, "buffer": 30, "epochs": 2, "lr": 0.02, "anytime_every": 20}
HOST = {"predict_over": "seen", "anytime": "none", "task_checkpoints": True}
STUDIES = {  # between them: features, a search, a parent and a figure
    "tuned": {
        "settings": SMALL | {"method": "der_pp", "selector": "cares", "encoder": "pixels"},
        "search": {"grid": {"lr": [0.02, 0.05]}, "seeds": 1},
        "figures": [{"kind": "anytime"}],
    },
    "adapted": {
        "settings": SMALL | HOST | {"method": "er_ace"},
        "grid": {"adapter": ["none", "arc"]},
        "figures": [],
    },
}


def new_project(folder: Path) -> Path:
    write_project(folder)
    params = {"suite": "killed", "suites": {"killed": list(STUDIES)}, "studies": STUDIES}
    (folder / "params.yaml").write_text(json.dumps(params))
    (folder / "local.yaml").write_text("checkpoint_seconds: 0.3")
    return folder


def attempt(folder: Path, seconds: float | None) -> list[str] | None:
    """The rules that were running when it was killed, or None if it finished first."""
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "snakemake", "--cores", "2"]
        process = subprocess.Popen(
            command, cwd=folder, stdout=log, stderr=log, start_new_session=True
        )
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        output = log.read()
    if process.returncode not in (0, -signal.SIGKILL):
        sys.exit(f"The pipeline failed after a kill:\n{output}")
    begun = Counter(re.findall(r"rule (\w+):", output))
    running = begun - Counter(re.findall(r"Finished jobid: \d+ \(Rule: (\w+)\)", output))
    return (list(running) or ["planning"]) if process.returncode else None


def results(folder: Path) -> tuple[list[dict[str, str]], dict[str, bytes]]:
    """Every run's row, less its timings, and every table and figure."""
    report = folder / "reports" / "killed"
    with (report / "results.csv").open() as file:
        rows = [{k: v for k, v in row.items() if "second" not in k} for row in csv.DictReader(file)]
    files = [*report.glob("tables/*"), *report.glob("figures/*"), report / "index.html"]
    return rows, {file.name: file.read_bytes() for file in files}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, hit, kills, projects, resumed = random.Random(arguments.seed), Counter(), 0, 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        start = time.monotonic()
        attempt(undisturbed := new_project(Path(scratch, "undisturbed")), None)
        longest = (time.monotonic() - start) / 4
        while kills < arguments.kills:
            folder = new_project(Path(scratch, str(projects := projects + 1)))
            while rules := attempt(
                folder, rng.uniform(0, longest) if kills < arguments.kills else None
            ):
                kills += 1
                hit.update(rules)
            if results(folder) != results(undisturbed):
                sys.exit(f"Project {projects} ended with other results.")
            records = (json.loads(f.read_text()) for f in folder.glob("reports/*/records/*"))
            resumed += sum(len(record["provenance"]["resumed"]) for record in records)
            print(
                f"Project {projects} equals the undisturbed one; {kills} kills so far", flush=True
            )
    print(
        f"{kills} kills, {resumed} resumptions from a checkpoint. Running when killed: {dict(hit)}"
    )


if __name__ == "__main__":
    main()
