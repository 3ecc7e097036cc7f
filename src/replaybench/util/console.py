"""Print a command's messages and errors, and stop it cleanly on a signal."""

import contextlib
import logging
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, TextIO

from replaybench.errors import ReplaybenchError, explain

STOP_SIGNALS = signal.SIGTERM, signal.SIGINT
SAVING_SECONDS = 15  # for a process to save checkpoints, once it is asked to stop


def _write_line(line: str, stream: TextIO | None = None) -> None:
    """Write a line in one call, so that the lines of jobs that share a terminal cannot join."""
    (stream or sys.stderr).write(f"{line}\n")
    (stream or sys.stderr).flush()


class _ConsoleHandler(logging.Handler):
    stream: TextIO | None = None

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            _write_line(self.format(record), self.stream)


_console = _ConsoleHandler(logging.INFO)


def show_messages(stream: TextIO | None = None) -> None:
    """Print the package's log messages to `stream`, or else to the current `sys.stderr`."""
    logger = logging.getLogger("replaybench")
    _console.stream = stream or _console.stream
    if _console not in logger.handlers:
        logger.addHandler(_console)
        logger.setLevel(logging.DEBUG)  # run logs take the details
        logger.propagate = False


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """Turn an error that the user can fix into one line and exit status 2, with no traceback."""
    show_messages()
    try:
        yield
    except (ReplaybenchError, OSError) as error:
        _write_line(f"Error: {explain(error)}")
        raise SystemExit(2) from None


def _block_stop_signals() -> None:
    if _saved_handlers:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _unblock_stop_signals() -> None:
    if _saved_handlers:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _restore_signals_in_child() -> None:
    """Let a forked child, such as a pool's worker, end on SIGTERM as it does in any script."""
    if _saved_handlers:
        signal.set_wakeup_fd(-1)
        for number, handler in zip(STOP_SIGNALS, _saved_handlers[0], strict=True):
            signal.signal(number, handler)
        _unblock_stop_signals()
        _saved_handlers.clear()


_saved_handlers: list[list[Any]] = []  # those from before each `stop_request` that is open
# A new child shares the wakeup pipe, so it must get no signal until it has let go of that.
os.register_at_fork(
    before=_block_stop_signals,
    after_in_parent=_unblock_stop_signals,
    after_in_child=_restore_signals_in_child,
)


@contextlib.contextmanager
def stop_request(when_closed: int | None = None) -> Iterator[threading.Event]:
    """Yield an event that is set by SIGTERM, by Ctrl-C, or when the pipe `when_closed` closes.

    After a signal, the process exits once the block ends. If the block takes too long, or at a
    second Ctrl-C, a thread ends the process, whatever it is stuck in.
    """
    stop, received = threading.Event(), list[int]()
    signals, wakeup = os.pipe()  # Python writes each signal's number to it, even from within C code
    os.set_blocking(wakeup, False)

    def watch() -> None:
        pipes = [signals] if when_closed is None else [signals, when_closed]
        deadline = None
        while True:
            timeout = None if deadline is None else max(0, deadline - time.time())
            ready, _, _ = select.select(pipes, [], [], timeout)
            if not ready:
                break
            if signals in ready:
                number = os.read(signals, 1)
                if not number:  # the block has ended
                    return os.close(signals)
                if number[0] not in STOP_SIGNALS:
                    continue
                if number[0] == signal.SIGINT and signal.SIGINT in received:
                    break
                received.append(number[0])
            else:
                pipes = [signals]
            stop.set()
            deadline = deadline or time.time() + 2 * SAVING_SECONDS
        os._exit(128 + (received[0] if received else signal.SIGTERM))

    _saved_handlers.append([signal.signal(number, lambda *_: None) for number in STOP_SIGNALS])
    earlier_wakeup = signal.set_wakeup_fd(wakeup)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield stop
    finally:
        signal.set_wakeup_fd(earlier_wakeup)
        for number, handler in zip(STOP_SIGNALS, _saved_handlers.pop(), strict=True):
            signal.signal(number, handler)
        os.close(wakeup)
        watcher.join(1)
    if received:
        raise SystemExit(128 + received[0])


def duration(seconds: float) -> str:
    """Format a length of time in a suitable unit, such as "4 min" or "12 days"."""
    hours = seconds / 3600
    if seconds < 90:
        return f"{seconds:.0f} s"
    if hours < 1.5:
        return f"{seconds / 60:.0f} min"
    if hours < 48:
        return f"{hours:.1f} h"
    return f"{hours / 24:.0f} days" if hours < 24 * 730 else f"{hours / 24 / 365:.1f} years"


def disk_size(size: float) -> str:
    """Format a number of bytes in a suitable unit, such as "1.2 GB"."""
    if size < 1e9:
        return f"{size / 1e6:.0f} MB"
    return f"{size / 1e9:.1f} GB" if size < 1e12 else f"{size / 1e12:.1f} TB"
