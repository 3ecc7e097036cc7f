"""Train one run in a fresh process, so that nothing that a user's plugin does reaches another run.

`RunProcess` is the worker's side, and `main` is what the new process runs. That sends its log
records and then its outcome, and stops at a checkpoint if the worker sends it anything.
"""

import atexit
import contextlib
import copyreg
import functools
import importlib
import io
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, fields
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

from replaybench.core.inputs import Images
from replaybench.engine.peak_memory import PeakMemory
from replaybench.errors import ReplaybenchError, explain
from replaybench.plan.runs import Run
from replaybench.plugins import registry
from replaybench.provenance.codehash import code_hash
from replaybench.provenance.imports import FOLDERS
from replaybench.provenance.revision import core_edits
from replaybench.runner import fork_server
from replaybench.runner.devices import keep_freed_memory
from replaybench.runner.failures import FailureLog, ProcessDiedError
from replaybench.runner.paths import RunPaths
from replaybench.runner.progress import Timing
from replaybench.runner.run_log import open_log
from replaybench.runner.session import RunSession
from replaybench.runner.watchdog import Watchdog
from replaybench.util.console import stop_request
from replaybench.util.processes import exit_now

Send = Callable[[str, Any], None]


class StoppedError(ReplaybenchError):
    """A signal has stopped a run's process, which has saved the run if it could."""

    def __init__(self, number: int):
        super().__init__(f"it was stopped ({signal.strsignal(number)})")
        self.signal = number


@dataclass
class RunRequest:
    """All that the new process needs to know: of its run, and of this process's state."""

    paths: RunPaths
    shares_gpu: bool
    eager: bool
    failures: FailureLog | None
    """Given if the run is unattended: its output then goes to its log, and a hang is added here."""
    deadline: float | None

    def __post_init__(self) -> None:
        self.root, self.snapshot = registry.user_files().root, registry.user_files().snapshot
        self.plugins: dict[str, list[str]] = {}
        if any(run.user_plugins for run in (self.paths.run, *self.paths.run.ancestors)):
            for kind, path in registry.user_plugin_files():
                self.plugins.setdefault(f"{kind}s", []).append(str(path))
        self.processes_on_gpu = Images.processes
        streams = "stdout", "stderr"
        self.redirected = [n for n in streams if getattr(sys, n) is not getattr(sys, f"__{n}__")]
        """The streams that are not the process's own, as in a notebook."""


def _pickle_run(run: Run) -> tuple[Any, ...]:
    """Pickle a run without its cached properties, which may hold the user's classes."""
    return functools.partial(
        Run, **{each.name: getattr(run, each.name) for each in fields(run)}
    ), ()


copyreg.pickle(Run, _pickle_run)


class RunProcess:
    """A run that is being trained in a process of its own. A worker uses it like a `RunSession`."""

    def __init__(self, request: RunRequest):
        self.paths, self.timing = request.paths, Timing()
        self._outcome: tuple[str, Any] = "died", None
        self._run, self._status = fork_server.fork()
        self._run.send((os.getcwd(), dict(os.environ), sys.path))
        self._run.send(request)

    def wait(self, seconds: float | None) -> None:
        """Wait until the process has something to say, for this long at most."""
        wait([self._run, self._status], seconds)

    def advance(self) -> bool:
        """Pass on the process's messages. Return whether the run has ended, or raise its error."""
        has_exited = self._status.poll()
        with contextlib.suppress(EOFError, ConnectionResetError):
            while self._run.poll():
                kind, content = self._run.recv()
                if kind == "log":
                    name, level, message = content
                    logging.getLogger(name).log(level, "%s", message)
                elif kind in ("stdout", "stderr"):
                    getattr(sys, kind).write(content)
                elif kind == "timing":
                    self.timing = content
                else:
                    self._outcome = kind, content
        if not has_exited:
            return False
        kind, content = self._outcome
        if kind == "error":
            raise _unpack_error(*content)
        if kind == "signal":
            raise StoppedError(content)
        if kind == "died":
            raise ProcessDiedError(self._exit_status())
        return True

    def stop(self) -> None:
        """Have the run saved, and wait for its process to end."""
        with contextlib.suppress(OSError):
            self._run.send("stop")
        with contextlib.suppress(StoppedError):
            while not self.advance():
                self.wait(None)

    def close(self) -> None:
        """Kill the process and all that it has started, if it is still there."""
        self._run.close()
        self._status.close()

    def _exit_status(self) -> int:
        try:
            return int(self._status.recv())
        except (EOFError, ConnectionResetError):
            return -signal.SIGKILL


