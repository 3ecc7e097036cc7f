"""How long each command and Python function takes, on a small and a large input.

The small input is a new project, and the large one a fresh clone with the `cpu` suite's committed
records. Every reading is a new process, start-up included. Caches start empty.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from replaybench.bundle.records_archive import write_archive

ROOT = Path(__file__).resolve().parents[1]
VIT_TINY = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"


class Timer:
    """Runs commands in one project, and prints a row of a Markdown table for each."""

    def __init__(self, project: Path, label: str, variables: dict[str, str], only: list[str]):
        self.project, self.label, self.variables, self.only = project, label, variables, only

    def run(self, *command: object, allowed: tuple[int, ...] = (0,)) -> float:
        start = time.perf_counter()
        done = subprocess.run(
            [*map(str, command)],
            cwd=self.project,
            env=os.environ | self.variables,
            capture_output=True,
            text=True,
        )
        if done.returncode not in allowed:
            sys.exit(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return time.perf_counter() - start

    def wants(self, title: str) -> bool:
        return not self.only or any(word in title for word in self.only)

    def time(self, title: str, *command: object, allowed: tuple[int, ...] = (0,)) -> None:
        if self.wants(title):
            seconds = self.run(*command, allowed=allowed)
            print(f"| {title} | {self.label} | {seconds:.1f} |", flush=True)


def write_images(folder: Path, classes: int, each: int) -> Path:
    rng = np.random.default_rng(0)
    for label in range(classes):
        (own := folder / f"class_{label}").mkdir(parents=True)
        for number in range(each):
            pixels = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(own / f"{number}.png")
    return folder


def time_a_suite(timer: Timer, suite: str, study: str, scratch: Path) -> None:
    """Everything that reads a suite's plan and records."""
    seconds = timer.run("replaybench", "build", suite)
    print(f"| `build`, the first time | {timer.label} | {seconds:.1f} |", flush=True)
    timer.time("`build`, with nothing to do", "replaybench", "build", suite)
    snakemake = "snakemake", "--cores", "all", "--config", f"suite={suite}"
    timer.time("`snakemake`, with nothing to do", *snakemake)
    timer.time("`plan`", "replaybench", "plan", suite)
    timer.time("`explain`", "replaybench", "explain", "--study", study)
    timer.time("`report`, every table and figure", "replaybench", "report", suite)
    timer.time("`track`, MLflow's first sync", "replaybench", "track", suite)
    timer.time("`track`, with nothing to do", "replaybench", "track", suite)
    loading = f"import replaybench; replaybench.load_results({suite!r})"
    timer.time("`load_results`", sys.executable, "-c", loading)
    verify = "replaybench", "verify", suite, "--minutes", 0.01
    timer.time("`verify`'s start-up", *verify, allowed=(0, 2))
    records = sorted((timer.project / "reports" / suite / "records").glob("*.json"))
    records = [file for file in records if '"checksum"' in file.read_text()]  # as `work` makes them
    write_archive(archive := scratch / f"{suite}.zip", suite, records)
    for record in records if timer.wants("`import`") else ():
        record.unlink()
    timer.time("`import` of its records", "replaybench", "import", archive)


def time_dvc(timer: Timer) -> None:
    """On the small project only: DVC versions the datasets, which `cpu` would download."""
    if timer.wants("dvc repro"):
        timer.run("git", "init")
        timer.run("dvc", "init", "--force")
        timer.time("`dvc repro`, after a build", "dvc", "repro")
        timer.time("`dvc repro`, with nothing to do", "dvc", "repro")


def time_work_on_images(timer: Timer, scratch: Path, classes: int, each: int) -> None:
    timer.label = f"{classes * each:,} images"
    photos = write_images(scratch / f"photos_{each}", classes, each)
    select = "select", photos, "--budget", classes * each // 10, "--encoder", "pixels"
    timer.time("`select`", "replaybench", *select, "--out", scratch / f"selection_{each}")
    run = "replaybench", "run", f"dataset={photos}", "method=finetune", "anytime=none"
    timer.time("`run`, importing a folder", *run, "backbone=tiny_resnet18")
    vit = f"backbone={VIT_TINY}", "pretrained=false", "input_size=112", "batch_size=32"
    timer.time("`run`, training ViT-Tiny at 112 px", *run, *vit, f"train_per_class={each // 5}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="Time only the rows that hold one of these words.")
    only = parser.parse_args().only
    print("| Command | Input | Seconds |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        subprocess.run(["git", "clone", "--quiet", ROOT, clone := scratch / "clone"], check=True)
        variables = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(clone / "src"),
            "XDG_CACHE_HOME": str(scratch / "cache"),
            "DVC_NO_ANALYTICS": "1",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "REPLAYBENCH_MLFLOW": "false",  # `track` is timed by itself
        }
        Timer(scratch, "", variables, only).run("replaybench", "init", "mine")
        small = Timer(scratch / "mine", "11 runs", variables, only)
        time_a_suite(small, "first", "digits", scratch)
        time_dvc(small)
        small.time("`check`", "replaybench", "check", "margin_replay")

        count = len(list(clone.glob("reports/cpu/records/*.json")))
        large = Timer(clone, f"{count:,} runs", variables, only)
        params = clone / "params.yaml"
        params.write_text(params.read_text().replace("suite: quick", "suite: cpu"))
        time_a_suite(large, "cpu", "cpu_table1", scratch)
        large.label = "MOSE"
        large.time("`check`", "replaybench", "check", "mose")
        large.label = "The `paper` suite"
        large.time("`plan`", "replaybench", "plan", "paper")

        for classes, each in (4, 50), (10, 1000):
            time_work_on_images(small, scratch, classes, each)


if __name__ == "__main__":
    main()
