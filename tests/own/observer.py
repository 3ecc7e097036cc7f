"""Note what the user's parts really use while a run is made, and give it to them as planned."""

import builtins
import contextlib
import functools
import io
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.spec.codehash import files_used
from replaybench.spec.imports import PACKAGE
from replaybench.spec.own.files import UserFiles
from replaybench.spec.own.importing import Scope, asked_by_own_code
from replaybench.util.files import digest, stamp

log = logging.getLogger(__name__)
EVENTS = {"os.listdir": "folder", "os.scandir": "folder", "sqlite3.connect": "file"}
EVENTS |= {"ctypes.dlopen": "file", "open": "file", "subprocess.Popen": "", "os.system": ""}
EVENTS |= dict.fromkeys(("os.mkdir", "os.rename", "os.remove"), "")
COMPILED_READERS = (
    *((f"safetensors{inner}", "safe_open") for inner in ("", ".torch", ".numpy")),
    *(("torch.jit", "load"), ("cv2", "imread")),
)
COMPILED_WRITERS = ("torch", "save"), ("safetensors.torch", "save_file")
"""These open files without telling Python. A reader's path is first, and a writer's second."""
MACHINES_VARIABLES = ("REPLAYBENCH_", "CUDA_", "OMP_", "MKL_", "SLURM", "PYTHON", "TMPDIR")
WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


class Observer:
    """For one run. It acts only within `entered`, so that runs can take turns in one process."""

    active: "Observer | None" = None

    def __init__(self, files: UserFiles, parts: list[Path]):
        self.files = files
        self.scopes = {part: Scope(part, files, self.note) for part in parts}
        self._planned = files_used(*parts)
        self._seen: dict[tuple[str, Path], tuple[str, str | None]] = {}
        self._variables: dict[str, str | None] = {}
        self._stamps: dict[Path, str] = {}
        self._written: set[Path] = set()
        self._earlier_threads, self._busy = set(threading.enumerate()), threading.local()
        self._depth = 0

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        if not self.scopes or Observer.active is self:
            yield
            return
        _listen()
        replaced = [(owner, name, getattr(owner, name), new) for owner, name, new in _stand_ins()]
        before, Observer.active = Observer.active, self
        try:
            for owner, name, _, new in replaced:
                setattr(owner, name, new)
            with next(iter(self.scopes.values())).entered():
                yield
        finally:
            Observer.active = before
            for owner, name, old, _ in replaced:
                setattr(owner, name, old)

    def entries(self) -> dict[str, str | None]:
        """All that was used beyond the files that planning found. A run's own output is not."""
        with self._unobserved():
            used = {key: entry for key, entry in self._seen.items() if not self._is_output(*key)}
            for path, before in self._stamps.items():
                if ("file", path) in used and stamp([str(path)]) != before:
                    raise ReplaybenchError(f"{path} changed while the run used it. Run again.")
            found = dict(used.values()) | self._variables
            if any(entry.partition(" ")[2].startswith(("/", "~")) for entry in found):
                found["place"] = self.files.look_at("place")
            if used:  # what such a name leads to may depend on where the part lies
                found |= {entry: self.files.look_at(entry) for entry in self.own_entries()}
            return found

    def own_entries(self) -> list[str]:
        return [f"path {self.files.name_of(part)}" for part in self.scopes]

    def note(self, kind: str, path: Path) -> None:
        if (kind, path) in self._seen or path in self._planned or ("code", path) in self._seen:
            return
        with self._unobserved():
            name = path.relative_to(PACKAGE) if kind == "package" else self.files.name_of(path)
            if kind == "file" and self.files.where(path) == path:
                self._stamps[path] = stamp([str(path)])
            value = self.files.look_at(entry := f"{kind} {name}")
            if kind == "folder" and path.is_dir():  # a listing comes from the folder itself
                value = digest(self.files.names_in(path), 16)
            self._seen[kind, path] = entry, value

    def _is_output(self, kind: str, path: Path) -> bool:
        if kind == "folder" and any(each.parent == path for each in self._written):
            return True
        return not self._written.isdisjoint((path, *path.parents))

    @contextlib.contextmanager
    def _unobserved(self) -> Iterator[None]:
        before, self._busy.now = getattr(self._busy, "now", False), True
        try:
            yield
        finally:
            self._busy.now = before

    def _own_path(self, given: Any) -> Path | None:
        """If the user's code is asking about one of the user's files."""
        if getattr(self._busy, "now", False) or not isinstance(given, str | bytes | os.PathLike):
            return None
        if threading.current_thread() in self._earlier_threads and not asked_by_own_code():
            return None
        with self._unobserved():
            path = Path(os.path.abspath(os.fsdecode(given)))
            return path if self.files.counts(path) else None

    def read(self, kind: str, given: Any) -> Any:
        """Return what is to be read in its place."""
        if not (path := self._own_path(given)) or self._is_output("", path):
            return given
        with self._unobserved():
            if kind == "path" and path.is_dir():
                above = any(part.is_relative_to(path) for part in (*self.scopes, self.files.root))
                if above or not self.files.kind_of(path):  # or another run has made it
                    return given
            self.note(kind, path)
            return given if (planned := self.files.where(path)) == path else str(planned)

    def write(self, given: Any) -> None:
        if (path := self._own_path(given)) and path not in self._written:
            self._written.add(path)
            if self._seen.get(("file", path), ("", None))[1]:
                log.warning("%s is both read and written, so no record vouches for it.", path)

    def read_variable(self, name: str) -> None:
        if not name.startswith(MACHINES_VARIABLES) and f"variable {name}" not in self._variables:
            self._variables[f"variable {name}"] = None  # looking at it must not come back here
            self._variables[f"variable {name}"] = self.files.look_at(f"variable {name}")

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (event == "open" and arguments[2] & WRITING) or event == "os.remove":
            self.write(arguments[0])
        elif kind := EVENTS[event]:
            self.read(kind, arguments[0] or ".")
        elif event == "os.rename":
            self.write(arguments[1])
        else:
            words = arguments[1] if event == "subprocess.Popen" else arguments[:1]
            if event != "os.mkdir":
                words = [*words, *(each for word in words for each in os.fsdecode(word).split())]
            for path in filter(None, map(self._own_path, words)):
                with self._unobserved():
                    exists, is_file = os.path.exists(path), os.path.isfile(path)
                if event == "os.mkdir" and not exists:
                    self.write(path)
                elif is_file and event != "os.mkdir":
                    self._stamps[path] = stamp([str(path)])
                    self.read("file", path)


