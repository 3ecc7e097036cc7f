"""Note what the user's parts really use while a run is made, and give it to them as planned."""

import builtins
import contextlib
import functools
import io
import json
import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import IO, Any

from replaybench.errors import ReplaybenchError
from replaybench.spec.codehash import files_used
from replaybench.spec.imports import PACKAGE
from replaybench.spec.own import patches
from replaybench.spec.own.files import UserFiles, content_hash
from replaybench.spec.own.importing import MARK, Scope, asked_by_own_code
from replaybench.util.files import digest

EVENTS = {"os.listdir": "folder", "os.scandir": "folder", "sqlite3.connect": "file"}
EVENTS |= {"ctypes.dlopen": "file", "open": "file", "subprocess.Popen": "", "os.system": ""}
EVENTS |= dict.fromkeys(("os.mkdir", "os.rename", "os.remove", "os.fork"), "")
COMPILED_READERS = (
    *((f"safetensors{inner}", "safe_open") for inner in ("", ".torch", ".numpy")),
    *(("torch.jit", "load"), ("cv2", "imread")),
)
COMPILED_WRITERS = ("torch", "save"), ("safetensors.torch", "save_file")
"""These open files without telling Python. A reader's path is first, and a writer's second."""
MACHINES_VARIABLES = ("REPLAYBENCH_", "CUDA_", "OMP_", "MKL_", "SLURM", "PYTHON", "TMPDIR")
ENVIRONMENT_HELPERS = "os", "posixpath", "collections.abc", "_collections_abc"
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
        self._in_place: set[Path] = set()
        """Files that may have been read where they lie, and not from the copy."""
        self._opened: set[Path] = set()
        self._written: set[Path] = set()
        self._read_back: set[Path] = set()
        self._patches, self._process = patches.Patches(), os.getpid()
        self._journal: IO[bytes] | None = None
        """Where forked processes, such as a DataLoader's, write what they have used."""
        self.listing: tuple[CodeType, int] | None = None
        self._earlier_threads, self._busy = set(threading.enumerate()), threading.local()

    @classmethod
    def active_scopes(cls) -> list[Scope]:
        return list(cls.active.scopes.values()) if cls.active else []

    def scope_of(self, part: Path) -> Scope:
        """A run's code may load another run's model, and so another part."""
        if part not in self.scopes:
            self.scopes[part] = Scope(part, self.files, self.note)
        return self.scopes[part]

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        if not self.scopes or Observer.active is self:
            yield
            return
        _listen()
        replaced = [(owner, name, getattr(owner, name), new) for owner, name, new in _stand_ins()]
        before, Observer.active = Observer.active, self
        try:
            patches.switch(self._patches)
            for owner, name, _, new in replaced:
                setattr(owner, name, new)
            with next(iter(self.scopes.values())).entered():
                yield
        finally:
            Observer.active = before
            patches.switch(before._patches if before else None)
            for owner, name, old, _ in replaced:
                setattr(owner, name, old)

    def entries(self) -> dict[str, str | None]:
        """All that was used beyond the files that planning found. A run's own output is not."""
        with self._unobserved():
            used = {key: entry for key, entry in self._seen.items() if not self._is_output(*key)}
            for (kind, path), (_, value) in used.items():
                if kind == "file" and path in self._in_place and _content(path) != value:
                    raise ReplaybenchError(
                        f"the run reads {path} and then changes it, so no record could say what it "
                        "was made from. Write to another file, or if this happens once, run again."
                        if path in self._written
                        else f"{path} changed while the run used it. Run again."
                    )
            found = dict(used.values()) | self._variables | self._from_forks()
            for path in self._read_back:
                if any(self._seen.get((k, path), ("", ""))[1] is None for k in ("path", "file")):
                    found[f"cache {self.files.name_of(path)}"] = _content(path)
            if any(entry.partition(" ")[2].startswith(("/", "~")) for entry in found):
                found["place"] = self.files.look_at("place")
            return found

    def places_of_parts(self) -> dict[str, str | None]:
        """What a name in a part's code leads to may depend on where that part lies."""
        return {f"path {self.files.name_of(part)}": "file" for part in self.scopes}

    def note(self, kind: str, path: Path) -> None:
        if (kind, path) in self._seen or path in self._planned or ("code", path) in self._seen:
            return
        with self._unobserved():
            name = path.relative_to(PACKAGE) if kind == "package" else self.files.name_of(path)
            if kind == "file" and self.files.where(path) == path:
                self._in_place.add(path)
            value = self.files.look_at(entry := f"{kind} {name}")
            if kind == "folder" and path.is_dir():  # a listing comes from the folder itself
                value = digest(self.files.names_in(path), 16)
            self._seen[kind, path] = entry, value
            self._tell_parent(entry, value)

    def _tell_parent(self, entry: str, value: str | None) -> None:
        if self._journal and os.getpid() != self._process:
            os.write(self._journal.fileno(), f"{json.dumps([entry, value])}\n".encode())

    def _from_forks(self) -> dict[str, str | None]:
        if not self._journal:
            return {}
        text = os.pread(number := self._journal.fileno(), os.fstat(number).st_size, 0)
        return dict(map(json.loads, text.split(b"\n")[:-1]))

    def _is_output(self, kind: str, path: Path) -> bool:
        if kind == "folder" and any(each.parent == path for each in self._written):
            return True
        if kind == "file" and path in self._opened:
            return False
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
            return path if self.files.places.is_users(path) else None

    def read(self, kind: str, given: Any) -> Any:
        """Return what is to be read in its place."""
        if not (path := self._own_path(given)):
            return given
        if self._is_output("", path):
            self._read_back.update([path] * (kind == "file"))
            return given
        with self._unobserved():
            if kind == "path" and path.is_dir():
                above = any(part.is_relative_to(path) for part in (*self.scopes, self.files.root))
                if above or not self.files.kind_of(path):  # or another run has made it
                    return given
            planned = self.files.where(path)
            if kind == "path" and planned.is_file() and path.suffix != ".py":
                kind = "file"  # its size may be wanted, or C may read it
                self._in_place.update({path} - self._opened)
            elif kind == "file" and planned.is_file():
                self._opened.add(path)
                self._in_place.difference_update([path] * (planned != path))
            self.note(kind, path)
            return given if planned == path else str(planned)

    def follow_link(self, given: Any) -> None:
        if (path := self._own_path(given)) and path.is_relative_to(self.files.root):
            with self._unobserved():
                self.note("link" if path.is_dir() else "file", path)

    def write(self, given: Any) -> None:
        if path := self._own_path(given):
            self._written.add(path)
            self._in_place.add(path)

    def read_variable(self, name: str) -> None:
        entry = f"variable {name}"
        if not name.startswith(MACHINES_VARIABLES) and entry not in self._variables:
            self._variables[entry] = None  # looking at it must not come back here
            self._variables[entry] = self.files.look_at(entry)
            self._tell_parent(entry, self._variables[entry])

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (event == "open" and arguments[2] & WRITING) or event == "os.remove":
            self.write(arguments[0])
        elif kind := EVENTS[event]:
            self.read(kind, arguments[0] or ".")
        elif event == "os.rename":
            self.write(arguments[1])
        elif event == "os.fork":
            with self._unobserved():
                self._journal = self._journal or tempfile.TemporaryFile("a+b")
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
                    self.read("file" if path.suffix == ".py" else "path", path)
                    self._in_place.add(path)


