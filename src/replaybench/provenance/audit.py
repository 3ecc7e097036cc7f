"""Write down what the user's code reads and writes, in a run's process and in all that it starts.

One audit hook and a recording `os.environ` append events to a journal, a file of JSON lines, which
`inputs.py` reads. Nothing here changes what the user's code gets. A read is left out only because
of who made it: replaybench, or a library that is being imported or is using its own files.
"""

import contextlib
import functools
import json
import os
import re
import sys
import threading
from collections.abc import Iterator
from importlib.util import source_from_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from replaybench.provenance.imports import PACKAGE
from replaybench.provenance.libraries import Places

JOURNAL, ROOT = "REPLAYBENCH_JOURNAL", "REPLAYBENCH_JOURNAL_ROOT"
SEARCH = "replaybench.find_module"
"""An audit event of our own, since `importlib.import_module` raises none."""
STARTUP = Path(__file__).with_name("startup")
WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
KERNELS_FILES = "/proc/", "/sys/"  # which describe the machine, and differ at each read
ENVIRONMENT_HELPERS = "os", "posixpath", "collections.abc", "_collections_abc"
Version = list[int] | None


def version_of(path: str | Path) -> Version:
    """A file's size and times of change, in nanoseconds; None if there is no such file."""
    if not os.path.isfile(path):
        return None
    state = os.stat(path)
    return [state.st_size, state.st_mtime_ns, state.st_ctime_ns]


