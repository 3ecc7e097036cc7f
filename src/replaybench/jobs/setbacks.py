"""What went wrong during one call. Its workers tell each other through files in its folder."""

import contextlib
import json
from pathlib import Path

from replaybench.errors import UnavailableError
from replaybench.util.files import digest, write_bytes


class Setbacks:
    """The next call has a new folder, and so tries everything again."""

    def __init__(self, folder: Path):
        self.folder = folder

    def note_failure(self, run: str, cause: str) -> None:
        self._write("failed", run, cause)

    def note_unavailable(self, error: UnavailableError) -> None:
        self._write("unavailable", error.needed, str(error))

    def failures(self) -> dict[str, str]:
        """Each cause, by the run's name."""
        return self._read("failed")

    def unavailable(self) -> dict[str, str]:
        """Each cause and cure, by the name of the dataset or model."""
        return self._read("unavailable")

    def count_start(self, run: str) -> int:
        """How often the run has now been taken up. More than once means that a process died."""
        file = self.folder / "started" / run
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as marks:
            marks.write(b".")
            return marks.tell()

    def _write(self, kind: str, name: str, cause: str) -> None:
        with contextlib.suppress(OSError):  # a full disk must not hide the error itself
            file = self.folder / kind / f"{digest(name)}.json"
            write_bytes(file, json.dumps([name, cause]).encode())

    def _read(self, kind: str) -> dict[str, str]:
        files = (self.folder / kind).glob("*.json")
        return dict(sorted(json.loads(file.read_bytes()) for file in files))
