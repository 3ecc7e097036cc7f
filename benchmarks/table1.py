"""The time for all of ER-ACE's Table 1, through the workers that a real queue gets.

The images are noise in the shape of CIFAR-10, so no data is needed and accuracy means nothing.
It needs neither Snakemake nor a network. With --minutes it stops early, and extrapolates.
"""

import argparse
import json
import os
import statistics
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from replaybench.config.machine import core_count
from replaybench.config.project import Project
from replaybench.plan import estimate
from replaybench.plan.expand import make_plan
from replaybench.plan.records import Records, read_record
from replaybench.plan.sources import Sources
from replaybench.plan.speed import Speed
from replaybench.plan.studies import load_config
from replaybench.runner.gpus import usable_gpus
from replaybench.runner.job_plan import WHOLE_QUEUE, JobPlan
from replaybench.runner.prepare import ensure_stream
from replaybench.runner.priority import cheapest_verdict_first
from replaybench.runner.supervisor import supervise, workers_for
from replaybench.util.console import show_messages


def plan_on_noise(project: Project, seeds: int, images: int) -> Records:
    rng, arrays = np.random.default_rng(0), {}
    for split, count in ("train", images), ("test", images // 5):
        arrays[f"x_{split}"] = rng.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
        arrays[f"y_{split}"] = np.arange(count) % 10
    np.savez(project.root / "noise.npz", **arrays)
    study = {"extends": "online_cifar10", "settings": {"dataset": "noise.npz"}, "seeds": seeds}
    params = {"suites": {"timed": ["table1"]}, "studies": {"table1": study}}
    (project.root / "params.yaml").write_text(json.dumps(params))
    plan = make_plan(load_config(project.root), Sources(project), "timed")
    for run in plan.runs.values():
        ensure_stream(project, run)
    return Records(project, plan)


def report(records: Records, minutes: float) -> None:
    runs = records.plan.runs
    ended = [name for name in runs if records.status(name).has_ended]
    print(f"{len(ended)} of {len(runs)} runs ended in {minutes:.1f} minutes.")
    work = {name: estimate.core_seconds(run) for name, run in runs.items()}
    if 0 < len(ended) < len(runs):
        whole = minutes * sum(work.values()) / sum(work[name] for name in ended)
        print(f"By their share of the estimated work, all would take {whole:.0f} minutes.")
    shares = defaultdict(list)
    for record in map(read_record, filter(None, (records.status(name).record for name in ended))):
        shares[record["settings"]["method"]].append(record["provenance"]["captured_share"] or 0)
    for method, own in shares.items():
        print(f"{method}: {statistics.fmean(own):.1%} of its steps were replayed from a graph")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--minutes", type=float)
    arguments = parser.parse_args()
    show_messages()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        project = Project(Path(folder))
        records = plan_on_noise(project, arguments.seeds, arguments.images)
        gpus = usable_gpus(project.machine)
        queue = cheapest_verdict_first(records, Speed(project.machine, "cuda" if gpus else "cpu"))
        start = time.time()
        deadline = start + 60 * arguments.minutes if arguments.minutes else None
        JobPlan(records.plan, jobs={WHOLE_QUEUE: queue}, deadline=deadline).save(project.work)
        workers = workers_for(project.machine, gpus, core_count())
        supervise(workers, project.work, WHOLE_QUEUE, deadline, threading.Event())
        report(Records(project, records.plan), (time.time() - start) / 60)


if __name__ == "__main__":
    main()
