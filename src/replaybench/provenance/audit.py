"""Log what the user's code reads and writes, in a run's process and in all that it starts.

One audit hook (PEP 578) and a recording `os.environ` append events to a journal, which
`plugins/run_inputs.py` reads. A read is left out only because of who made it: replaybench, or a
library that is being imported or is using its own files.

Each line of the journal is JSON, `[kind, name, detail]`. The kinds are:

- `file`, `folder`: the path was read or listed. The detail is its version or its names.
- `write`: the path was written, made or removed.
- `code`, `package`: a module of the user's, or of replaybench, was run.
- `import`: the user's code looked for a top-level module.
- `command`, `argument`: a program was started; a file that its command line names.
- `variable`, `library variable`: the user's code, or a library that it called, read a variable.
- `all variables`: the module of this name went through the whole environment.
- `set`: a variable was set or removed.
"""

import contextlib
import functools
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.util import source_from_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from replaybench.provenance.imports import PACKAGE
from replaybench.provenance.libraries import Places

JOURNAL_VARIABLE = "REPLAYBENCH_JOURNAL"
ROOT_VARIABLE = "REPLAYBENCH_JOURNAL_ROOT"
FIND_MODULE_EVENT = "replaybench.find_module"
"""An audit event of our own, since `importlib.import_module` raises none."""
EVENTS = frozenset(
    f"""open os.listdir os.scandir sqlite3.connect ctypes.dlopen os.mkdir os.rename os.remove
    os.system subprocess.Popen os.putenv os.unsetenv import exec pathlib.Path.glob
    pathlib.Path.rglob {FIND_MODULE_EVENT}""".split()
)
WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
KERNEL_FOLDERS = "/proc/", "/sys/"  # their files describe the machine, and differ at each read
ENVIRONMENT_HELPERS = "os", "posixpath", "collections.abc", "_collections_abc"
Version = list[int] | None


def version_of(path: str | Path) -> Version:
    """Return a file's size, mtime and ctime, or None if there is no such file."""
    if not os.path.isfile(path):
        return None
    state = os.stat(path)
    return [state.st_size, state.st_mtime_ns, state.st_ctime_ns]


