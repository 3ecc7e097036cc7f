"""What a `BenchmarkProcess` runs: the default method and network, on noise shaped like CIFAR-10."""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

from replaybench.config.machine import processor_name
from replaybench.config.project import Project
from replaybench.config.resolve import resolve
from replaybench.core.capture import CHECKED, EAGER_FIRST
from replaybench.data.cache import DatasetCache, write_noise
from replaybench.engine.loop import Training
from replaybench.errors import ReplaybenchError
from replaybench.models.precision import has_bf16_units
from replaybench.plan.runs import Run
from replaybench.plan.speed import Speed
from replaybench.runner.devices import DeviceContext, Mode, choose_mode, keep_freed_memory
from replaybench.settings import Settings
from replaybench.settings.datasets import DATASETS, Source
from replaybench.streams.build import build_stream
from replaybench.util.console import show_messages

STEPS_PER_POINT = 10  # between two points of the anytime accuracy curve


def _settings(**given: Any) -> Settings:
    return resolve({"augment": True, **given}, DATASETS["cifar10"])


class Tasks:
    """Each public method is a task that a `BenchmarkProcess` may be given."""

    def __init__(self, cache: DatasetCache):
        self._cache, self._machine = cache, Project.here().machine
        self._mode = choose_mode(self._machine, _settings())
        self._on_gpu = self._mode.device == "cuda"
        self._runs: list[tuple[DeviceContext, Iterator[None]]] = []
        self._in_use = 0

    def describe(self) -> dict[str, Any]:
        """Return the device's name and abilities, and torch's version."""
        name = torch.cuda.get_device_name() if self._on_gpu else processor_name()
        if self._on_gpu:
            name += f", {torch.cuda.mem_get_info()[1] / 2**30:.0f} GiB"
        return {
            "name": name,
            "torch": str(torch.__version__),
            "execution": self._mode.execution,
            "bf16": has_bf16_units(self._mode.device),
        }

    def compare(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return how far fast steps differ from eager ones, as a share of the distance moved."""
        given = settings | {"lr": 1e-4}
        steps = 3
        if self._on_gpu:  # enough for unchecked replays of both a step and an evaluation
            steps = max(EAGER_FIRST + CHECKED, EAGER_FIRST * STEPS_PER_POINT) + STEPS_PER_POINT
        moves, executions = [], []
        for execution in self._mode.execution, "eager":
            context = DeviceContext(Mode(self._mode.device, execution, self._mode.threads))
            with context.entered():
                training = self._training(_settings(**given), execution)
                weights = [weight.detach() for weight in training.model.parameters()]
                start = parameters_to_vector([weight.contiguous() for weight in weights])
                list(itertools.islice(training, steps))
                end = parameters_to_vector([weight.contiguous() for weight in weights])
                moves.append((end - start).cpu())
                training.stepper.release()
            context.release()
            executions.append(training.execution)
        error = float((moves[0] - moves[1]).norm() / moves[1].norm())
        return {"error": error, "execution": executions[0]}

    def prepare(self, runs: int) -> None:
        """Take this many runs past their first steps, which are slow."""
        while len(self._runs) < runs:
            context = DeviceContext(self._mode)
            with context.entered():
                settings = _settings(seed=len(self._runs), epochs=10_000)
                steps = iter(self._training(settings, self._mode.execution))
                list(itertools.islice(steps, 4 * STEPS_PER_POINT if self._on_gpu else 2))
            self._runs.append((context, steps))
        self._in_use = runs
        self._wait()

    def rate(self, seconds: float) -> float:
        """Return the steps per second of all prepared runs together, evaluation included."""
        start, count = time.perf_counter(), 0
        turn = 1 if self._on_gpu else STEPS_PER_POINT
        while time.perf_counter() - start < seconds:
            for context, steps in self._runs[: self._in_use]:
                with context.entered():
                    count += len(list(itertools.islice(steps, turn)))
        self._wait()
        return count / (time.perf_counter() - start)

    def save_rate(self, steps_per_second: float) -> None:
        """Save this as the rate that time estimates on this machine start from."""
        data, settings = DATASETS["cifar10"], _settings()
        source = Source(
            dataset="noise", side=32, classes=data.classes, train_images=data.train_images
        )
        run = Run(run_id="", code_hash="", stream="", settings=settings, source=source)
        steps = data.train_images / settings.batch_size
        Speed(self._machine, self._mode.device).add(run, steps_per_second / steps, seconds=1)

    def _training(self, settings: Settings, execution: str) -> Training:
        labels = self._cache.labels
        stream = build_stream(settings, labels["train"], labels["test"])
        device = torch.device(self._mode.device)
        return Training(settings, self._cache, stream, device, execution, sharing=self._on_gpu)

    def _wait(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()


def main() -> None:
    """Run the tasks that arrive on standard input, which is a socket, and send their results."""
    connection = Connection(0)
    show_messages()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        cache = write_noise(Path(folder), train_images=3000, test_images=2000)
        cache.images = {split: np.array(images) for split, images in cache.images.items()}
    tasks = None
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            name, arguments = connection.recv()
            try:
                tasks = tasks or Tasks(cache)
                result = getattr(tasks, name)(**arguments)
            except Exception as error:  # whatever it was, the doctor reports it and falls back
                result = ReplaybenchError(
                    " ".join(f"{type(error).__name__}: {error}".split())[:300]
                )
            connection.send(result)


if __name__ == "__main__":
    main()
