"""What went wrong during one call. Its processes tell each other through files in its folder."""

import contextlib
import json
from pathlib import Path

from replaybench.util.files import digest, write_bytes

FAILED, UNAVAILABLE, REDONE = "failed", "unavailable", "redone"
"""The kinds of note: a run or job with its cause; a dataset or model with its cure; and a
finished run that this call has trained again."""


class Setbacks:
    """The next call has a new folder, and so tries everything again."""

    def __init__(self, folder: Path | None = None):
        self.folder = folder
        self._own: dict[str, dict[str, str]] = {FAILED: {}, UNAVAILABLE: {}, REDONE: {}}

    def note(self, kind: str, name: str, words: str = "") -> None:
        self._own[kind][name] = words
        if self.folder:
            with contextlib.suppress(OSError):  # a full disk must not hide the error itself
                file = self.folder / kind / f"{digest(name)}.json"
                write_bytes(file, json.dumps([name, words]).encode())

    def read(self, kind: str) -> dict[str, str]:
        files = (self.folder / kind).glob("*.json") if self.folder else ()
        return dict(sorted(json.loads(file.read_bytes()) for file in files)) | self._own[kind]
