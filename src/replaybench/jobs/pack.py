"""Train several runs in one process: in turn on a CPU, interleaved on a GPU."""

import contextlib
import gc
import logging
import threading
from collections import deque
from collections.abc import Iterator, Sequence

import torch
from filelock import FileLock, Timeout

from replaybench.errors import ReplaybenchError
from replaybench.jobs.attempt import Attempt
from replaybench.jobs.devices import choose_device, keep_freed_memory
from replaybench.jobs.order import Order
from replaybench.plan.project import Project

log = logging.getLogger(__name__)


class Pack:
    """Runs share the data and nothing else. One that fails does not stop the others."""

    def __init__(self, orders: Sequence[Order], project: Project, width: int | None = None):
        self.project = project
        on_gpu = choose_device(project.machine) == "cuda"
        self.width = width or (project.machine.runs_per_gpu if on_gpu else 1)
        self.waiting = deque(orders)
        self.active: dict[str, Attempt] = {}
        self.failures: list[tuple[Order, Exception]] = []
        self._locks: dict[str, FileLock] = {}

    def run(self, stop: threading.Event | None = None) -> None:
        """Train until all have ended, or save them all once `stop` is set."""
        keep_freed_memory()
        threads, random_state = torch.get_num_threads(), torch.get_rng_state()
        try:
            while (self.waiting or self.active) and not (stop and stop.is_set()):
                if self.waiting and len(self.active) < self.width:
                    self._start(self.waiting.popleft())
                for name in list(self.active):
                    with self._guarded(self.active[name].order):
                        if self.active[name].advance():
                            self._drop(name)
            for attempt in list(self.active.values()):
                with self._guarded(attempt.order):
                    attempt.save()
                    steps = attempt.training.progress.steps
                    log.info(
                        "%s: saved at step %d; run again to resume", attempt.order.run.name, steps
                    )
        finally:
            for name in list(self._locks):
                self._drop(name)
            torch.set_num_threads(threads)
            torch.set_rng_state(random_state)

    def finish(self, stop: threading.Event | None = None) -> None:
        """`run`, raising the first failure."""
        self.run(stop)
        for _, error in self.failures:
            raise error

    def _start(self, order: Order) -> None:
        name = order.run.name
        if not order.finished and not self._parent_is_ready(order):
            return
        lock = self.project.lock(name)
        try:
            lock.acquire(timeout=0 if self.active else 1)
        except Timeout:  # another process is training it
            self.waiting.append(order)
            return
        self._locks[name] = lock
        with self._guarded(order):
            if order.deliver():
                self._drop(name)
            else:
                self.active[name] = Attempt(order, self.project)

    def _parent_is_ready(self, order: Order) -> bool:
        """If it is not, the parent goes to the front of the queue and the order to the back."""
        if order.run.parent is None:
            return True
        parent = Order.in_project(self.project, order.run.parent, for_weights=True)
        if parent.finished:
            return True
        name = parent.run.name
        for failed, error in self.failures:
            if failed.run.name == name:
                self.failures.append(
                    (order, ReplaybenchError(f"its parent {name} failed: {error}"))
                )
                return False
        if name not in self.active and parent not in self.waiting:
            self.waiting.appendleft(parent)
        self.waiting.append(order)
        return False

    def _drop(self, name: str) -> None:
        self.active.pop(name, None)
        self._locks.pop(name).release()

    @contextlib.contextmanager
    def _guarded(self, order: Order) -> Iterator[None]:
        """Send messages to the run's log, and keep its failure from the others."""
        name = order.run.name
        out_of_memory = False
        with _logging_to(order):
            try:
                yield
            except Exception as error:
                self._drop(name)
                out_of_memory = isinstance(error, torch.OutOfMemoryError) and bool(self.active)
                if out_of_memory:
                    self.width = len(self.active)
                    self.waiting.appendleft(order)  # it resumes from its last checkpoint
                    log.warning("Out of memory; going on with %d runs at a time", self.width)
                else:
                    expected = isinstance(error, ReplaybenchError)
                    log.debug("%s failed: %s", name, error, exc_info=not expected)
                    self.failures.append((order, error))
        if out_of_memory:
            gc.collect()
            torch.cuda.empty_cache()


class _RunLog(logging.Handler):
    """Appends to one run's log. It opens no file until there is something to say."""

    order: Order | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if self.order:
            with contextlib.suppress(OSError):  # a full disk must not hide the error itself
                self.order.log.parent.mkdir(parents=True, exist_ok=True)
                with self.order.log.open("a", encoding="utf-8") as file:
                    file.write(self.format(record) + "\n")


_run_log = _RunLog()
_run_log.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
logging.getLogger("replaybench").addHandler(_run_log)


@contextlib.contextmanager
def _logging_to(order: Order) -> Iterator[None]:
    _run_log.order = order
    try:
        yield
    finally:
        _run_log.order = None