class AuditLog:
    """Appends what the user's code does to a journal file, each event once."""

    active: "AuditLog | None" = None

    def __init__(self, journal: str, root: Path):
        self._journal, self._root = journal, root
        self._places = Places(root)
        self._is_users_code = functools.cache(self._places.is_users_code)
        self._logged: set[tuple[str, str]] = set()
        self._passed_to_libraries: set[str] = set()
        self._listing_at: tuple[CodeType, int] | None = None
        """The line that last iterated over the environment. Its reads are not logged one by one."""
        self._thread = threading.local()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Record within this, here and in any Python process that is started meanwhile."""
        startup = str(Path(__file__).with_name("startup"))  # has a `sitecustomize` module
        path = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
        added = {
            JOURNAL_VARIABLE: self._journal,
            ROOT_VARIABLE: str(self._root),
            "PYTHONPATH": path,
        }
        earlier = {name: os.environ[name] for name in added if name in os.environ}
        outer = AuditLog.active
        os.environ.update(added)
        _install()
        AuditLog.active = self
        try:
            yield
        finally:
            AuditLog.active = outer
            for name in added:
                os.environ.pop(name, None)
            os.environ.update(earlier)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Record nothing that this thread does within this."""
        before = self.is_paused
        self._thread.paused = True
        try:
            yield
        finally:
            self._thread.paused = before

    @property
    def is_paused(self) -> bool:
        """Whether this thread is within `paused`."""
        return getattr(self._thread, "paused", False)

    def on_event(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        """Record one of Python's audit events, which `frame` has caused."""
        if event in ("import", FIND_MODULE_EVENT):
            caller = self._caller(frame, "importlib", "replaybench.plugins.loader")
            if "." not in arguments[0] and self._is_users(caller):
                self._append("import", arguments[0])
        elif event in ("os.putenv", "os.unsetenv"):
            self._append("set", os.fsdecode(arguments[0]))
        elif (libraries := self._libraries_between(frame)) is None:
            return
        elif event == "exec":
            self._append_module(arguments[0], libraries)
        elif event in ("os.system", "subprocess.Popen"):
            words = arguments[1] if event == "subprocess.Popen" else arguments[:1]
            self._append_command([os.fsdecode(word) for word in words])
        elif event.startswith("pathlib."):  # which does not try to list a folder that is absent
            folder = arguments[0] / os.path.dirname(re.split(r"[*?[]", str(arguments[1]))[0])
            if not os.path.isdir(folder):
                self._append_path("os.listdir", (folder,), libraries)
        else:
            self._append_path(event, arguments, libraries)

    def on_variable_read(self, name: str, frame: FrameType) -> None:
        """Record that `frame` asks for an environment variable."""
        caller = self._caller(frame, *ENVIRONMENT_HELPERS)
        if self._is_users(caller):
            if self._listing_at != (caller.f_code, caller.f_lineno):
                self._append("variable", name)
        elif caller.f_globals.get("__name__") != "subprocess":
            if ("library variable", name) not in self._logged and self._libraries_between(frame):
                self._append("library variable", name)

    def on_variables_listed(self, frame: FrameType) -> None:
        """Record that `frame` goes through all environment variables."""
        caller = self._caller(frame, *ENVIRONMENT_HELPERS)
        if self._is_users(caller):
            self._listing_at = caller.f_code, caller.f_lineno
            self._append("all variables", caller.f_code.co_filename)

    def _append(self, kind: str, name: str, detail: Any = None) -> None:
        if (kind, name) not in self._logged:
            self._logged.add((kind, name))
            with contextlib.suppress(FileNotFoundError):  # this process has outlived its run
                journal = os.open(self._journal, os.O_WRONLY | os.O_APPEND)
                os.write(journal, f"{json.dumps([kind, name, detail])}\n".encode())
                os.close(journal)

    def _append_module(self, code: Any, libraries: list[FrameType]) -> None:
        file = os.path.abspath(getattr(code, "co_filename", "/"))
        if file.endswith(".py") and os.path.isfile(file):
            if Path(file).is_relative_to(PACKAGE):
                self._append("package", file)
            elif self._is_users_code(file):
                others = [frame for frame in libraries if not _is_importing(frame)]
                if not self._is_librarys_own(file, others):
                    self._append("code", file, version_of(file))

    def _append_command(self, words: list[str]) -> None:
        """Log a command and the files that it names, since no hook sees into another program."""
        command = " ".join(words)
        self._append("command", command)
        for word in {*words, *re.findall(r"[^\s=<>|;&'\"()]+", command)}:
            path = os.path.abspath(os.path.expanduser(word))
            is_tool = os.access(path, os.X_OK) and not self._places.is_users(path)
            if os.path.isfile(path) and not is_tool and not path.startswith(KERNEL_FOLDERS):
                self._append("argument", path, version_of(path))

    def _append_path(
        self, event: str, arguments: tuple[Any, ...], libraries: list[FrameType]
    ) -> None:
        given = arguments[1] if event == "os.rename" else arguments[0] or "."
        if not isinstance(given, str | bytes | os.PathLike):
            return
        given = os.fsdecode(given)
        if event == "sqlite3.connect" and given.startswith("file:"):
            given = given.removeprefix("file:").partition("?")[0]
        path = os.path.abspath(given)
        if event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & WRITE_FLAGS):
            self._append("write", path)
        elif event == "os.mkdir":
            if not os.path.exists(path):
                self._append("write", path)
        elif libraries and _is_importing(libraries[0]):
            self._remove_stale_bytecode(path)
        elif path.startswith(KERNEL_FOLDERS) or self._is_librarys_own(path, libraries):
            return
        elif event in ("os.listdir", "os.scandir"):
            if ("folder", path) not in self._logged:
                self._append("folder", path, os.listdir(path) if os.path.isdir(path) else None)
        elif os.path.isfile(path):
            self._append("file", path, version_of(path))
        elif event == "sqlite3.connect":  # which creates the file
            self._append("write", path)
        elif event == "open" and not os.path.exists(path):
            self._append("file", path)

    def _remove_stale_bytecode(self, path: str) -> None:
        """Delete a user's outdated .pyc. Python's own check misses an edit within one second."""
        if path.endswith(".pyc") and self._is_users_code(path):
            with contextlib.suppress(OSError, ValueError):
                if os.path.getmtime(source_from_cache(path)) >= os.path.getmtime(path):
                    os.remove(path)

    def _is_librarys_own(self, path: str, libraries: list[FrameType]) -> bool:
        """Return whether a library chose this path in a library's folder, and was not given it."""
        if not libraries or self._places.is_users(path):
            return False
        called = libraries[-1]  # by the user's code
        count = called.f_code.co_argcount + called.f_code.co_kwonlyargcount
        for name in called.f_code.co_varnames[:count]:
            if isinstance(value := called.f_locals.get(name), str | os.PathLike) and value:
                given = os.path.abspath(os.path.expanduser(value))
                if not self._places.is_users(given):
                    self._passed_to_libraries.add(given)
        return self._passed_to_libraries.isdisjoint([path, *map(str, Path(path).parents)])

    def _libraries_between(self, frame: FrameType | None) -> list[FrameType] | None:
        """Return the frames from this one up to the user's code, or to the start of the thread.

        Return None if replaybench's code comes first, or that of a library being imported.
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
        """Return the nearest frame that is in none of these modules."""
        while frame.f_back:
            name = str(frame.f_globals.get("__name__"))
            if name not in helpers and name.partition(".")[0] not in helpers:
                break
            frame = frame.f_back
        return frame


def _is_importing(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<frozen importlib")


def _report(handler: Callable[..., None], *arguments: Any) -> None:
    """Call a handler of the active log, adding the frame that called our hook as last argument."""
    audit_log = AuditLog.active
    if audit_log and not audit_log.is_paused and (frame := sys._getframe(1).f_back):
        with audit_log.paused():
            handler(audit_log, *arguments, frame)


class RecordingEnviron(os._Environ):
    """`os.environ`, which also tells the active `AuditLog` what is read."""

    def __getitem__(self, name: str) -> Any:
        _report(AuditLog.on_variable_read, name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        _report(AuditLog.on_variables_listed)
        return super().__iter__()


@functools.cache
def _install() -> None:
    """Add the audit hook, once. Python cannot remove it, so it idles while no log is active."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in EVENTS:
            _report(AuditLog.on_event, event, arguments)

    sys.addaudithook(hook)
    os.environ.__class__ = RecordingEnviron


def record_in_subprocess() -> None:
    """Record into the journal of the run that started this process, until the process ends."""
    AuditLog.active = AuditLog(os.environ[JOURNAL_VARIABLE], Path(os.environ[ROOT_VARIABLE]))
    _install()
