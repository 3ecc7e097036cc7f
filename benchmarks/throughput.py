"""Training and evaluation speed of replaybench, a plain PyTorch loop and Avalanche.

All contenders stay alive and take turns, round after round, so that a slow spell of the machine
falls on all of them. Needs Linux and an idle machine; Avalanche needs the `benchmark` extra.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from replaybench.data.cache import write_noise
from replaybench.runner.gpus import visible_gpus

STEP_FLOP = 2 * 3 * 20 * 54_621_760  # of the direct algorithm, whatever a contender uses
AVX2_ALONE = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
LineUp = dict[str, tuple[str, dict[str, Any]]]
"""For each row's label: the contender's name and its options."""


class Team:
    """A contender's processes. With `processes`, each has one thread; without, there is one."""

    def __init__(self, name: str, store: Path, device: str, processes: int = 0, **options: Any):
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} if processes else {}
        script = Path(__file__).with_name("contenders.py")
        command = [sys.executable, script, name, store, device, json.dumps(options)]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.rates: defaultdict[str, list[float]] = defaultdict(list)
        self.peak = self.private = 0.0
        start = time.perf_counter()
        self.workers = [
            subprocess.Popen(command, env=os.environ | threads, **pipes)
            for _ in range(processes or 1)
        ]
        self.ask("train", 1)
        self.startup = time.perf_counter() - start

    def ask(self, task: str, count: int) -> float:
        """The whole machine's rate. All processes count as no faster than the slowest."""
        for worker in self.workers:
            print(task, count, file=worker.stdin, flush=True)
        answers = [json.loads(worker.stdout.readline()) for worker in self.workers]
        if task != "product":
            self.peak = max(self.peak, *(answer["VmHWM"] for answer in answers))
            self.private = max(self.private, *(answer["RssAnon"] for answer in answers))
        return len(answers) * min(answer["rate"] for answer in answers)


def line_up(device: str) -> LineUp:
    peers = {"Plain loop": "plain", "Avalanche": "avalanche"}
    if not importlib.util.find_spec("avalanche"):
        print("Avalanche is not installed, and is left out.", file=sys.stderr)
        del peers["Avalanche"]
    if device == "cuda":
        ours = {
            "replaybench, 4 workers of 4 runs": {"processes": 4, "runs": 4},
            "replaybench, 1 worker of 16 runs": {"runs": 16},
            "replaybench, a lone run": {},
            "replaybench, 1 worker of 16 runs, tf32": {"runs": 16, "precision": "tf32"},
        }
        theirs = {label: (name, {}) for label, name in peers.items()}
    else:
        each = {"processes": len(os.sched_getaffinity(0))}
        ours = {
            "replaybench": each,
            "replaybench, a buffer of 20,000": each | {"buffer": 20_000},
            "replaybench, no kernels": each | {"execution": "eager"},
            "replaybench, a lone run": {"processes": 1},
            "replaybench, a lone run on 2 threads": {"threads": 2},
        }
        theirs = {
            f"{label}, {how}": (name, options)
            for label, name in peers.items()
            for how, options in (("default threads", {}), ("process per core", each))
        }
    return {label: ("replaybench", options) for label, options in ours.items()} | theirs


def spread(values: list[float], decimals: int) -> str:
    low, middle, high = (
        f"{v:,.{decimals}f}" for v in (min(values), statistics.median(values), max(values))
    )
    return f"{middle} ({low}-{high})"


def report(teams: dict[str, Team], products: list[float]) -> None:
    gigaflops = spread([rate / 1e9 for rate in products], 0)
    print(f"Median (range) over rounds. Matrix product: {gigaflops} GFLOP/s\n")
    print("| Contender | Steps/s | Of product rate | Evaluation, images/s |", end=" ")
    print("Start-up, s | Peak MB | Private MB |")
    print("|---" * 7 + "|")
    for label, team in teams.items():
        share = statistics.median(team.rates["train"]) * STEP_FLOP / statistics.median(products)
        cells = [
            label,
            spread(team.rates["train"], 1),
            f"{share:.0%}",
            spread(team.rates["evaluate"], 0),
        ]
        cells += [f"{team.startup:.1f}", f"{team.peak:,.0f}", f"{team.private:,.0f}"]
        print("|", " | ".join(cells), "|")


def measure(contenders: LineUp, device: str, rounds: int, steps: int, images: int) -> None:
    """Let the contenders take turns, and print their table."""
    with tempfile.TemporaryDirectory() as folder:
        write_noise(store := Path(folder), 50_000, images)
        teams = {
            label: Team(name, store, device, **options)
            for label, (name, options) in contenders.items()
        }
        for team in teams.values():  # warm up, and let graphs be captured
            team.ask("train", 10)
            team.ask("evaluate", images)
        products = []
        for _ in range(rounds):
            for team in teams.values():
                for task, count in ("train", steps), ("evaluate", images):
                    team.rates[task].append(team.ask(task, count))
            products.append(next(iter(teams.values())).ask("product", 1))
        for worker in (worker for team in teams.values() for worker in team.workers):
            worker.communicate()
    report(teams, products)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if visible_gpus() else "cpu"
    )
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--avx2", action="store_true", help="Keep everyone from using AVX-512.")
    arguments = parser.parse_args()
    if arguments.avx2:
        os.environ.update(AVX2_ALONE)
    steps, images = (200, 10_000) if arguments.device == "cuda" else (10, 400)
    measure(line_up(arguments.device), arguments.device, arguments.rounds, steps, images)


if __name__ == "__main__":
    main()
