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
from replaybench.runner.failures import FAILED
from replaybench.runner.gpu_memory import GpuMemory
from replaybench.runner.gpus import is_exclusive, is_out_of_memory
from replaybench.runner.paths import RunPaths
from replaybench.runner.queue import Queue
from replaybench.runner.run_process import ProcessDiedError, RunProcess, StoppedError
from replaybench.runner.session import RunSession
from replaybench.runner.watchdog import Watch, Watchdog
from replaybench.util.processes import refusing_silent_exit

log = logging.getLogger(__name__)
RETRY_SECONDS = 0.5  # before a queue that had nothing ready is asked again
BREAKPOINT = re.compile(rb"(?m)^[^#\n]*\b(breakpoint|set_trace)\(")
WAIT_SECONDS = 0.1  # for a run's own process, before the worker looks whether it should stop


class Worker:
    """Trains a queue's runs. One that fails does not stop the others.

    Built-in plugins are trained in this process. A run that uses a user's plugin gets a process of
    its own, and a worker has one such run at a time. With `isolate_all`, every run gets one.
    """

    def __init__(
        self,
        queue: Queue,
        deadline: float | None = None,
        workers_on_gpu: int = 1,
        watch: Watch | None = None,
        isolate_all: bool = False,
    ):
        self.queue, self.deadline, self.workers_on_gpu = queue, deadline, workers_on_gpu
        self.watch, machine = watch or Watch(), queue.project.machine
        self.on_gpu = choose_device(machine) == "cuda"
        at_once = machine.runs_per_gpu if self.on_gpu else 1
        self.width = min(math.ceil(at_once / workers_on_gpu), MOST_STREAMS)
        self.sharing = at_once > 1 and (len(queue.left) > 1 or workers_on_gpu > 1)
        self.speed = Speed(machine, "cuda" if self.on_gpu else "cpu")
        has_plugins = any(run.user_plugins for run in queue.records.plan.runs.values())
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        # A GPU in exclusive mode takes one process at a time, so then this one must not use it.
        leaves_gpu_alone = has_plugins and self.on_gpu and is_exclusive(gpu)
        has_run_user_code = isolate_all or registry.user_files().has_imported_helpers
        self._isolates_all = leaves_gpu_alone or has_run_user_code
        self.on_gpu = self.on_gpu and not leaves_gpu_alone
        self.gpu_memory = GpuMemory(queue.project, queue.failures) if self.on_gpu else None
        Images.processes = workers_on_gpu
        self.active: dict[str, RunSession | RunProcess] = {}
        self._died_once: set[str] = set()
        self._stop = threading.Event()
        self._postponed: set[str] = set()
        self._asked_in_vain, self._holds_garbage = -math.inf, False

    @refusing_silent_exit()
    def run(self, stop: threading.Event) -> None:
        """Until nothing is left to do; or until `stop` is set, and then save what is under way."""
        keep_freed_memory()
        self._stop = stop
        threads, random_state = torch.get_num_threads(), torch.get_rng_state()
        others = random.getstate(), np.random.get_state()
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
            torch.set_num_threads(threads)
            torch.set_rng_state(random_state)
            random.setstate(others[0])
            np.random.set_state(others[1])
        if isinstance(error := self.queue.error, SystemExit):
            raise ReplaybenchError(f"the run failed: {explain(error)}.")
        if error:
            raise error

    def turn(self) -> bool:
        """Start a run if there is room, and advance each one. Return whether there was any."""
        if self._holds_garbage:  # another worker may be waiting for that memory
            self._holds_garbage = False
            gc.collect()
            torch.cuda.empty_cache()
        if paths := self._take():
            with self._guarded(paths, watched=False):  # it may wait for data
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

    def _open(self, paths: RunPaths) -> RunSession | RunProcess:
        eager = bool(self.gpu_memory and self.gpu_memory.must_be_eager(paths.run))
        if not self._needs_own_process(paths.run):
            return RunSession(paths, self.sharing, eager)
        return RunProcess(
            paths,
            self.sharing,
            eager or (self.speed.device == "cuda" and paths.run.name in self._died_once),
            self.queue.failures if isinstance(self.watch, Watchdog) else None,
            self.deadline,
        )

    def _needs_own_process(self, run: Run) -> bool:
        """Not while somebody debugs it, since a new process would not stop at breakpoints."""
        if any(plugin.call_id for plugin in run.user_plugins):
            return False  # a class or module that exists only in the caller's process
        if not (self._isolates_all or run.user_plugins):
            return False
        if isinstance(self.watch, Watchdog):
            return True
        sources = map(source_of, files_used(*(part.path for part in run.user_plugins)))
        has_breakpoint = any(BREAKPOINT.search(source) for source in sources)
        pydevd = sys.modules.get("pydevd")  # every Jupyter kernel imports it, debugging or not
        is_debugged = (pydevd and pydevd.get_global_debugger()) or "Bdb." in repr(sys.gettrace())
        return not (has_breakpoint or is_debugged)

    def _take(self) -> RunPaths | None:
        asked_lately = time.monotonic() - self._asked_in_vain < RETRY_SECONDS
        if len(self.active) >= self.width or (self.active and asked_lately):
            return None
        if paths := self.queue.claim_next():
            is_busy = any(isinstance(each, RunProcess) for each in self.active.values())
            must_wait = is_busy and self._needs_own_process(paths.run)
            if not must_wait and self._has_time_for(self.speed.seconds(paths.run)):
                if not self.gpu_memory or self.gpu_memory.admits(paths.run):
                    return paths
            self.queue.release(paths.run.name)
        self._asked_in_vain = time.monotonic()
        return None

    def _has_time_for(self, seconds: float) -> bool:
        """Runs on a GPU slow each other, so none is added that would leave them all unfinished."""
        if self.deadline is None or not self.active:
            return True
        for session in self.active.values():
            seconds += self.speed.seconds(session.paths.run) * (1 - session.share_done)
        return time.time() + seconds * self.workers_on_gpu < self.deadline

    def _close(self, name: str) -> None:
        if session := self.active.pop(name, None):
            session.close()
            if session.paths.run.user_plugins:  # it may have made or changed a file that it reads
                registry.user_files().cached_hash.cache_clear()
            seconds = session.busy_seconds / self.workers_on_gpu
            self.speed.add(session.paths.run, session.share_timed, seconds)
        if self.gpu_memory:
            self.gpu_memory.leave(name)
            self._holds_garbage = True

    def _make_room(self, run: Run, error: BaseException) -> BaseException | None:
        """Arrange another try for a run that was out of memory, or return why it has failed."""
        if self.gpu_memory:
            return self.gpu_memory.give_more(run, error)
        if run.name in self._postponed:
            return error
        self._postponed.add(run.name)
        self.queue.left.sort(key=lambda queued: run.name in queued.options)
        return None

    def _gets_another_try(self, name: str, error: BaseException) -> bool:
        """Whether a run that ended early goes back to the queue, which drops one that has hung."""
        if isinstance(error, StoppedError) and not self._stop.wait(0.2):
            signal.raise_signal(error.signal)  # it was meant for the whole command
            self._stop.wait(1)
        if isinstance(error, ProcessDiedError):
            may_recur = error.status != -signal.SIGKILL and self.speed.device != "cuda"
            if name in self.queue.failures.read(FAILED):
                return True
            if may_recur or name in self._died_once:
                return False
            self._died_once.add(name)
            log.warning("%s: %s. It resumes once.", name, error)
        return isinstance(error, ProcessDiedError | RestartError | StoppedError)

    @contextlib.contextmanager
    def _guarded(self, paths: RunPaths, watched: bool = True) -> Iterator[None]:
        """Keep a run's failure from the others."""
        name = paths.run.name
        with self.watch.on(paths, watched):
            try:
                yield
            except BaseException as error:  # such as a method's `sys.exit`
                if isinstance(error, KeyboardInterrupt) and not isinstance(self.watch, Watchdog):
                    if name not in self.active:
                        self.queue.release(name)
                    raise
                if self.on_gpu:
                    torch.cuda.synchronize()  # raises if the fault has ruined the whole process
                self._close(name)
                if self._gets_another_try(name, error):
                    return self.queue.release(name)
                if is_out_of_memory(error):
                    if not (hopeless := self._make_room(paths.run, error)):
                        log.warning("%s: out of memory; it waits for more room", name)
                        return self.queue.release(name)  # and resumes from its last checkpoint
                    error = hopeless
                expected = isinstance(error, ReplaybenchError)
                log.debug("%s failed: %s", name, error, exc_info=not expected)
                self.queue.fail(paths, error)
