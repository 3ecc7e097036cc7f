"""What it costs to observe a run of the user's own method, and for that to log three values.

The same ER-ACE is trained as a built-in part, which is not observed, and as a project's file. The
two take turns step by step, so that a busy machine slows both alike.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

import torch

from replaybench.config.machine import Machine
from replaybench.config.resolve import resolve
from replaybench.data.cache import write_noise
from replaybench.engine.loop import Training
from replaybench.plugins import registry
from replaybench.runner.devices import choose_mode, keep_freed_memory
from replaybench.settings.datasets import DATASETS
from replaybench.streams.build import build_stream

STEPS = 5000  # of a CIFAR-10 run
OWN = """
from replaybench.declare import About
from replaybench.methods.online.er_ace import ERACE
ABOUT = About("Mine", defaults={"head": "cosine", "lr": 0.01})
class Mine(ERACE):
    pass
"""
LOGGING = OWN.replace(
    "    pass",
    """    def loss(self, incoming, *others):
        result = super().loss(incoming, *others)
        self.log(again=result, label=incoming.y, size=len(incoming.y))
        return result""",
)


def main() -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        (root := Path(folder).resolve()).joinpath("mine.py").write_text(OWN)
        (root / "logs_too.py").write_text(LOGGING)
        registry.register_user_plugins(root, {"methods": ["mine.py", "logs_too.py"]})
        store = write_noise(root, train_images=5000, test_images=100)
        seconds: dict[str, list[float]] = {"er_ace": [], "er_ace, again": []}
        seconds |= {"mine": [], "logs_too": []}
        runs = {}
        for name in ["er_ace", *seconds]:  # the first warms the process up
            given = {"method": name.partition(",")[0], "anytime": "none"}
            settings, start = resolve(given, DATASETS["cifar10"]), time.perf_counter()
            stream = build_stream(settings, store.labels["train"], store.labels["test"])
            execution = choose_mode(Machine(device="cpu"), settings).execution
            recorder = registry.recorder_for(registry.of_run(settings))
            with recorder.recording():
                arguments = settings, store, stream, torch.device("cpu"), execution
                runs[name] = recorder, iter(Training(*arguments, modules=recorder.modules))
            seconds[name] = [time.perf_counter() - start]
        for _ in range(500):
            for name, (recorder, steps) in runs.items():
                with recorder.recording():  # which a run's own process enters only once
                    start = time.perf_counter()
                    next(steps)
                    seconds[name].append(time.perf_counter() - start)
    whole = {}
    for name, (setup, *steps) in seconds.items():  # a longer run has the same five task changes
        whole[name] = setup + sum(steps) + (STEPS - len(steps)) * statistics.median(steps)
    print(
        json.dumps({name: f"{total / whole['er_ace'] - 1:+.2%}" for name, total in whole.items()})
    )


if __name__ == "__main__":
    main()
