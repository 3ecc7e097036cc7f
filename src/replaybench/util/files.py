"""Files that appear whole or not at all, and the digests that name them."""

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
    """Yield a path to write a file or folder at; on success it becomes `target`."""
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
            error.filename = str(target)  # the user knows no other name
        raise
    finally:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink(missing_ok=True)


def write_bytes(target: Path, content: bytes) -> None:
    """Write `target`, unless it already holds `content`."""
    if not target.is_file() or target.read_bytes() != content:
        with replacing(target) as partial:
            partial.write_bytes(content)


def has_content(file: Path) -> bool:
    """A job leaves an output empty if it has nothing to put there, until its call ends."""
    try:
        return file.stat().st_size > 0
    except FileNotFoundError:
        return False


def write_json(target: Path, value: Any) -> None:
    """Write JSON with a line per top-level key: readable, without a line per number."""
    lines = [f" {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in value.items()]
    write_bytes(target, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_json(
    path: Path, kind: str, newest: int, cure: str, needed: Iterable[str] = ()
) -> dict[str, Any]:
    """Read a JSON file that carries a `format` number."""
    try:
        value = json.loads(path.read_bytes())
        check_format(value["format"], newest, f"{kind} {path}")
        if lacking := [key for key in needed if key not in value]:
            raise ValueError(f"it has no {', '.join(lacking)}")
    except (ValueError, KeyError, TypeError) as error:
        raise ReplaybenchError(f"{kind} {path} is damaged ({error}). {cure}") from error
    return value


def check_format(found: int, newest: int, what: str) -> None:
    if found > newest:
        raise ReplaybenchError(
            f"{what} has format {found}, but this release reads up to {newest}. "
            "Upgrade replaybench."
        )


def digest(value: Any, length: int = 12) -> str:
    """A stable name for any JSON value."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def cache_folder() -> Path:
    """In the user's cache; if that cannot be written, in the working folder's scratch."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "replaybench"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else Path.cwd() / ".work" / "cache" / "replaybench"


def escape_formula(text: str) -> str:
    """For a CSV: an apostrophe goes before what a spreadsheet would run, and before another."""
    return f"'{text}" if text.startswith(tuple("=+-@\t\r'")) else text


def walk(folder: Path | str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Every file below a folder, in order. Links are followed, unless they lead in a circle."""
    if (real := os.path.realpath(folder)) not in above:
        with os.scandir(folder) as entries:
            found = sorted((entry.path, entry.is_dir()) for entry in entries)
        for path, is_folder in found:
            yield from walk(path, above | {real}) if is_folder else [path]


def stat_digest(files: Iterable[str]) -> str:
    """Changes when any of these files is written, added or removed."""
    total = hashlib.sha256()
    for file in filter(os.path.exists, files):
        state = os.stat(file)
        total.update(ascii((file, state.st_size, state.st_mtime_ns, state.st_ctime_ns)).encode())
    return total.hexdigest()


def join_path(base: Path, text: str) -> str:
    """A path from a user's file, which may have been written with Windows's backslashes."""
    return os.path.join(base, os.path.expanduser(PureWindowsPath(text).as_posix()))


def locate(text: str, base: Path) -> Path:
    return Path(join_path(base, text)).resolve()
