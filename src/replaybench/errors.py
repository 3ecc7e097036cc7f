"""Errors that a user can act on."""

import difflib
import errno
import traceback
from collections.abc import Iterable
from pathlib import Path

PACKAGE, STANDARD = (str(Path(file).parent) for file in (__file__, traceback.__file__))


class ReplaybenchError(Exception):
    """A fault in the settings, data or machine. The message names its cause and its cure."""


class UnavailableError(ReplaybenchError):
    """A dataset or a pretrained model cannot be had. Runs that do not need it can go on."""

    def __init__(self, needed: str, message: str):
        super().__init__(message)
        self.needed = needed
        """Its name, as the settings give it."""


class DivergedError(ReplaybenchError):
    """Training left weights that are not finite. The same run would do so again."""

    made_from: dict[str, str | None]
    """As a record would have it."""


class RestartError(ReplaybenchError):
    """A run must be opened again, in a new process if it has one of its own."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def explain(error: BaseException) -> str:
    """In one line. An error that is not ours is given with its kind, and its place in the part."""
    if hasattr(error, "explanation"):  # from the process that raised it, which had its traceback
        return str(error.explanation)
    if is_disk_full(error):
        return "the disk is full. Free some space and run again; finished work is kept."
    if isinstance(error, ReplaybenchError | OSError):
        return str(error)
    if isinstance(error.__cause__, StopIteration):  # which the loop's generators turn into this
        error = error.__cause__
    words = str(error).strip().partition("\n")[0][:300]
    if words.endswith(":"):  # the cause is on the following lines
        words = " ".join(str(error).split())[:300]
    if isinstance(error, SystemExit):
        said = f"it called sys.exit({words})"
    else:
        said = f"{type(error).__name__}: {words}" if words else type(error).__name__
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.endswith(".py")]
    own = [frame for frame in own if "-packages" not in frame.filename]
    own = [frame for frame in own if not frame.filename.startswith((STANDARD, PACKAGE))]
    places = (
        f", at line {frame.lineno} of {Path(frame.filename).name}" for frame in (own or frames)[-1:]
    )
    return said + "".join(places)


def unknown(kind: str, name: object, known: Iterable[str]) -> ReplaybenchError:
    """An error for a name that does not exist, offering the nearest that does."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    choices = f" Choose from: {', '.join(names)}." if 1 < len(names) <= 16 else ""
    return ReplaybenchError(f"unknown {kind} '{name}'.{hint}{choices}")
