"""Train what a queue hands out: one run at a time on a CPU, several interleaved on a GPU."""

import contextlib
import gc
import logging
import math
import os
import random
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator

import numpy as np
import torch

from replaybench.config.machine import MOST_STREAMS
from replaybench.core.inputs import Images
from replaybench.errors import ReplaybenchError, RestartError, explain
from replaybench.plan.runs import Run
from replaybench.plan.speed import Speed
from replaybench.plugins import registry
from replaybench.provenance.codehash import files_used
from replaybench.provenance.imports import source_of
from replaybench.runner.devices import choose_device, keep_freed_memory
from replaybench.runner.failures import FAILED, ProcessDiedError
from replaybench.runner.gpu_memory import GpuMemory
from replaybench.runner.gpus import is_exclusive, is_out_of_memory
from replaybench.runner.paths import RunPaths
from replaybench.runner.queue import Queue
from replaybench.runner.run_log import logging_to
from replaybench.runner.run_process import RunProcess, RunRequest, StoppedError
from replaybench.runner.session import RunSession
from replaybench.runner.watchdog import Watchdog
from replaybench.util.processes import refusing_silent_exit

log = logging.getLogger(__name__)
RETRY_SECONDS = 0.5  # before a queue that had nothing ready is asked again
WAIT_SECONDS = 0.1  # for a run's own process, before the worker looks whether it should stop
BREAKPOINT = re.compile(rb"(?m)^[^#\n]*\b(breakpoint|set_trace)\(")


