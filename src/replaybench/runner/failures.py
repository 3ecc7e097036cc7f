"""The log through which the processes of one build tell each other what went wrong."""

import contextlib
import json
import signal
from collections import defaultdict
from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.util.files import digest, write_bytes

FAILED = "failed"
"""Entries for runs and jobs, each with the cause of its failure."""
UNAVAILABLE = "unavailable"
"""Entries for datasets and models that cannot be had, each with the fix."""
RETRAINED = "retrained"
"""Entries for the finished runs that this build has trained again, as the user asked."""
MEMORY_RETRIES = "memory_retries"
"""Entries for cells, each with the number of times that it has run out of GPU memory."""


class ProcessDiedError(ReplaybenchError):
    """A process ended in the middle of a run. A negative `status` is the number of a signal."""

    def __init__(self, status: int):
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        hint = ", perhaps for want of memory" if status == -signal.SIGKILL else ""
        super().__init__(f"its process died ({how}){hint}")
        self.status = status


class FailureLog:
    """Entries of several kinds, each a small file in the build's `folder`.

    The next build has a new folder, and so tries everything again. Without a folder, only this
    object sees its entries.
    """

    def __init__(self, folder: Path | None = None):
        self.folder = folder
        self._added = defaultdict[str, dict[str, str]](dict)

    def add(self, kind: str, name: str, text: str = "") -> None:
        """Add an entry, or replace the one of this kind and name."""
        self._added[kind][name] = text
        if self.folder:
            with contextlib.suppress(OSError):  # a full disk must not hide the error itself
                file = self.folder / kind / f"{digest(name)}.json"
                write_bytes(file, json.dumps([name, text]).encode())

    def read(self, kind: str) -> dict[str, str]:
        """Return the text of every process's entries of this kind, by name."""
        files = (self.folder / kind).glob("*.json") if self.folder else ()
        entries = self._added[kind] | dict(json.loads(file.read_bytes()) for file in files)
        return dict(sorted(entries.items()))

    def causes(self) -> dict[str, str]:
        """Return why each run, job, dataset or model has failed or is unavailable, by name."""
        return self.read(UNAVAILABLE) | self.read(FAILED)
