"""Train several runs in one process: in turn on a CPU, interleaved on a GPU."""

import contextlib
import gc
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import torch
from filelock import FileLock, Timeout

from replaybench.errors import ReplaybenchError
from replaybench.jobs.devices import choose_device, keep_freed_memory
from replaybench.jobs.paths import RunPaths
from replaybench.jobs.session import RunSession
from replaybench.spec.machine import MOST_STREAMS
from replaybench.spec.project import Project

log = logging.getLogger(__name__)
GPU_STEPS_PER_TURN = 10  # switching runs costs the host more than replaying a step does


class Pack:
    """Runs share the data and nothing else. One that fails does not stop the others."""

    def __init__(self, runs: Sequence[RunPaths], project: Project, width: int | None = None):
        """`width` runs train at once. With no `runs`, the caller adds to `waiting`."""
        self.project = project
        self.on_gpu = choose_device(project.machine) == "cuda"
        at_once = project.machine.runs_per_gpu if self.on_gpu else 1
        self.width = min(width or at_once, MOST_STREAMS)
        self.sharing = at_once > 1 and len(runs) != 1
        self.waiting = deque(runs)
        self.active: dict[str, RunSession] = {}
        self.failures: list[tuple[RunPaths, Exception]] = []
        self.on_close: Callable[[RunSession], None] | None = None
        self._locks: dict[str, FileLock] = {}

    def run(self, stop: threading.Event | None = None) -> None:
        """Train until all have ended, or save them all once `stop` is set."""
        with self.running():
            while (self.waiting or self.active) and not (stop and stop.is_set()):
                self.turn()

    def finish(self, stop: threading.Event | None = None) -> None:
        """`run`, raising the first failure."""
        self.run(stop)
        if self.failures:
            raise self.failures[0][1]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Within this, call `turn`. Runs that are unfinished at its end are saved."""
        keep_freed_memory()
        threads, random_state = torch.get_num_threads(), torch.get_rng_state()
        try:
            yield
            for name, session in list(self.active.items()):
                with self._guarded(session.paths):
                    session.save()
                    log.info("%s: saved at %s %d; run again to resume", name, *session.place[:2])
        finally:
            for name in list(self._locks):
                self._drop(name)
            torch.set_num_threads(threads)
            torch.set_rng_state(random_state)

    def turn(self) -> None:
        """Start a run if there is room, and advance each one."""
        if self.waiting and len(self.active) < self.width:
            self._start(self.waiting.popleft())
        for name, session in list(self.active.items()):
            with self._guarded(session.paths):
                if session.advance(GPU_STEPS_PER_TURN if self.on_gpu else 1):
                    self._drop(name)

    def _start(self, paths: RunPaths) -> None:
        name = paths.run.name
        if not paths.finished and not self._parent_is_ready(paths):
            return
        lock = self.project.lock(name)
        try:
            lock.acquire(timeout=0 if self.active else 1)
        except Timeout:  # another process is training it
            self.waiting.append(paths)
            return
        self._locks[name] = lock
        with self._guarded(paths):
            if paths.deliver():
                self._drop(name)
            else:
                self.active[name] = RunSession(paths, self.project, self.sharing)

    def _parent_is_ready(self, paths: RunPaths) -> bool:
        """If it is not, the parent goes to the front of the queue and its child to the back."""
        if paths.run.parent is None:
            return True
        parent = RunPaths.in_project(self.project, paths.run.parent, for_weights=True)
        if parent.finished:
            return True
        name = parent.run.name
        for failed, error in self.failures:
            if failed.run.name == name:
                self.failures.append(
                    (paths, ReplaybenchError(f"its parent {name} failed: {error}"))
                )
                return False
        if name not in self.active and parent not in self.waiting:
            self.waiting.appendleft(parent)
        self.waiting.append(paths)
        return False

    def _drop(self, name: str) -> None:
        self._locks.pop(name).release()
        if session := self.active.pop(name, None):
            session.close()
            if self.on_close:
                self.on_close(session)

    @contextlib.contextmanager
    def _guarded(self, paths: RunPaths) -> Iterator[None]:
        """Send messages to the run's log, and keep its failure from the others."""
        name = paths.run.name
        out_of_memory = False
        with _logging_to(paths):
            try:
                yield
            except Exception as error:
                if self.on_gpu:
                    torch.cuda.synchronize()  # raises if the fault has ruined the whole process
                if name in self._locks:
                    self._drop(name)
                out_of_memory = isinstance(error, torch.OutOfMemoryError) and bool(self.active)
                if out_of_memory:
                    self.width = len(self.active)
                    self.waiting.appendleft(paths)  # it resumes from its last checkpoint
                    log.warning("Out of memory; going on with %d runs at a time", self.width)
                else:
                    expected = isinstance(error, ReplaybenchError)
                    log.debug("%s failed: %s", name, error, exc_info=not expected)
                    self.failures.append((paths, error))
        if out_of_memory:
            gc.collect()
            torch.cuda.empty_cache()


class _RunLog(logging.Handler):
    """Appends to one run's log. It opens no file until there is something to say."""

    paths: RunPaths | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if self.paths:
            with contextlib.suppress(OSError):  # a full disk must not hide the error itself
                self.paths.log.parent.mkdir(parents=True, exist_ok=True)
                with self.paths.log.open("a", encoding="utf-8") as file:
                    file.write(self.format(record) + "\n")


_run_log = _RunLog()
_run_log.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
logging.getLogger("replaybench").addHandler(_run_log)


@contextlib.contextmanager
def _logging_to(paths: RunPaths) -> Iterator[None]:
    _run_log.paths = paths
    try:
        yield
    finally:
        _run_log.paths = None
