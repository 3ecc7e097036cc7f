"""The workflow's tests start hundreds of processes, and each would spend seconds on imports. This
imports the libraries once, and forks for each. replaybench itself is always imported afresh."""

import atexit
import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
import traceback

LIBRARIES = """torch torch._dynamo snakemake.cli snakemake.workflow scipy.stats seaborn
    sklearn.datasets pydantic jinja2 typer rich.progress ruamel.yaml safetensors.torch psutil"""


def run(asked):
    os.chdir(asked["folder"])
    os.environ.clear()
    os.environ.update(asked["variables"])
    sys.path[:], sys.argv[:] = asked["path"], asked["command"]
    sys.path_importer_cache.clear()
    status, os.fsync = 0, lambda file: None  # no test cuts the power
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        status = traceback.format_exc()
    if not isinstance(status, int):
        print(status, file=sys.stderr)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status if isinstance(status, int) else 1)


def attend(connection):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(connection, 1, 3)[1]
    asked = json.loads(connection.makefile().readline())
    if not (fork := os.fork()):
        os.setpgid(0, 0)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        os.closerange(min(streams), max(streams) + 1)
        connection.close()
        return run(asked)
    for stream in streams:
        os.close(stream)
    connection.sendall(f"{fork}\n".encode())

    def kill_with_its_stand_in():
        connection.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(fork, signal.SIGKILL)

    threading.Thread(target=kill_with_its_stand_in, daemon=True).start()
    connection.sendall(f"{os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])}\n".encode())
    os._exit(0)


if __name__ == "__main__":
    server = socket.socket(fileno=int(sys.argv[1]))
    for name in LIBRARIES.split():
        importlib.import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:
        with server.accept()[0] as accepted:
            if not os.fork():
                server.close()
                attend(accepted)