def _content(path: Path) -> str | None:
    return content_hash(path) if path.is_file() else None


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


def _following(real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def follow(path: Any, **named: Any) -> Any:
        if Observer.active and not named:
            Observer.active.follow_link(path)
        return real(path, **named)

    return follow


def _own_asker(environ: Any) -> FrameType | None:
    """The part's code that asks for a variable, itself or through Python's own helpers."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ENVIRONMENT_HELPERS:
        frame = frame.f_back
    return frame if environ is os.environ and MARK in frame.f_builtins else None


def _get_variable(environ: Any, name: str) -> Any:
    if Observer.active and (frame := _own_asker(environ)):
        if Observer.active.listing != (frame.f_code, frame.f_lineno):
            Observer.active.read_variable(name)
    return _getitem(environ, name)


def _list_variables(environ: Any) -> Iterator[str]:
    """All variables differ between any two shells. So those count that the module names."""
    if Observer.active and (frame := _own_asker(environ)):
        Observer.active.listing = frame.f_code, frame.f_lineno
        for start in _capitals(frame.f_builtins[MARK].codes[frame.f_globals["__name__"]]):
            Observer.active.read_variable(f"{start}*")
    return _iterate(environ)


def _capitals(value: Any) -> Iterator[str]:
    if isinstance(value, str) and re.fullmatch("[A-Z][A-Z0-9_]+", value):
        yield value
    for each in value if isinstance(value, tuple | frozenset) else getattr(value, "co_consts", ()):
        yield from _capitals(each)


_open, _getitem, _iterate = builtins.open, type(os.environ).__getitem__, type(os.environ).__iter__


def _stand_ins() -> list[tuple[Any, str, Any]]:
    return _stand_ins_for(tuple(name in sys.modules for name, _ in COMPILED_READERS))


@functools.cache
def _stand_ins_for(imported: tuple[bool, ...]) -> list[tuple[Any, str, Any]]:
    """Python's audit events tell of every file that is opened, but cannot put another in its place,
    and say nothing of a file that is only looked for."""
    found: list[tuple[Any, str, Any]] = [
        (owner, "open", _reading(_open, "file")) for owner in (builtins, io)
    ]
    found += [(os, name, _reading(getattr(os, name), "path")) for name in ("stat", "access")]
    for pair in (*COMPILED_READERS, *COMPILED_WRITERS):
        if real := getattr(module := sys.modules.get(pair[0]), pair[1], None):
            new = _reading(real, "file") if pair in COMPILED_READERS else _writing(real)
            found.append((module, pair[1], new))
    found.append((type(os.environ), "__getitem__", _get_variable))
    found.append((type(os.environ), "__iter__", _list_variables))
    return [*found, (os, "readlink", _following(os.readlink))]
