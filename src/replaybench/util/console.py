"""How a command talks to its user, and how it stops."""

import contextlib
import logging
import signal
import sys
import threading
from collections.abc import Iterator

from replaybench.errors import ReplaybenchError, explain


def _say(line: str) -> None:
    """In one write, newline included, or the lines of jobs that share a terminal can join."""
    sys.stderr.write(f"{line}\n")
    sys.stderr.flush()


class _Console(logging.Handler):
    """Writes to whatever sys.stderr is now, which a notebook may have replaced."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            _say(self.format(record))


def show_messages() -> None:
    logger = logging.getLogger("replaybench")
    if not any(isinstance(handler, _Console) for handler in logger.handlers):
        logger.addHandler(_Console(logging.INFO))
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


@contextlib.contextmanager
def stop_request() -> Iterator[threading.Event]:
    """An event that SIGTERM and Ctrl-C set. If one came, exit as it asked once the block ends."""
    stop, received = threading.Event(), []

    def handle(number: int, _: object) -> None:
        received.append(number)
        stop.set()

    numbers = signal.SIGTERM, signal.SIGINT
    before = [signal.signal(number, handle) for number in numbers]
    try:
        yield stop
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
    if received:
        raise SystemExit(128 + received[0])


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
