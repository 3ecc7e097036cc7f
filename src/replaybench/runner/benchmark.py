"""Try and time a device, in a separate process that may crash without harm."""

import logging
import multiprocessing
import os
import subprocess
import sys
from typing import Any, Self

from replaybench.config.machine import Machine
from replaybench.errors import ReplaybenchError
from replaybench.plan.speed import Speed

log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 180


class BenchmarkProcess:
    """A process on this GPU, or on the CPU, that runs the methods of `benchmark_tasks.Tasks`.

    `multiprocessing.Process` would run the caller's script again, or inherit its CUDA state.
    """

    def __init__(self, gpu: str | None, machine: Machine):
        variables = {
            "REPLAYBENCH_DEVICE": "cpu" if gpu is None else "cuda",
            "REPLAYBENCH_EXECUTION": machine.execution,
            "REPLAYBENCH_THREADS": str(machine.threads),
        }
        if gpu is not None:
            variables["CUDA_VISIBLE_DEVICES"] = gpu
        self._connection, theirs = multiprocessing.Pipe()
        command = [sys.executable, "-P", "-m", "replaybench.runner.benchmark_tasks"]
        with theirs:
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), env=os.environ | variables
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def submit(self, task: str, **arguments: Any) -> None:
        """Start the task of this name."""
        try:
            self._connection.send((task, arguments))
        except ConnectionError:
            raise ReplaybenchError("the benchmark's process died") from None

    def result(self) -> Any:
        """Wait for the task's result, and raise `ReplaybenchError` if it has failed."""
        if not self._connection.poll(TIMEOUT_SECONDS):
            raise ReplaybenchError(f"the benchmark gave no answer in {TIMEOUT_SECONDS} s")
        try:
            result = self._connection.recv()
        except (EOFError, ConnectionError):
            raise ReplaybenchError("the benchmark's process died") from None
        if isinstance(result, ReplaybenchError):
            raise result
        return result

    def call(self, task: str, **arguments: Any) -> Any:
        """Run a task, and return its result."""
        self.submit(task, **arguments)
        return self.result()


def measured_speed(machine: Machine, gpu: str | None = None) -> Speed:
    """Return this machine's speed, after timing a few seconds of training if it is unknown."""
    device = "cpu" if gpu is None else "cuda"
    if not Speed(machine, device).is_measured:
        log.info("Timing a few steps on this machine, once")
        try:
            with BenchmarkProcess(gpu, machine) as process:
                process.call("prepare", runs=1 if gpu is None else 4)
                process.call("save_rate", steps_per_second=process.call("rate", seconds=1))
        except ReplaybenchError as error:
            log.warning("That failed (%s), so times are estimated at a nominal rate.", error)
    return Speed(machine, device)