class Worker:
    """Trains a queue's runs. One that fails does not stop the others.

    Built-in plugins are trained in this process. A run that uses a user's plugin gets a process of
    its own, and a worker has one such run at a time.

    Args:
        queue: The runs, which other workers may take too.
        deadline: When training must have stopped, in seconds since 1970.
        workers_on_gpu: How many workers share this one's GPU, including itself.
        watchdog: Given if nobody attends the process, as in a build.
        isolate_all: Whether runs of built-in plugins get a process of their own too.
    """

    def __init__(
        self,
        queue: Queue,
        deadline: float | None = None,
        workers_on_gpu: int = 1,
        watchdog: Watchdog | None = None,
        isolate_all: bool = False,
    ):
        self.queue, self.deadline, self.watchdog = queue, deadline, watchdog
        self.workers_on_gpu = Images.processes = workers_on_gpu
        machine = queue.project.machine
        self.speed = Speed(machine, choose_device(machine))
        self._has_gpu = self.speed.device == "cuda"
        runs_on_device = machine.runs_per_gpu if self._has_gpu else 1
        self.width = min(math.ceil(runs_on_device / workers_on_gpu), MOST_STREAMS)
        """The most runs that it trains at once."""
        self._shares_gpu = runs_on_device > 1 and (len(queue.left) > 1 or workers_on_gpu > 1)

        # A GPU in exclusive mode takes one process at a time. If runs need their own processes,
        # this one must therefore not use it.
        has_user_plugins = any(run.user_plugins for run in queue.records.plan.runs.values())
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        avoids_gpu = has_user_plugins and self._has_gpu and is_exclusive(gpu)
        self._uses_cuda = self._has_gpu and not avoids_gpu
        self._isolates_all = isolate_all or avoids_gpu or registry.user_files().has_imported_helpers
        self.gpu_memory = GpuMemory(queue.project, queue.failures) if self._uses_cuda else None

        self.active: dict[str, RunSession | RunProcess] = {}
        self._died_once: set[str] = set()
        self._postponed: set[str] = set()
        self._stop = threading.Event()
        self._last_empty_poll = -math.inf
        self._holds_garbage = False

    @refusing_silent_exit()
    def run(self, stop: threading.Event) -> None:
        """Train until the queue is empty, or until `stop` is set and the active runs are saved."""
        keep_freed_memory()
        self._stop = stop
        with _restoring_global_state():
            try:
                while (self.active or self.queue.left) and not stop.is_set():
                    if not self.turn() and self.queue.left:
                        stop.wait(RETRY_SECONDS)
                for session in list(self.active.values()):
                    with self._guarded(session.paths):
                        session.stop()
            finally:
                for name in list(self.active):
                    self._close(name)
                    self.queue.release(name)
        if isinstance(self.queue.error, SystemExit):
            raise ReplaybenchError(f"the run failed: {explain(self.queue.error)}.")
        if self.queue.error:
            raise self.queue.error

    def turn(self) -> bool:
        """Start a run if there is room, and advance each one. Return whether there was any."""
        if self._holds_garbage:  # another worker may be waiting for that memory
            self._holds_garbage = False
            gc.collect()
            torch.cuda.empty_cache()
        if paths := self._claim():
            with self._guarded(paths, timed=False):  # it may wait for data
                self.active[paths.run.name] = self._open(paths)
        sessions = list(self.active.items())
        for name, session in sessions:
            with self._guarded(session.paths):
                if isinstance(session, RunProcess) and len(sessions) == 1:
                    session.wait(WAIT_SECONDS)
                if session.advance():  # longer turns would fill the GPU's queue with one run
                    self._close(name)
                    self.queue.finish(name)
        return bool(paths or sessions)

    def _claim(self) -> RunPaths | None:
        polled_lately = time.monotonic() - self._last_empty_poll < RETRY_SECONDS
        if len(self.active) >= self.width or (self.active and polled_lately):
            return None
        if paths := self.queue.claim_next():
            if self._admits(paths.run):
                return paths
            self.queue.release(paths.run.name)
        self._last_empty_poll = time.monotonic()
        return None

    def _admits(self, run: Run) -> bool:
        """Return whether the run can start beside the active ones, and reserve its GPU memory."""
        has_process = any(isinstance(each, RunProcess) for each in self.active.values())
        if has_process and self._needs_own_process(run):
            return False
        if self.deadline is not None and self.active:
            # Runs on a GPU slow each other, so add none that would leave them all unfinished.
            seconds = self.speed.seconds(run)
            for session in self.active.values():
                seconds += self.speed.seconds(session.paths.run) * (1 - session.timing.share_done)
            if time.time() + seconds * self.workers_on_gpu >= self.deadline:
                return False
        return not self.gpu_memory or self.gpu_memory.reserve(run)

    def _needs_own_process(self, run: Run) -> bool:
        if not (self._isolates_all or run.user_plugins):
            return False
        if any(plugin.call_id for plugin in run.user_plugins):
            return False  # a class or module that exists only in the caller's process
        return bool(self.watchdog) or not _is_being_debugged(run)

    def _open(self, paths: RunPaths) -> RunSession | RunProcess:
        eager = bool(self.gpu_memory and self.gpu_memory.must_be_eager(paths.run))
        if not self._needs_own_process(paths.run):
            return RunSession(paths, self._shares_gpu, eager)
        if self._has_gpu and paths.run.name in self._died_once:
            eager = True
        failures = self.queue.failures if self.watchdog else None
        return RunProcess(RunRequest(paths, self._shares_gpu, eager, failures, self.deadline))

    def _close(self, name: str) -> None:
        if session := self.active.pop(name, None):
            session.close()
            run, timing = session.paths.run, session.timing
            if run.user_plugins:  # it may have made or changed a file that it reads
                registry.user_files().cached_hash.cache_clear()
            self.speed.add(run, timing.share_timed, timing.seconds / self.workers_on_gpu)
        if self.gpu_memory:
            self.gpu_memory.release(name)
            self._holds_garbage = True

    @contextlib.contextmanager
    def _guarded(self, paths: RunPaths, timed: bool = True) -> Iterator[None]:
        """Log the block to the run's file, and keep any error in it from the other runs."""
        name = paths.run.name
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(logging_to(paths.log))
            if self.watchdog:
                stack.enter_context(self.watchdog.watching(paths, file))
                if timed:
                    self.watchdog.begin_step()
            try:
                yield
            except BaseException as error:  # such as a method's `sys.exit`
                if isinstance(error, KeyboardInterrupt) and not self.watchdog:
                    if name not in self.active:
                        self.queue.release(name)
                    raise
                if self._uses_cuda:
                    torch.cuda.synchronize()  # raises if the error has ruined the whole process
                self._close(name)
                if failure := self._failure_after(paths.run, error):
                    is_expected = isinstance(failure, ReplaybenchError)
                    log.debug("%s failed: %s", name, failure, exc_info=not is_expected)
                    self.queue.fail(paths, failure)
                else:
                    self.queue.release(name)  # so that it resumes from its last checkpoint

    def _failure_after(self, run: Run, error: BaseException) -> BaseException | None:
        """Return the error with which the run fails, or None if it goes back to the queue."""
        if isinstance(error, StoppedError) and not self._stop.wait(0.2):
            signal.raise_signal(error.signal)  # it was meant for the whole command
            self._stop.wait(1)
        if isinstance(error, RestartError | StoppedError):
            return None
        if isinstance(error, ProcessDiedError):
            return self._failure_after_death(run, error)
        if not is_out_of_memory(error):
            return error
        if self.gpu_memory:
            if failure := self.gpu_memory.raise_share(run, error):
                return failure
        elif run.name in self._postponed:
            return error
        else:
            self._postponed.add(run.name)
            self.queue.left.sort(key=lambda queued: run.name in queued.options)
        log.warning("%s: out of memory; it waits for more room", run.name)
        return None

    def _failure_after_death(self, run: Run, error: ProcessDiedError) -> BaseException | None:
        if run.name in self.queue.failures.read(FAILED):
            return None  # its watchdog has given the cause, and the queue will drop it
        may_be_transient = self._has_gpu or error.status == -signal.SIGKILL
        if not may_be_transient or run.name in self._died_once:
            return error
        self._died_once.add(run.name)
        log.warning("%s: %s. It resumes once.", run.name, error)
        return None


def _is_being_debugged(run: Run) -> bool:
    """Return whether the run may meet a breakpoint, at which another process would not stop."""
    pydevd = sys.modules.get("pydevd")  # which a Jupyter kernel imports even without a debugger
    if (pydevd and pydevd.get_global_debugger()) or "Bdb." in repr(sys.gettrace()):
        return True
    files = files_used(*(plugin.path for plugin in run.user_plugins))
    return any(BREAKPOINT.search(source_of(file)) for file in files)


@contextlib.contextmanager
def _restoring_global_state() -> Iterator[None]:
    """Give the caller back its random generators and torch's number of threads."""
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        yield
