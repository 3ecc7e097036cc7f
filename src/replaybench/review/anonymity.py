"""What would tell a reviewer who made a project."""

import contextlib
import getpass
import re
import socket
import subprocess
from pathlib import Path

from replaybench.errors import ReplaybenchError

ANYBODY = {"root", "user", "admin", "test", "ubuntu", "runner", "localhost", "jovyan"}
IMAGES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
GIT = (
    "config user.name",
    "config user.email",
    r"config --get-regexp ^remote\..*url",
    "log --format=%H",
)


def telltales(root: Path) -> dict[str, str]:
    """Each word, with what it is."""
    found = {socket.gethostname(): "this machine's name"}
    with contextlib.suppress(KeyError, OSError):  # a container may have no name for its user
        found[getpass.getuser()] = "your user name"
    found |= dict.fromkeys(map(str, (Path.home(), root)), "a path of this machine")
    for question in GIT:
        with contextlib.suppress(OSError):
            command = ["git", "-C", str(root), *question.split()]
            lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout
            words = (re.sub(r"^remote\.\S+ |\.git$", "", line) for line in lines.splitlines())
            found |= dict.fromkeys(words, "a name, remote or commit from Git")
    return {word: what for word, what in found.items() if len(word) > 3 and word not in ANYBODY}


def refuse_telltales(files: dict[str, bytes], root: Path) -> None:
    """The user's own text is theirs to change."""
    known = {word.lower(): what for word, what in telltales(root).items()}
    words = "|".join(map(re.escape, sorted(known, key=len, reverse=True))).encode()
    pattern = re.compile(rb"(?<![a-z0-9])(%s)(?![a-z0-9])" % words)
    for name, content in files.items():
        whole = name.encode().lower() + b" " + content.lower()
        if found := pattern.search(whole):
            line, word = whole.count(b"\n", 0, found.start()) + 1, found[1].decode()
            raise ReplaybenchError(
                f"{name}, at line {line}, has '{word}', which is {known[word]}. Remove it, and "
                "write the supplement again. Comments and labels can be changed without retraining."
            )
