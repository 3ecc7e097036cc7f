"""What ER-ACE's Table 1 asks of the host when its steps are graphs. It needs no GPU.

Each cell goes through its whole schedule with graphs that do nothing. What is left is Python's
share of a replayed step, and the count of the steps and evaluations that stay eager.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from replaybench.core import capture
from replaybench.core.graphs import Work
from replaybench.data.store import Store, write_noise
from replaybench.engine.loop import Training
from replaybench.spec.catalog import DATASETS
from replaybench.spec.resolve import resolve
from replaybench.streams.build import build_stream

SMALL = {"backbone": "tiny_resnet18", "augment": True, "input_size": 9, "lr": 1e-3}
CELLS = [("er", 200), ("er_ace", 200), ("er_aml", 200), ("der_pp", 200), ("ss_il", 200)]
CELLS += [("icarl", 200), ("mir", 50), ("mir", 200), ("gdumb", 200)]


def idle_graph(work: Work, example: Tensor) -> Work:
    result = work(example)
    return lambda vector: result


def profile(store: Store, method: str, buffer: int) -> list[Any]:
    settings = resolve(SMALL | {"method": method, "buffer": buffer}, DATASETS["cifar10"])
    stream = build_stream(settings, store.labels["train"], store.labels["test"])
    training = Training(settings, store, stream, torch.device("cpu"), "captured")
    stepper: Any = training.stepper
    predictions, predict = [], training.method.model.forward
    training.method.model.forward = lambda x: (predictions.append(1), predict(x))[1]
    seconds, eager_points = [], 0
    replayed, points, start = 0, 0, time.perf_counter()
    for _ in training:
        if len(training.evaluator.points) > points:
            eager_points += bool(predictions) or not training.method.predicts_plainly
        elif stepper.replayed > replayed:
            seconds.append(time.perf_counter() - start)
        predictions.clear()
        replayed, points = stepper.replayed, len(training.evaluator.points)
        start = time.perf_counter()
    steps = f"{stepper.updates - stepper.replayed} of {stepper.updates:,}"
    microseconds = f"{1e6 * statistics.median(seconds):.0f}"
    return [method, buffer, steps, f"{eager_points} of {points}", microseconds]


def main() -> None:
    torch.set_num_threads(1)
    capture.CapturingStepper.record = staticmethod(idle_graph)
    capture.first_difference = lambda *states: None
    print("| Method | Slots | Eager steps | Eager evaluations | Host µs per replayed step |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        store = write_noise(Path(folder), 50_000, 2_000)
        for cell in CELLS:
            print("|", " | ".join(map(str, profile(store, *cell))), "|", flush=True)


if __name__ == "__main__":
    main()
