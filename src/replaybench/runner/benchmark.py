"""Short trials of a device, each in a process of its own, which may crash without harm."""

import json
import logging
import os
import select
import subprocess
import sys
from typing import Any, Self

from replaybench.config.machine import Machine
from replaybench.errors import ReplaybenchError
from replaybench.plan.speed import Speed

log = logging.getLogger(__name__)
PATIENCE_SECONDS = 180


class Trial:
    """A process of `trial_process.py`. It takes a request, and then gives its answer."""

    def __init__(self, gpu: str | None, machine: Machine):
        variables = {
            "REPLAYBENCH_DEVICE": "cpu" if gpu is None else "cuda",
            "REPLAYBENCH_EXECUTION": machine.execution,
            "REPLAYBENCH_THREADS": str(machine.threads),
        }
        if gpu is not None:
            variables["CUDA_VISIBLE_DEVICES"] = gpu
        self._process = subprocess.Popen(
            [sys.executable, "-m", "replaybench.runner.benchmark_tasks"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
            bufsize=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def request(self, task: str, **arguments: Any) -> None:
        assert self._process.stdin
        try:
            self._process.stdin.write(json.dumps([task, arguments]).encode() + b"\n")
        except BrokenPipeError:
            raise ReplaybenchError("the trial's process died") from None

    def answer(self) -> Any:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], PATIENCE_SECONDS)[0]:
            raise ReplaybenchError(f"the trial gave no answer in {PATIENCE_SECONDS} s")
        if not (line := self._process.stdout.readline()):
            raise ReplaybenchError("the trial's process died")
        reply = json.loads(line)
        if "error" in reply:
            raise ReplaybenchError(reply["error"])
        return reply["value"]

    def ask(self, task: str, **arguments: Any) -> Any:
        self.request(task, **arguments)
        return self.answer()


def measured_speed(machine: Machine, gpu: str | None = None) -> Speed:
    """This machine's speed. If nothing has been timed on it yet, a few seconds of training are."""
    device = "cpu" if gpu is None else "cuda"
    if not Speed(machine, device).is_measured:
        log.info("Timing a few steps on this machine, once")
        try:
            with Trial(gpu, machine) as trial:
                trial.ask("prepare", runs=1 if gpu is None else 4)
                trial.ask("remember", steps_per_second=trial.ask("rate", seconds=1))
        except ReplaybenchError as error:
            log.warning("That failed (%s), so times are estimated at a nominal rate.", error)
    return Speed(machine, device)
