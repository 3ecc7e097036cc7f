"""What it costs that each run of a user's plugin has a process of its own.

The same tiny run is trained as the built-in ER, in this process, and as a project's subclass of it,
in a forked one. The difference covers starting the process, importing the plugin, recording its
inputs, testing its saved weights and ending the process. The goal is 0.3 s at most.
"""

import contextlib
import json
import logging
import os
import statistics
import tempfile
import time
from pathlib import Path

import replaybench

REPEATS = 15
PLUGIN = """
from replaybench.declare import About
from replaybench.methods.online.er import ER
ABOUT = About("Mine")
class Mine(ER):
    pass
"""
TINY = {"dataset": "digits", "image_size": 12, "backbone": "flatten", "classes": 4, "tasks": 2}
TINY |= {"train_per_class": 10, "test_per_class": 10, "anytime": "none"}


def seconds_for(method: str, seed: int) -> float:
    start = time.perf_counter()
    replaybench.run(**TINY, method=method, seed=seed)
    return time.perf_counter() - start


def main() -> None:
    os.environ["REPLAYBENCH_DEVICE"] = "cpu"
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("mine.py").write_text(PLUGIN)
        Path("params.yaml").write_text("own: {methods: [mine.py]}")
        seconds_for("er", REPEATS)
        first = seconds_for("mine", REPEATS)
        pairs = [(seconds_for("er", seed), seconds_for("mine", seed)) for seed in range(REPEATS)]
    figures = {
        "built-in run": statistics.median(shared for shared, _ in pairs),
        "plugin's run": statistics.median(alone for _, alone in pairs),
        "cost of its own process": statistics.median(alone - shared for shared, alone in pairs),
        "first run, which starts the fork server": first,
    }
    print(json.dumps({name: f"{seconds:.3f} s" for name, seconds in figures.items()}, indent=1))


if __name__ == "__main__":
    main()