def warm_up() -> None:
    """Do once, in the fork server, the slow work that every run would otherwise repeat."""
    importlib.import_module("torch._dynamo")  # which the first optimiser imports
    core_edits()
    code_hash(*(plugin.path for kind in FOLDERS for plugin in registry.every(kind).values()))
    registry.user_files().places.library_names()


def main(connection: Connection) -> NoReturn:
    """Train the run that a `RunProcess` asks for, tell it the outcome, and end the process."""
    lock = threading.RLock()

    def send(kind: str, content: Any) -> None:
        with lock, contextlib.suppress(OSError):
            connection.send((kind, content))

    process = os.getpid()
    try:
        folder, variables, sys.path[:] = connection.recv()
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
        sys.path_importer_cache.clear()
        del sys.argv[1:]  # a plugin that parses arguments must not see the worker's
        atexit._clear()
        request = connection.recv()
        with stop_request(when_closed=connection.fileno()) as stop:
            try:
                _train(request, stop, send)
                send("ended", None)
            except BaseException as error:
                if os.getpid() != process:  # a fork that the plugin made is ending
                    os._exit(0 if isinstance(error, SystemExit) and not error.code else 1)
                send("error", _pack_error(error))
    except SystemExit as ending:  # with which `stop_request` answers a signal
        send("signal", int(ending.code or 0) - 128)
    except BaseException as error:
        send("error", _pack_error(error))
    with contextlib.suppress(Exception):
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    exit_now(0)


def _train(request: RunRequest, stop: threading.Event, send: Send) -> None:
    paths, watchdog = request.paths, None
    if request.failures:
        minutes = paths.project.machine.hang_minutes
        watchdog = Watchdog(request.failures, minutes, request.deadline)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # so that `input()` fails, and does not hang
    else:
        for name in request.redirected:
            setattr(sys, name, _ForwardedStream(name, send))
    logger = logging.getLogger("replaybench")
    logger.handlers, logger.propagate = [_ForwardingHandler(send)], False
    logger.setLevel(logging.DEBUG)
    keep_freed_memory()
    PeakMemory.is_training_process = True
    Images.processes = request.processes_on_gpu
    registry.register_user_plugins(request.root, request.plugins, request.snapshot)
    recorder = registry.recorder_for(registry.of_run(paths.run.settings))
    atexit.register(recorder.close)
    _until_exit.enter_context(recorder.recording())
    if watchdog:
        _until_exit.enter_context(watchdog.watching(paths, open_log(paths.log)))
    session = RunSession(paths, request.shares_gpu, request.eager, recorder)
    try:
        while not session.ended:
            if watchdog:
                watchdog.begin_step()
            if stop.is_set():
                session.stop()
                return
            session.advance()
    finally:
        send("timing", session.timing)


_until_exit = contextlib.ExitStack()
"""Never closed, so that a plugin's threads and exit handlers still find its modules."""


class _ForwardingHandler(logging.Handler):
    def __init__(self, send: Send):
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send("log", (record.name, record.levelno, self.format(record)))


class _ForwardedStream(io.TextIOBase):
    def __init__(self, name: str, send: Send):
        self._name, self._send = name, send

    def write(self, text: str) -> int:
        self._send(self._name, text)
        return len(text)

    def fileno(self) -> int:
        return 1 if self._name == "stdout" else 2


def _pack_error(error: BaseException) -> tuple[Any, ...]:
    """Return an error in a form that the worker can rebuild without importing the user's code."""
    modules = "builtins", "torch", "replaybench.errors"
    kind = next(each for each in type(error).__mro__ if each.__module__ in modules)
    attributes = {k: v for k, v in vars(error).items() if k in ("needed", "made_from")}
    if isinstance(error, OSError):
        attributes["errno"] = error.errno
    attributes["explanation"] = explain(error)
    if not isinstance(error, ReplaybenchError):
        trace = "".join(traceback.format_exception(error))
        attributes["__notes__"] = [f"In the run's process:\n{trace}"]
    cause = _pack_error(error.__cause__) if error.__cause__ else None
    return kind, str(error), attributes, cause


def _unpack_error(kind: Any, message: str, attributes: dict[str, Any], cause: Any) -> BaseException:
    if issubclass(kind, UnicodeError | BaseExceptionGroup):  # which need more than a message
        kind = RuntimeError
    error: BaseException = kind.__new__(kind)
    error.args = (message,)
    for name, value in attributes.items():
        setattr(error, name, value)
    error.__cause__ = _unpack_error(*cause) if cause else None
    return error
