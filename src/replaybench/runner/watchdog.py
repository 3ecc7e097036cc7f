"""Which run a process has in hand: its words go to that run's log, and its faults to its name."""

import contextlib
import faulthandler
import logging
import math
import mmap
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import psutil

from replaybench.runner.failures import FAILED, FailureLog
from replaybench.runner.paths import RunPaths
from replaybench.util.console import duration, show_messages
from replaybench.util.files import write_bytes
from replaybench.util.processes import exit_now

NAME_BYTES = 256
LEAST_SECONDS = 10
ASLEEP_SHARE = 1 / 60  # of `hang_minutes`, after which a run that uses no processor has hung


class Watch(logging.Handler):
    """It copies our messages to the run's log."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self._log: TextIO | None = None

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # a full disk must not hide the error itself
            print(self.format(record), file=self._log)

    @contextlib.contextmanager
    def on(self, paths: RunPaths, watched: bool) -> Iterator[None]:
        paths.log.parent.mkdir(parents=True, exist_ok=True)
        self._log = paths.log.open("a", 1, "utf-8", "backslashreplace")
        logging.getLogger("replaybench").addHandler(self)
        try:
            yield
        finally:
            logging.getLogger("replaybench").removeHandler(self)
            with contextlib.suppress(OSError):
                self._log.close()


class Watchdog(Watch):
    """For a worker that nobody sits at. The log takes a method's prints and the place of a crash,
    the file `in_hand` tells the supervisor whose crash it was, and a hang ends the process."""

    def __init__(
        self, in_hand: Path | None, failures: FailureLog, minutes: float, deadline: float | None
    ):
        """One step may take `minutes`, and half of a time box."""
        super().__init__()
        show_messages(sys.stderr)
        self._in_hand = mmap.mmap(-1, NAME_BYTES)
        if in_hand:
            with in_hand.open("r+b") as file:
                self._in_hand = mmap.mmap(file.fileno(), NAME_BYTES)
        self._turn: tuple[RunPaths, float] | None = None
        share = max(LEAST_SECONDS, (deadline - time.time()) / 2) if deadline else math.inf
        limits = failures, min(60 * minutes, share), max(2, 60 * minutes * ASLEEP_SHARE)
        threading.Thread(target=self._patrol, args=limits, daemon=True).start()

    @contextlib.contextmanager
    def on(self, paths: RunPaths, watched: bool) -> Iterator[None]:
        with super().on(paths, watched):
            assert self._log
            self._in_hand[:] = paths.run.name.encode().ljust(NAME_BYTES)
            self._turn = (paths, time.monotonic()) if watched else None
            faulthandler.enable(self._log, all_threads=False)
            with contextlib.redirect_stdout(self._log), contextlib.redirect_stderr(self._log):
                yield
            faulthandler.disable()
            self._in_hand[:], self._turn = b" " * NAME_BYTES, None

    def begin_step(self, paths: RunPaths) -> None:
        """Within `on`: time a new step of the run from now."""
        self._turn = paths, time.monotonic()

    def _patrol(self, failures: FailureLog, most_stuck: float, most_asleep: float) -> None:
        """It counts its own rounds, and not the clock, which goes on while a laptop sleeps."""
        turn, stuck, asleep = None, 0, 0
        while stuck <= most_stuck and asleep <= most_asleep:
            turn, used = self._turn, time.process_time()
            time.sleep(1)
            stuck = stuck + 1 if turn and turn is self._turn else 0
            idle = stuck and time.process_time() - used < 0.002 and not psutil.Process().children()
            asleep = asleep + 1 if idle else 0
        assert turn and self._log
        cause = f"it hung: a step did not end in {duration(stuck)}. If it is only slow, raise "
        failures.add(FAILED, turn[0].run.name, cause + "'hang_minutes', and any time limit")
        write_bytes(turn[0].hung, b"")
        faulthandler.dump_traceback(self._log)
        exit_now(1)