class Listener:
    """Appends events to a journal. Each is a kind, a name and a detail, and is written once."""

    active: "Listener | None" = None

    def __init__(self, journal: str, root: Path):
        self._journal, self._root, self._places = journal, root, Places(root)
        self._is_users_code = functools.cache(self._places.is_users_code)
        self._noted: set[tuple[str, str]] = set()
        self._handed_over: set[str] = set()
        """Paths that the user's code has passed to a library."""
        self._listing_at: tuple[CodeType, int] | None = None
        self._thread = threading.local()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Record within this, here and in any Python process that is started meanwhile."""
        paths = [str(STARTUP), *filter(None, [os.environ.get("PYTHONPATH")])]
        added = {JOURNAL: self._journal, ROOT: str(self._root)}
        added["PYTHONPATH"] = os.pathsep.join(paths)
        earlier, before = {name: os.environ.get(name) for name in added}, Listener.active
        os.environ.update(added)
        _install()
        Listener.active = self
        try:
            yield
        finally:
            Listener.active = before
            for name, value in earlier.items():
                os.environ.pop(name, None)
                if value is not None:
                    os.environ[name] = value

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Record nothing that this thread does within this."""
        before, self._thread.paused = self.is_paused, True
        try:
            yield
        finally:
            self._thread.paused = before

    @property
    def is_paused(self) -> bool:
        """Whether this thread is within `paused`."""
        return getattr(self._thread, "paused", False)

    def hear(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        """Record one of Python's audit events, which `frame` has caused."""
        if event in ("import", SEARCH):
            asker = self._caller(frame, "importlib", "replaybench.plugins.loader")
            if "." not in arguments[0] and self._is_users(asker):
                self._note("import", arguments[0])
        elif event in ("os.putenv", "os.unsetenv"):
            self._note("set", os.fsdecode(arguments[0]))
        elif (libraries := self._libraries_between(frame)) is None:
            return
        elif event == "exec":
            self._note_module(arguments[0], libraries)
        elif event in ("os.system", "subprocess.Popen"):
            words = arguments[1] if event == "subprocess.Popen" else arguments[:1]
            self._note_command(" ".join(map(os.fsdecode, words)), [*map(os.fsdecode, words)])
        elif event.startswith("pathlib."):  # which does not try to list a folder that is absent
            folder = arguments[0] / os.path.dirname(re.split(r"[*?[]", str(arguments[1]))[0])
            if not os.path.isdir(folder):
                self._note_path("os.listdir", (folder,), libraries)
        else:
            self._note_path(event, arguments, libraries)

    def read_variable(self, name: str, frame: FrameType) -> None:
        """Record that `frame` asks for an environment variable."""
        asker = self._caller(frame, *ENVIRONMENT_HELPERS)
        if self._is_users(asker):
            if self._listing_at != (asker.f_code, asker.f_lineno):
                self._note("variable", name)
        elif asker.f_globals.get("__name__") != "subprocess":
            if ("library variable", name) not in self._noted and self._libraries_between(frame):
                self._note("library variable", name)

    def list_variables(self, frame: FrameType) -> None:
        """Record that `frame` goes through all environment variables."""
        asker = self._caller(frame, *ENVIRONMENT_HELPERS)
        if self._is_users(asker):
            self._listing_at = asker.f_code, asker.f_lineno
            self._note("all variables", asker.f_code.co_filename)

    def _note(self, kind: str, name: str, detail: Any = None) -> None:
        if (kind, name) not in self._noted:
            self._noted.add((kind, name))
            with contextlib.suppress(FileNotFoundError):  # this process has outlived its run
                journal = os.open(self._journal, os.O_WRONLY | os.O_APPEND)
                os.write(journal, f"{json.dumps([kind, name, detail])}\n".encode())
                os.close(journal)

    def _note_module(self, code: Any, libraries: list[FrameType]) -> None:
        file = getattr(code, "co_filename", "")
        if file.endswith(".py") and os.path.isfile(file := os.path.abspath(file)):
            if Path(file).is_relative_to(PACKAGE):
                self._note("package", file)
            elif self._is_users_code(file):
                others = [frame for frame in libraries if not _is_importing(frame)]
                if not self._is_librarys_own(file, others):
                    self._note("code", file, version_of(file))

    def _note_command(self, command: str, words: list[str]) -> None:
        """No hook sees into another program, so the files that its command names count."""
        self._note("command", command)
        for word in {*words, *re.findall(r"[^\s=<>|;&'\"()]+", command)}:
            path = os.path.abspath(os.path.expanduser(word))
            is_tool = os.access(path, os.X_OK) and not self._places.is_users(path)
            if os.path.isfile(path) and not is_tool and not path.startswith(KERNELS_FILES):
                self._note("argument", path, version_of(path))

    def _note_path(
        self, event: str, arguments: tuple[Any, ...], libraries: list[FrameType]
    ) -> None:
        given = arguments[1] if event == "os.rename" else arguments[0] or "."
        if not isinstance(given, str | bytes | os.PathLike):
            return
        given = os.fsdecode(given)
        if event == "sqlite3.connect" and given.startswith("file:"):
            given = given.removeprefix("file:").partition("?")[0]
        path = os.path.abspath(given)
        if event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & WRITING):
            self._note("write", path)
        elif event == "os.mkdir":
            if not os.path.exists(path):
                self._note("write", path)
        elif libraries and _is_importing(libraries[0]):
            self._remove_stale_bytecode(path)
        elif path.startswith(KERNELS_FILES) or self._is_librarys_own(path, libraries):
            return
        elif event in ("os.listdir", "os.scandir"):
            if ("folder", path) not in self._noted:
                self._note("folder", path, os.listdir(path) if os.path.isdir(path) else None)
        elif os.path.isfile(path):
            self._note("file", path, version_of(path))
        elif event == "sqlite3.connect":  # which creates the file
            self._note("write", path)
        elif event == "open" and not os.path.exists(path):
            self._note("file", path)

    def _remove_stale_bytecode(self, path: str) -> None:
        """Python's own check of a module's cached bytecode misses an edit within one second."""
        if path.endswith(".pyc") and self._is_users_code(path):
            with contextlib.suppress(OSError, ValueError):
                if os.path.getmtime(source_from_cache(path)) >= os.path.getmtime(path):
                    os.remove(path)

    def _is_librarys_own(self, path: str, libraries: list[FrameType]) -> bool:
        """Whether a library chose this path in a library's folder, and was not handed it."""
        if not libraries or self._places.is_users(path):
            return False
        called = libraries[-1]  # by the user's code
        count = called.f_code.co_argcount + called.f_code.co_kwonlyargcount
        for name in called.f_code.co_varnames[:count]:
            if isinstance(value := called.f_locals.get(name), str | os.PathLike) and value:
                given = os.path.abspath(os.path.expanduser(value))
                if not self._places.is_users(given):
                    self._handed_over.add(given)
        return self._handed_over.isdisjoint([path, *map(str, Path(path).parents)])

    def _libraries_between(self, frame: FrameType | None) -> list[FrameType] | None:
        """The frames from this one up to the user's code, or to the start of a thread or worker.

        None if replaybench's code comes first, or that of a library which is being imported.
        """
        libraries = []
        while frame and not self._is_users(frame):
            code = frame.f_code
            is_import = code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"
            if is_import or code.co_filename.startswith(f"{PACKAGE}{os.sep}"):
                return None
            libraries.append(frame)
            frame = frame.f_back
        return libraries

    def _is_users(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        return not file.startswith("<") and self._is_users_code(os.path.abspath(file))

    @staticmethod
    def _caller(frame: FrameType, *helpers: str) -> FrameType:
        """The nearest frame that is in none of these modules."""
        while frame.f_back:
            name = str(frame.f_globals.get("__name__"))
            if name not in helpers and name.partition(".")[0] not in helpers:
                break
            frame = frame.f_back
        return frame


def _is_importing(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<frozen importlib")


class RecordingEnviron(os._Environ):
    """`os.environ`, which also tells the active listener what is read."""

    def __getitem__(self, name: str) -> Any:
        if (listener := Listener.active) and not listener.is_paused:
            with listener.paused():
                listener.read_variable(name, sys._getframe(1))
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        if (listener := Listener.active) and not listener.is_paused:
            with listener.paused():
                listener.list_variables(sys._getframe(1))
        return super().__iter__()


EVENTS = frozenset(
    """open os.listdir os.scandir sqlite3.connect ctypes.dlopen os.mkdir os.rename os.remove
    os.system subprocess.Popen os.putenv os.unsetenv import exec
    pathlib.Path.glob pathlib.Path.rglob""".split()
) | {SEARCH}


@functools.cache
def _install() -> None:
    """Python cannot remove an audit hook, so it is added once, and idles without a listener."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in EVENTS and (listener := Listener.active) and not listener.is_paused:
            with listener.paused():
                if frame := sys._getframe().f_back:
                    listener.hear(event, arguments, frame)

    sys.addaudithook(hook)
    os.environ.__class__ = RecordingEnviron


def listen_in_subprocess() -> None:
    """Record into the journal of the run that started this process, until the process ends."""
    listener = Listener(os.environ[JOURNAL], Path(os.environ[ROOT]))
    _install()
    Listener.active = listener
