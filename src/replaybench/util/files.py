"""Write files atomically, read versioned JSON, and compute hashes and paths."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from replaybench.errors import ReplaybenchError


@contextlib.contextmanager
def replacing(target: Path, staging: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path at which to write a file or folder, then rename it to `target`.

    The path is in `staging` if that is on the same file system, and otherwise beside `target`.
    After an error, `target` is unchanged.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    if staging is not None:
        staging.mkdir(parents=True, exist_ok=True)
    if staging is None or staging.stat().st_dev != target.parent.stat().st_dev:
        staging = target.parent
    partial = staging / f".{uuid.uuid4().hex}.partial"
    try:
        yield partial
        for file in partial.rglob("*") if partial.is_dir() else [partial]:
            if file.is_file():
                with file.open("rb") as written:
                    os.fsync(written.fileno())
        if partial.is_dir() and target.is_dir():
            shutil.rmtree(target)
        partial.replace(target)
    except OSError as error:
        if error.errno and (error.filename is None or str(partial) in str(error.filename)):
            error.filename = str(target)  # the temporary name means nothing to the user
        raise
    finally:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink(missing_ok=True)


def write_bytes(target: Path, content: bytes) -> None:
    """Write `target` atomically, unless it already holds `content`."""
    if not target.is_file() or target.read_bytes() != content:
        with replacing(target) as partial:
            partial.write_bytes(content)


def has_content(file: Path) -> bool:
    """Return whether a file exists and is not empty, as a job's placeholder output is."""
    try:
        return file.stat().st_size > 0
    except FileNotFoundError:
        return False


def write_json(target: Path, value: Any) -> None:
    """Write a dict atomically as JSON, with one line per top-level key."""
    lines = [f" {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in value.items()]
    write_bytes(target, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_json(
    path: Path, kind: str, newest: int, fix: str, needed: Iterable[str] = ()
) -> dict[str, Any]:
    """Read a JSON file whose `format` is at most `newest`, and which has the `needed` keys.

    An error calls the file a `kind`, and ends with the advice `fix`.
    """
    try:
        value = json.loads(path.read_bytes())
        check_format(value["format"], newest, f"{kind} {path}")
        if missing := [key for key in needed if key not in value]:
            raise ValueError(f"it has no {', '.join(missing)}")
    except (ValueError, KeyError, TypeError) as error:
        raise ReplaybenchError(f"{kind} {path} is damaged ({error}). {fix}") from error
    return value


def check_format(found: int, newest: int, what: str) -> None:
    """Raise an error if a file's format version is newer than this release can read."""
    if found > newest:
        raise ReplaybenchError(
            f"{what} has format {found}, but this release reads up to {newest}. "
            "Upgrade replaybench."
        )


def digest(value: Any, length: int = 12) -> str:
    """Return a stable hexadecimal hash of any JSON value."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def cache_folder() -> Path:
    """Return our folder in the user's cache, or under `.work/` if that cannot be written."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "replaybench"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else Path.cwd() / ".work" / "cache" / "replaybench"


def escape_formula(text: str) -> str:
    """Escape a CSV cell that a spreadsheet would run as a formula, by a leading apostrophe."""
    return f"'{text}" if text.startswith(tuple("=+-@\t\r'")) else text


def walk(folder: Path | str, parents: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yield every file below a folder, in sorted order. Links are followed, except in a cycle."""
    real = os.path.realpath(folder)
    if real in parents:
        return
    with os.scandir(folder) as entries:
        found = sorted((entry.path, entry.is_dir()) for entry in entries)
    for path, is_folder in found:
        yield from walk(path, parents | {real}) if is_folder else [path]


def stat_digest(files: Iterable[str]) -> str:
    """Return a hash of sizes and times, which changes if a file is written, added or removed."""
    total = hashlib.sha256()
    for file in filter(os.path.exists, files):
        state = os.stat(file)
        total.update(ascii((file, state.st_size, state.st_mtime_ns, state.st_ctime_ns)).encode())
    return total.hexdigest()


def join_path(base: Path, text: str) -> str:
    """Join `base` and a path from a user's file, which may have `~` or Windows's backslashes."""
    return os.path.join(base, os.path.expanduser(PureWindowsPath(text).as_posix()))


def locate(text: str, base: Path) -> Path:
    """Return the absolute path, with links resolved, of a user's path relative to `base`."""
    return Path(join_path(base, text)).resolve()
