"""End a process together with all that it has started, and not before its time."""

import contextlib
import os
from collections.abc import Iterator
from typing import NoReturn

import psutil

from replaybench.errors import ReplaybenchError


def kill_descendants(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def exit_now(status: int) -> NoReturn:
    """Whatever threads are still running."""
    kill_descendants(os.getpid())
    os._exit(status)


@contextlib.contextmanager
def refusing_silent_exit() -> Iterator[None]:
    """Within this, `os._exit(0)` raises an error, since unfinished work must not pass for success.

    Forked children, which end that way as a rule, are not affected.
    """
    real_exit, guarded = os._exit, {os.getpid()}

    def checked_exit(status: int) -> NoReturn:
        if status == 0 and os.getpid() in guarded:
            raise ReplaybenchError("a plugin called os._exit(0) before its run had ended.")
        real_exit(status)

    os._exit = checked_exit
    try:
        yield
    finally:
        os._exit = real_exit
        guarded.clear()  # a module may have imported the function by name
