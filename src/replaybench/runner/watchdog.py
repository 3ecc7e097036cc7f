"""Look after an unattended process: log what its runs print, and end it if a step hangs."""

import contextlib
import faulthandler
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

NAME_BYTES = 256  # the size of a status file
LEAST_SECONDS = 10  # that a step gets, however short the time limit
IDLE_SHARE = 1 / 60  # of `hang_minutes`, after which a step that uses no processor has hung


class Watchdog:
    """Ends this process if a step takes over `minutes`, or half of the time until `deadline`.

    The hang is added to `failures`. A `status_file` always holds the name of the current run, so
    that the supervisor can tell which run has crashed the process.
    """

    def __init__(
        self,
        failures: FailureLog,
        minutes: float,
        deadline: float | None,
        status_file: Path | None = None,
    ):
        show_messages(sys.stderr)
        self._failures = failures
        self._status = mmap.mmap(-1, NAME_BYTES)  # mapped, since it is written twice in each step
        if status_file:
            with status_file.open("r+b") as file:
                self._status = mmap.mmap(file.fileno(), NAME_BYTES)
        self._step_began: float | None = None
        share = max(LEAST_SECONDS, (deadline - time.time()) / 2) if deadline else math.inf
        self._most_seconds = min(60 * minutes, share)
        self._most_idle_seconds = max(2, 60 * minutes * IDLE_SHARE)
        threading.Thread(target=self._wait_for_hang, daemon=True).start()

    @contextlib.contextmanager
    def watching(self, paths: RunPaths, log: TextIO) -> Iterator[None]:
        """Make this run the current one, with `log` for its prints and the place of any crash."""
        self._paths, self._log = paths, log
        self._status[:] = paths.run.name.encode().ljust(NAME_BYTES)
        faulthandler.enable(log, all_threads=False)
        with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
            yield
        faulthandler.disable()
        self._status[:] = b" " * NAME_BYTES
        self._step_began = None

    def begin_step(self) -> None:
        """Time a step of the current run, until the next one or the end of `watching`."""
        self._step_began = time.monotonic()

    def _wait_for_hang(self) -> None:
        """Count one-second sleeps, and not the clock, which goes on while a laptop is suspended."""
        seconds = idle_seconds = 0
        while seconds <= self._most_seconds and idle_seconds <= self._most_idle_seconds:
            step, cpu_time = self._step_began, time.process_time()
            time.sleep(1)
            if step is None or step != self._step_began:
                seconds = idle_seconds = 0
                continue
            seconds += 1
            is_idle = time.process_time() - cpu_time < 0.002 and not psutil.Process().children()
            idle_seconds = idle_seconds + 1 if is_idle else 0
        cause = (
            f"it hung: a step did not end in {duration(seconds)}. If it is only slow, raise "
            "'hang_minutes', and any time limit"
        )
        self._failures.add(FAILED, self._paths.run.name, cause)
        write_bytes(self._paths.hang_marker, b"")
        faulthandler.dump_traceback(self._log)
        exit_now(1)
