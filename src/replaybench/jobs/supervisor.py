"""Keep worker processes going on a machine's GPUs or cores, and end them in time."""

import logging
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from replaybench.spec.machine import MOST_STREAMS, Machine

log = logging.getLogger(__name__)
SAVING_SECONDS = 15  # that a worker gets to save its runs before it is killed
MOST_DEATHS = 8  # of one worker's processes
CAUTIOUS = {"REPLAYBENCH_EXECUTION": "eager", "REPLAYBENCH_RUNS_PER_GPU": "1"}


@dataclass
class WorkerProcess:
    """It works for as long as its standard input is open, so it ends if the supervisor does."""

    gpu: str | None
    workers_on_gpu: int = 1
    deaths: int = 0
    process: subprocess.Popen[bytes] | None = None

    def start(self, folder: Path, job: str) -> None:
        variables = {"REPLAYBENCH_DEVICE": "cpu"}
        if self.gpu is not None:
            variables = {"CUDA_VISIBLE_DEVICES": self.gpu, "OMP_NUM_THREADS": "1"}
            if self.deaths >= 2:
                log.warning("This worker now trains one run at a time, without CUDA graphs.")
                variables |= CAUTIOUS
        command = [sys.executable, "-m", "replaybench.jobs", "worker", str(folder), job]
        self.process = subprocess.Popen(
            [*command, str(self.workers_on_gpu)], stdin=subprocess.PIPE, env=os.environ | variables
        )


def workers_per_gpu(machine: Machine, cores_per_gpu: int) -> int:
    wanted = min(machine.workers_per_gpu, machine.runs_per_gpu, max(1, cores_per_gpu))
    return max(wanted, math.ceil(machine.runs_per_gpu / MOST_STREAMS))


def workers_for(machine: Machine, gpus: list[str], cores: int) -> list[WorkerProcess]:
    """Several for each GPU, since one Python thread cannot feed a large one; else one a core."""
    if not gpus:
        return [WorkerProcess(None) for _ in range(max(1, cores // machine.threads))]
    each = workers_per_gpu(machine, cores // len(gpus))
    return [WorkerProcess(gpu, each) for _ in range(each) for gpu in gpus]


def supervise(
    workers: list[WorkerProcess],
    folder: Path,
    job: str,
    deadline: float | None,
    stop: threading.Event,
    meanwhile: Callable[[], None] = lambda: None,
) -> bool:
    """Return once all workers have ended, by the deadline at the latest: whether none gave up."""
    deadline = deadline or math.inf
    saving = min(SAVING_SECONDS, max(0, deadline - time.time()) / 10)
    running, gave_up = list(workers), False
    try:
        for worker in workers:
            worker.start(folder, job)
        while running and time.time() < deadline - saving and not stop.wait(0.2):
            meanwhile()
            for worker in list(running):
                assert worker.process
                status = worker.process.poll()
                if status is None or stop.is_set():
                    continue
                worker.deaths += status != 0
                if status == 0 or worker.deaths == MOST_DEATHS:
                    gave_up |= status != 0
                    running = [each for each in running if each is not worker]
                else:
                    log.warning("A worker died with status %d, and is started again.", status)
                    worker.start(folder, job)
    finally:
        _end([w.process for w in workers if w.process], min(deadline, time.time() + SAVING_SECONDS))
    return not gave_up


def _end(processes: list[subprocess.Popen[bytes]], deadline: float) -> None:
    """A worker that is killed loses only what it did since its last checkpoint."""
    for process in processes:
        assert process.stdin
        process.stdin.close()
    for process in processes:
        try:
            process.wait(max(0, deadline - time.time()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def stop_when_supervisor_does(stop: threading.Event) -> None:
    """For a worker: set `stop` once standard input closes."""

    def watch() -> None:
        os.read(0, 1)
        stop.set()

    threading.Thread(target=watch, daemon=True).start()
