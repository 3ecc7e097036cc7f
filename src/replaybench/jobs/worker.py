"""One process that trains what it can take from a queue."""

import math
import threading
import time

from replaybench.jobs.pack import Pack
from replaybench.jobs.queue import Queue
from replaybench.jobs.session import RunSession
from replaybench.plan.speed import Speed

RETRY_SECONDS = 0.5  # before a queue that had nothing ready is asked again


class Worker:
    def __init__(self, queue: Queue, deadline: float | None = None, workers_on_gpu: int = 1):
        self.queue, self.deadline, self.workers_on_gpu = queue, deadline, workers_on_gpu
        machine = queue.project.machine
        self.pack = Pack([], queue.project)
        if self.pack.on_gpu:
            self.pack.width = min(self.pack.width, math.ceil(machine.runs_per_gpu / workers_on_gpu))
        self.pack.on_close = self._note_speed
        self.speed = Speed(machine, "cuda" if self.pack.on_gpu else "cpu")
        self._asked_in_vain = -math.inf

    def run(self, stop: threading.Event) -> None:
        """Until nothing is left to do, or `stop` is set."""
        pack = self.pack
        with pack.running():
            while not stop.is_set():
                if not pack.waiting and len(pack.active) < pack.width:
                    self._take()
                if pack.waiting or pack.active:
                    pack.turn()
                    self._settle()
                elif self.queue.left:
                    stop.wait(RETRY_SECONDS)
                else:
                    break
        self._settle()

    def _take(self) -> None:
        if self.pack.active and time.monotonic() - self._asked_in_vain < RETRY_SECONDS:
            return
        paths = self.queue.claim_next()
        if paths and not self._has_time_for(self.speed.seconds(paths.run)):
            self.queue.release(paths.run.name)
        elif paths and self.queue.begin(paths):
            return self.pack.waiting.append(paths)
        self._asked_in_vain = time.monotonic()

    def _has_time_for(self, seconds: float) -> bool:
        """Runs on a GPU slow each other, so none is added that would leave them all unfinished."""
        if self.deadline is None or not self.pack.active:
            return True
        for session in self.pack.active.values():
            seconds += self.speed.seconds(session.paths.run) * (1 - session.share_done)
        return time.time() + seconds * self.workers_on_gpu < self.deadline

    def _settle(self) -> None:
        while self.pack.failures:
            self.queue.fail(*self.pack.failures.pop(0))
        held = {*self.pack.active, *(paths.run.name for paths in self.pack.waiting)}
        self.queue.release_all_but(held)

    def _note_speed(self, session: RunSession) -> None:
        seconds = session.busy_seconds / self.workers_on_gpu
        self.speed.add(session.paths.run, session.share_timed, seconds)
