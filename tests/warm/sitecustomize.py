"""Have `server.py` run this command, in a fork that has the large libraries imported already.

This process stands in for the fork: it passes signals on, ends as the fork does, and takes the fork
with it if it is killed.
"""

import os
import sys


def hand_over(address, command):
    import json
    import signal
    import socket

    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    socket.send_fds(connection, [b"!"], [0, 1, 2])
    asked = {"command": command, "folder": os.getcwd(), "variables": dict(os.environ)}
    connection.sendall(json.dumps(asked | {"path": sys.path}).encode() + b"\n")
    answers = connection.makefile()
    fork = int(answers.readline())
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, _: os.kill(fork, number))
    if (status := int(answers.readline())) < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


words = [word for word in sys.orig_argv[1:] if word not in ("-P", "-m")]
program = os.path.basename(words[0]) if words else ""
if program.partition(".")[0] in ("snakemake", "replaybench") and "WARM_SERVER" in os.environ:
    if "-m" in sys.orig_argv or os.path.dirname(words[0]) == os.path.dirname(sys.executable):
        hand_over(os.environ["WARM_SERVER"], [program, *words[1:]])
