"""Keep worker processes going on a machine's GPUs or cores, and end them in time."""

import logging
import math
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from replaybench.config.machine import MOST_STREAMS, Machine
from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.runner import fork_server
from replaybench.runner.failures import FAILED, FailureLog
from replaybench.runner.gpus import is_exclusive
from replaybench.runner.job_plan import JobPlan
from replaybench.runner.queue import Queue
from replaybench.runner.watchdog import NAME_BYTES, Watchdog
from replaybench.util.console import SAVING_SECONDS, stop_request
from replaybench.util.locks import requiring_shared_locks
from replaybench.util.processes import exit_now, kill_descendants

log = logging.getLogger(__name__)
MOST_DEATHS = 3  # of one worker's processes, while they have no run in hand
CAUTIOUS = {"REPLAYBENCH_EXECUTION": "eager", "REPLAYBENCH_RUNS_PER_GPU": "1"}


@dataclass(eq=False)
class WorkerProcess:
    """It works for as long as its standard input is open, so it ends if the supervisor does."""

    gpu: str | None
    workers_on_gpu: int = 1
    cautious: bool = False
    deaths: int = 0
    killed_in: set[str] = field(default_factory=set)
    """The runs during which it was killed outright, as the system does when memory runs out."""

    def start(self, folder: Path, job: str) -> None:
        variables = {"REPLAYBENCH_DEVICE": "cpu"}
        if self.gpu is not None:
            variables = {"CUDA_VISIBLE_DEVICES": self.gpu, "OMP_NUM_THREADS": "1"}
            variables |= CAUTIOUS if self.cautious else {}
        self.in_hand = folder / f"worker-{uuid.uuid4().hex[:8]}"
        self.in_hand.write_bytes(b" " * NAME_BYTES)
        command = [
            sys.executable,
            "-P",
            "-m",
            "replaybench.workflow",
            "worker",
            str(self.in_hand),
            job,
        ]
        self.process = subprocess.Popen(
            [*command, str(self.workers_on_gpu)], stdin=subprocess.PIPE, env=os.environ | variables
        )

    def goes_on(self, failures: FailureLog) -> bool:
        """Its process has ended. Return whether to start another.

        If it died, its run has failed; but on a GPU only once it has also died alone and without
        CUDA graphs, and on a CPU only the second time that it may have lacked memory.
        """
        name, status = self.in_hand.read_text().strip(), self.process.returncode
        how = f"{signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
        if not name:
            self.deaths += status != 0
            if self.deaths == MOST_DEATHS:
                raise ReplaybenchError(f"a worker keeps dying ({how}). Run 'replaybench doctor'.")
            return status != 0
        if name not in failures.read(FAILED):
            self.cautious = self.gpu is not None and not self.cautious
            if self.cautious:
                log.warning("A worker died (%s), and goes on eagerly, a run at a time.", how)
            elif self.gpu is None and status == -signal.SIGKILL and name not in self.killed_in:
                self.killed_in.add(name)
                log.warning("%s was killed, perhaps for want of memory, and resumes once.", name)
            else:
                hint = ", perhaps for want of memory" if status == -signal.SIGKILL else ""
                failures.add(FAILED, name, f"its process died ({how}){hint}")
        return True


def workers_for(machine: Machine, gpus: list[str], cores: int) -> list[WorkerProcess]:
    """Several for each GPU, since one Python thread cannot feed eager runs; else one a core."""
    if not gpus:
        return [WorkerProcess(None) for _ in range(max(1, cores // machine.threads))]
    each = min(machine.workers_per_gpu, machine.runs_per_gpu, max(1, cores // len(gpus)))
    each = max(each, math.ceil(machine.runs_per_gpu / MOST_STREAMS))
    counts = {gpu: 1 if is_exclusive(gpu) else each for gpu in gpus}
    return [WorkerProcess(g, counts[g]) for turn in range(each) for g in gpus if turn < counts[g]]


def supervise(
    workers: list[WorkerProcess],
    folder: Path,
    job: str,
    deadline: float | None,
    stop: threading.Event,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Return once all workers have ended, by the deadline at the latest. One that has to be killed
    loses only what it did since its last checkpoint."""
    with requiring_shared_locks(Project(Path.cwd()).work / "nodes"):
        _keep_going(workers, folder, job, deadline or math.inf, stop, meanwhile)


def _keep_going(
    workers: list[WorkerProcess],
    folder: Path,
    job: str,
    deadline: float,
    stop: threading.Event,
    meanwhile: Callable[[], None],
) -> None:
    saving = min(SAVING_SECONDS, max(0, deadline - time.time()) / 10)
    running: list[WorkerProcess] = []
    try:
        for worker in workers:
            worker.start(folder, job)
            running.append(worker)
        while running and time.time() < deadline - saving and not stop.wait(0.05):
            meanwhile()
            for worker in list(running):
                if worker.process.poll() is None or stop.wait(
                    0.2 * bool(worker.process.returncode)
                ):
                    continue  # a signal that is meant for all may reach the worker first
                if worker.goes_on(FailureLog(folder)):
                    worker.start(folder, job)
                else:
                    running.remove(worker)
    finally:
        deadline = min(deadline, time.time() + SAVING_SECONDS)
        for worker in running:
            assert worker.process.stdin
            worker.process.stdin.close()
        for worker in running:
            try:
                worker.process.wait(max(0, deadline - time.time()))
            except subprocess.TimeoutExpired:
                kill_descendants(worker.process.pid)
                worker.process.kill()
                worker.process.wait()


def run_worker(in_hand: Path, job: str, workers_on_gpu: int) -> None:
    """What a worker's process runs."""
    with stop_request(when_closed=sys.stdin.fileno()) as stop:
        from replaybench.engine.peak_memory import PeakMemory
        from replaybench.runner.worker import Worker

        PeakMemory.is_training_process = True
        work = JobPlan.load(in_hand.parent, before_plugins=fork_server.start_by_forking)
        project, failures = Project(Path.cwd(), work.output_root), FailureLog(in_hand.parent)
        queue = Queue(work.records(project), work.queued(job), failures)
        watchdog = Watchdog(in_hand, failures, project.machine.hang_minutes, work.deadline)
        Worker(queue, work.deadline, workers_on_gpu, watchdog).run(stop)
    sys.stdout.flush()
    exit_now(0)
