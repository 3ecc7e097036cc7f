"""Errors that a user can act on."""

import difflib
import errno
import traceback
from collections.abc import Iterable
from pathlib import Path

PACKAGE = str(Path(__file__).parent)
STANDARD_LIBRARY = str(Path(traceback.__file__).parent)


class ReplaybenchError(Exception):
    """An error in the settings, data or machine. The message names its cause and its fix."""


class UnavailableError(ReplaybenchError):
    """A dataset or a pretrained model is unavailable. Runs that do not need it can go on."""

    def __init__(self, needed: str, message: str):
        super().__init__(message)
        self.needed = needed
        """The dataset's or model's name, as the settings give it."""


class DivergedError(ReplaybenchError):
    """Training left weights that are not finite. The same run would do so again."""

    made_from: dict[str, str | None]
    """The hashes of the run's inputs, as its record would have listed them."""


class RestartError(ReplaybenchError):
    """A run must be opened again, in a new process if it has one of its own."""


def is_disk_full(error: BaseException) -> bool:
    """Return whether an error means that the disk is full or the quota is used up."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def explain(error: BaseException) -> str:
    """Describe an error in one line. An unexpected one is given with its type and its line."""
    if hasattr(error, "explanation"):  # from the process that raised it, which had its traceback
        return str(error.explanation)
    if is_disk_full(error):
        return "the disk is full. Free some space and run again; finished work is kept."
    if isinstance(error, ReplaybenchError | OSError):
        return str(error)
    if isinstance(error.__cause__, StopIteration):  # which the loop's generators turn into this
        error = error.__cause__
    message = str(error).strip().partition("\n")[0]
    if message.endswith(":"):  # the cause is on the following lines
        message = " ".join(str(error).split())
    if isinstance(error, SystemExit):
        return f"it called sys.exit({message[:300]}){_place(error)}"
    return ": ".join(filter(None, [type(error).__name__, message[:300]])) + _place(error)


def _place(error: BaseException) -> str:
    """Name the innermost line of the user's code in the traceback, or else the innermost line."""
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return ""
    frame = next((each for each in reversed(frames) if _is_users(each.filename)), frames[-1])
    return f", at line {frame.lineno} of {Path(frame.filename).name}"


def _is_users(file: str) -> bool:
    is_library = "-packages" in file or file.startswith((STANDARD_LIBRARY, PACKAGE))
    return file.endswith(".py") and not is_library


def unknown(kind: str, name: object, known: Iterable[str]) -> ReplaybenchError:
    """Return the error for an unknown name, which suggests the nearest known one."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    choices = f" Choose from: {', '.join(names)}." if 1 < len(names) <= 16 else ""
    return ReplaybenchError(f"unknown {kind} '{name}'.{hint}{choices}")
