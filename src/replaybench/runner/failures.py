"""What went wrong during one call. Its processes tell each other through files in its folder."""

import contextlib
import json
from collections import defaultdict
from pathlib import Path

from replaybench.util.files import digest, write_bytes

FAILED, UNAVAILABLE, RETRAINED, MEMORY_RETRIES = "failed", "unavailable", "redone", "squeezed"
"""The kinds of note: a run or job with its cause; a dataset or model with its cure; a finished
run that this call has trained again; and a cell with the times that it ran out of GPU memory."""


class FailureLog:
    """The next call has a new folder, and so tries everything again."""

    def __init__(self, folder: Path | None = None):
        self.folder = folder
        self._own = defaultdict[str, dict[str, str]](dict)

    def note(self, kind: str, name: str, words: str = "") -> None:
        self._own[kind][name] = words
        if self.folder:
            with contextlib.suppress(OSError):  # a full disk must not hide the error itself
                file = self.folder / kind / f"{digest(name)}.json"
                write_bytes(file, json.dumps([name, words]).encode())

    def read(self, kind: str) -> dict[str, str]:
        files = (self.folder / kind).glob("*.json") if self.folder else ()
        notes = self._own[kind] | dict(json.loads(file.read_bytes()) for file in files)
        return dict(sorted(notes.items()))