@functools.cache
def _listen() -> None:
    """Python has no way to remove such a hook."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in EVENTS and Observer.active:
            Observer.active.hear(event, arguments)

    sys.addaudithook(hook)


def _reading(real: Callable[..., Any], kind: str) -> Callable[..., Any]:
    @functools.wraps(real)
    def read(*arguments: Any, **named: Any) -> Any:
        mode = named.get("mode", arguments[1] if len(arguments) > 1 else "r")
        writes = real is _open and set(mode) & set("wax+")
        if Observer.active and arguments and not writes and named.get("dir_fd") is None:
            arguments = Observer.active.read(kind, arguments[0]), *arguments[1:]
        return real(*arguments, **named)

    return read


def _writing(real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def write(*arguments: Any, **named: Any) -> Any:
        if Observer.active and len(arguments) > 1:
            Observer.active.write(arguments[1])
        return real(*arguments, **named)

    return write


def _get_variable(environ: Any, name: str) -> Any:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name in ("get", "getenv", "__contains__"):
        frame = frame.f_back
    if Observer.active and environ is os.environ and "__scope__" in frame.f_builtins:
        Observer.active.read_variable(name)
    return _getitem(environ, name)


_open, _getitem = builtins.open, type(os.environ).__getitem__


def _stand_ins() -> list[tuple[Any, str, Any]]:
    return _stand_ins_for(tuple(name in sys.modules for name, _ in COMPILED_READERS))


@functools.cache
def _stand_ins_for(imported: tuple[bool, ...]) -> list[tuple[Any, str, Any]]:
    """Python's audit events tell of every file that is opened, but cannot put another in its place,
    and say nothing of a file that is only looked for."""
    found = [(owner, "open", _reading(_open, "file")) for owner in (builtins, io)]
    found += [(os, name, _reading(getattr(os, name), "path")) for name in ("stat", "access")]
    for pair in (*COMPILED_READERS, *COMPILED_WRITERS):
        if real := getattr(module := sys.modules.get(pair[0]), pair[1], None):
            new = _reading(real, "file") if pair in COMPILED_READERS else _writing(real)
            found.append((module, pair[1], new))
    return [*found, (type(os.environ), "__getitem__", _get_variable)]
