"""Start worker processes on a machine's GPUs or cores, restart any that die, and stop them."""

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
from replaybench.runner.failures import FAILED, FailureLog, ProcessDiedError
from replaybench.runner.gpus import is_exclusive
from replaybench.runner.job_plan import JobPlan
from replaybench.runner.queue import Queue
from replaybench.runner.watchdog import NAME_BYTES, Watchdog
from replaybench.util.console import SAVING_SECONDS, stop_request
from replaybench.util.locks import requiring_shared_locks
from replaybench.util.processes import exit_now, kill_descendants

log = logging.getLogger(__name__)
MOST_DEATHS = 3  # of one worker's processes, outside any run
SAFE_MODE = {"REPLAYBENCH_EXECUTION": "eager", "REPLAYBENCH_RUNS_PER_GPU": "1"}


@dataclass(eq=False)
class WorkerProcess:
    """The supervisor's handle on one worker, which has a `gpu` or else runs on the CPU.

    The process works for as long as its standard input is open, so it ends if the supervisor does.
    """

    gpu: str | None
    workers_on_gpu: int = 1
    safe_mode: bool = False
    """Whether it trains one run at a time, without CUDA graphs."""
    deaths: int = 0
    killed_in: set[str] = field(default_factory=set)
    """The runs during which it got SIGKILL, as it does when memory runs out."""

    def start(self, folder: Path, job: str) -> None:
        """Start a process that trains the runs of `job`, from the plan in `folder`."""
        variables = {"REPLAYBENCH_DEVICE": "cpu"}
        if self.gpu is not None:
            variables = {"CUDA_VISIBLE_DEVICES": self.gpu, "OMP_NUM_THREADS": "1"}
        if self.safe_mode:
            variables |= SAFE_MODE
        self.status_file = folder / f"worker-{uuid.uuid4().hex[:8]}"
        self.status_file.write_bytes(b" " * NAME_BYTES)
        command = [sys.executable, "-P", "-m", "replaybench.workflow", "worker"]
        command += [str(self.status_file), job, str(self.workers_on_gpu)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | variables)

    def needs_restart(self, failures: FailureLog) -> bool:
        """Deal with the end of the process, and return whether to start another.

        If it died in a run, that run has failed; but on a GPU only once it has also died in safe
        mode, and on a CPU only the second time that it may have lacked memory.
        """
        name, status = self.status_file.read_text().strip(), self.process.returncode
        death = ProcessDiedError(status)
        if not name:
            if status == 0:
                return False
            self.deaths += 1
            if self.deaths == MOST_DEATHS:
                raise ReplaybenchError(f"a worker keeps dying: {death}. Run 'replaybench doctor'.")
        elif name in failures.read(FAILED):
            pass  # the watchdog has ended it
        elif self.gpu is not None and not self.safe_mode:
            self.safe_mode = True
            log.warning("%s: %s. The worker goes on eagerly, a run at a time.", name, death)
        elif self.gpu is None and status == -signal.SIGKILL and name not in self.killed_in:
            self.killed_in.add(name)
            log.warning("%s: %s. It resumes once.", name, death)
        else:
            self.safe_mode = False
            failures.add(FAILED, name, str(death))
        return True


def workers_for(machine: Machine, gpus: list[str], cores: int) -> list[WorkerProcess]:
    """Return workers that are yet to be started: one for each core, or several for each GPU.

    One Python thread cannot keep a GPU busy with eager steps. The list takes the GPUs in turn.
    """
    if not gpus:
        return [WorkerProcess(None) for _ in range(max(1, cores // machine.threads))]
    most = min(machine.workers_per_gpu, machine.runs_per_gpu, max(1, cores // len(gpus)))
    most = max(most, math.ceil(machine.runs_per_gpu / MOST_STREAMS))
    counts = {gpu: 1 if is_exclusive(gpu) else most for gpu in gpus}
    workers = []
    for index in range(most):
        workers += [WorkerProcess(gpu, count) for gpu, count in counts.items() if index < count]
    return workers


def supervise(
    workers: list[WorkerProcess],
    folder: Path,
    job: str,
    deadline: float | None,
    stop: threading.Event,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Have the workers train a job of the plan in `folder`, and return once they have ended.

    They are told to save their runs and end when `stop` is set, or shortly before `deadline`.
    `meanwhile` is called many times a second.
    """
    deadline = deadline or math.inf
    saving_seconds = min(SAVING_SECONDS, max(0, deadline - time.time()) / 10)
    running: list[WorkerProcess] = []
    with requiring_shared_locks(Project(Path.cwd()).work / "nodes"):
        try:
            for worker in workers:
                worker.start(folder, job)
                running.append(worker)
            while running and time.time() < deadline - saving_seconds and not stop.wait(0.05):
                meanwhile()
                for worker in [each for each in running if each.process.poll() is not None]:
                    if stop.wait(0.2 if worker.process.returncode else 0):
                        break  # a signal that was meant for all has reached the worker first
                    if worker.needs_restart(FailureLog(folder)):
                        worker.start(folder, job)
                    else:
                        running.remove(worker)
        finally:
            processes = [worker.process for worker in running]
            _stop_all(processes, min(deadline, time.time() + SAVING_SECONDS))


def _stop_all(processes: list[subprocess.Popen[bytes]], deadline: float) -> None:
    """Ask the processes to end. One that is killed at `deadline` resumes from its checkpoints."""
    for process in processes:
        assert process.stdin
        process.stdin.close()
    for process in processes:
        try:
            process.wait(max(0, deadline - time.time()))
        except subprocess.TimeoutExpired:
            kill_descendants(process.pid)
            process.kill()
            process.wait()


def run_worker(status_file: Path, job: str, workers_on_gpu: int) -> None:
    """Be the process of a `WorkerProcess`: train the job's runs, and exit."""
    folder = status_file.parent
    with stop_request(when_closed=sys.stdin.fileno()) as stop:
        from replaybench.engine.peak_memory import PeakMemory
        from replaybench.runner.worker import Worker

        PeakMemory.is_training_process = True
        job_plan = JobPlan.load(folder, before_plugins=fork_server.start_by_forking)
        project, failures = Project(Path.cwd(), job_plan.output_root), FailureLog(folder)
        queue = Queue(job_plan.records(project), job_plan.queued(job), failures)
        watchdog = Watchdog(failures, project.machine.hang_minutes, job_plan.deadline, status_file)
        Worker(queue, job_plan.deadline, workers_on_gpu, watchdog).run(stop)
    sys.stdout.flush()
    exit_now(0)
