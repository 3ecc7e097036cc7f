"""Copy replaybench's log messages to the log file of the run that they are about."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO


class _FileHandler(logging.StreamHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Stay silent, since a full disk must not hide the error that is being logged."""


def open_log(path: Path) -> TextIO:
    """Open a log file for appending, a line at a time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("a", 1, "utf-8", "backslashreplace")


@contextlib.contextmanager
def logging_to(path: Path) -> Iterator[TextIO]:
    """Append the messages that are logged within the block to this file, and yield the file."""
    file = open_log(path)
    handler, logger = _FileHandler(file), logging.getLogger("replaybench")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.addHandler(handler)
    try:
        yield file
    finally:
        logger.removeHandler(handler)
        with contextlib.suppress(OSError):
            file.close()
