"""End a process together with its children, and guard against a silent early exit."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from typing import NoReturn

import psutil

from replaybench.errors import ReplaybenchError


def kill_descendants(pid: int) -> None:
    """Kill a process's children, and theirs."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def terminate_tree(child: subprocess.Popen[bytes], seconds: float) -> None:
    """Send SIGTERM to a child and its descendants, and kill what is left after `seconds`.

    Ctrl-C ends the wait early.
    """
    tree = list[psutil.Process]()
    try:
        child.send_signal(signal.SIGSTOP)  # so that it starts no other process meanwhile
        with contextlib.suppress(psutil.NoSuchProcess):
            tree.append(psutil.Process(child.pid))
            tree += tree[0].children(recursive=True)
        for process in tree:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
                process.resume()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and any(map(_is_alive, tree)):
            time.sleep(0.05)
    finally:
        for process in filter(_is_alive, tree):
            with contextlib.suppress(psutil.NoSuchProcess):
                kill_descendants(process.pid)
                process.kill()
        child.kill()
        child.wait()


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def exit_now(status: int) -> NoReturn:
    """Kill this process's descendants and exit at once, without waiting for threads."""
    kill_descendants(os.getpid())
    os._exit(status)


@contextlib.contextmanager
def refusing_silent_exit() -> Iterator[None]:
    """Make `os._exit(0)` raise an error, so that unfinished work cannot pass for success.

    Forked children, which usually end that way, are not affected.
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
