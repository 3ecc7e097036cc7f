"""End a process together with all that it has started."""

import contextlib
import os
from typing import NoReturn

import psutil


def kill_descendants(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def end_now(status: int) -> NoReturn:
    """Whatever threads are still running."""
    kill_descendants(os.getpid())
    os._exit(status)
