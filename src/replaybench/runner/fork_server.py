"""Start a fresh process in milliseconds, by forking a server that has imported torch.

The server has never trained, started CUDA or run a user's code. For each run it forks a monitor,
which forks the run's process, reports how that ended, and kills it if the caller dies.
`multiprocessing`'s own fork server would not do: it runs the caller's script again in each process,
and a plugin's own pools would be served by it too.
"""

import contextlib
import functools
import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import NoReturn

from replaybench.util.console import STOP_SIGNALS
from replaybench.util.processes import exit_now

_server: socket.socket | None = None
"""This process's socket to its server. The server ends when that is closed."""


def fork() -> tuple[Connection, Connection]:
    """Start a process that runs `run_process.main`, with this one's standard streams.

    Returns a connection to it, and another on which its exit status arrives. Closing the second
    kills the process.
    """
    ours, theirs = socket.socketpair()
    status, monitors = socket.socketpair()
    with theirs, monitors:
        descriptors = [theirs.fileno(), monitors.fileno(), 0, 1, 2]
        try:
            socket.send_fds(_server or _start_new_python(), [b"!"], descriptors)
        except ConnectionError:  # the server has been killed
            socket.send_fds(_start_new_python(), [b"!"], descriptors)
    return Connection(ours.detach()), Connection(status.detach())


def start_early() -> None:
    """Start the server if there is none, so that it imports torch while this process does."""
    if _server is None:
        _start_new_python()


def start_by_forking() -> None:
    """Make the server from this process, which has imported torch and has not used it yet."""
    global _server
    ours, theirs = socket.socketpair()
    sys.stdout.flush()
    if os.fork() == 0:
        ours.close()
        serve(theirs.detach(), warm_now=False)
    theirs.close()
    _server = ours


def _start_new_python() -> socket.socket:
    global _server
    _server, theirs = socket.socketpair()
    code = f"import sys; sys.path[:] = {sys.path!a}; from {__name__} import serve; "
    with theirs:
        command = [sys.executable, "-c", f"{code}serve({theirs.fileno()})"]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
    threading.Thread(target=process.wait, daemon=True).start()
    return _server


def serve(descriptor: int, warm_now: bool = True) -> NoReturn:
    """Be the server, until the socket with this descriptor is closed.

    Unless `warm_now`, it does its slow imports only at the first request.
    """
    for number in (*STOP_SIGNALS, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)
    requests = socket.socket(fileno=descriptor)
    try:
        if warm_now:
            _warm_up()
        while descriptors := socket.recv_fds(requests, 1, 5)[1]:
            _warm_up()
            if os.fork() == 0:
                requests.close()
                _monitor(*descriptors)
            for each in descriptors:
                os.close(each)
    except BaseException:
        traceback.print_exc()
    os._exit(0)


@functools.cache
def _warm_up() -> None:
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check starts CUDA's driver
    importlib.import_module("replaybench.runner.run_process").warm_up()
    gc.freeze()


def _monitor(run: int, status: int, *streams: int) -> NoReturn:
    """Fork a run's process, and send its exit status. Kill it if the caller closes `status`."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    process = os.fork()
    if process == 0:
        os.close(status)
        os.set_inheritable(run, False)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.modules["replaybench.runner.run_process"].main(Connection(run))
    os.close(run)
    caller = Connection(status)

    def end_with_caller() -> None:
        caller.poll(None)
        exit_now(0)

    threading.Thread(target=end_with_caller, daemon=True).start()
    exit_status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    with contextlib.suppress(OSError):
        caller.send(exit_status)
    os._exit(0)
