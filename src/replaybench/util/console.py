"""How a command talks to its user, and how it stops."""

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
SAVING_SECONDS = 15  # that a process gets to save its runs, once it is asked to stop


def _say(line: str, stream: TextIO | None = None) -> None:
    """In one write, newline included, or the lines of jobs that share a terminal can join."""
    (stream or sys.stderr).write(f"{line}\n")
    (stream or sys.stderr).flush()


class _Console(logging.Handler):
    stream: TextIO | None = None

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            _say(self.format(record), self.stream)


_console = _Console(logging.INFO)


def show_messages(stream: TextIO | None = None) -> None:
    """By default on whatever sys.stderr is at the time, which a notebook may have replaced."""
    logger, _console.stream = logging.getLogger("replaybench"), stream or _console.stream
    if _console not in logger.handlers:
        logger.addHandler(_console)
        logger.setLevel(logging.DEBUG)  # run logs take the details
        logger.propagate = False


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """End with one line, not a traceback, for faults that the user can mend."""
    show_messages()
    try:
        yield
    except (ReplaybenchError, OSError) as error:
        _say(f"Error: {explain(error)}")
        raise SystemExit(2) from None


def _block_stop_signals() -> None:
    if _handlers_before:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _unblock_stop_signals() -> None:
    if _handlers_before:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _give_signals_back() -> None:
    """A forked child, such as a pool's worker, must end on SIGTERM as it does in any script."""
    if _handlers_before:
        signal.set_wakeup_fd(-1)
        for number, handler in zip(STOP_SIGNALS, _handlers_before[0], strict=True):
            signal.signal(number, handler)
        _unblock_stop_signals()
        _handlers_before.clear()


_handlers_before: list[list[Any]] = []
os.register_at_fork(
    before=_block_stop_signals,
    after_in_parent=_unblock_stop_signals,
    after_in_child=_give_signals_back,
)


@contextlib.contextmanager
def stop_request(when_closed: int | None = None) -> Iterator[threading.Event]:
    """An event that SIGTERM and Ctrl-C set, and so does the end of the pipe `when_closed`.

    After a signal, the process exits once the block ends. If the block takes too long, or at a
    second Ctrl-C, a thread ends the process, whatever it is stuck in.
    """
    stop, received = threading.Event(), list[int]()
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)

    def watch() -> None:
        pipes, deadline = [signals] if when_closed is None else [signals, when_closed], None
        while ready := select.select(pipes, [], [], deadline and max(0, deadline - time.time()))[0]:
            if signals not in ready:
                pipes.pop()
            elif not (number := os.read(signals, 1)):
                return os.close(signals)
            elif number[0] == signal.SIGINT and signal.SIGINT in received:
                break
            elif number[0] in STOP_SIGNALS:
                received.append(number[0])
            else:
                continue
            stop.set()
            deadline = deadline or time.time() + 2 * SAVING_SECONDS
        os._exit(128 + [*received, signal.SIGTERM][0])

    _handlers_before.append([signal.signal(number, lambda *_: None) for number in STOP_SIGNALS])
    earlier_wakeup = signal.set_wakeup_fd(wakeup)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield stop
    finally:
        signal.set_wakeup_fd(earlier_wakeup)
        for number, handler in zip(STOP_SIGNALS, _handlers_before.pop(), strict=True):
            signal.signal(number, handler)
        os.close(wakeup)
        watcher.join(1)
    if received:
        raise SystemExit(128 + received[0])


def duration(seconds: float) -> str:
    """A length of time in the unit that suits it, such as "4 min" or "12 days"."""
    hours = seconds / 3600
    if seconds < 90:
        return f"{seconds:.0f} s"
    if hours < 1.5:
        return f"{seconds / 60:.0f} min"
    if hours < 48:
        return f"{hours:.1f} h"
    return f"{hours / 24:.0f} days" if hours < 24 * 730 else f"{hours / 24 / 365:.1f} years"


def disk_size(size: float) -> str:
    """A number of bytes in the unit that suits it."""
    if size < 1e9:
        return f"{size / 1e6:.0f} MB"
    return f"{size / 1e9:.1f} GB" if size < 1e12 else f"{size / 1e12:.1f} TB"
