"""What would tell a reviewer who made a project."""

import contextlib
import getpass
import io
import re
import socket
import subprocess
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError

ANYBODY = {"root", "user", "admin", "test", "ubuntu", "runner", "localhost", "jovyan"}
IMAGES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
SHORTEST_IN_BINARY = 6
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
    told = telltales(root)
    forms = {word: _spellings(word) for word in sorted(told, key=len, reverse=True)}
    pattern = re.compile(f"(?<![A-Za-z0-9])({'|'.join(forms.values())})(?![A-Za-z0-9])".encode())
    long = (form for word, form in forms.items() if len(word) >= SHORTEST_IN_BINARY)
    anywhere = re.compile(f"({'|'.join(long)})".encode())
    for name, content in files.items():
        whole = name.encode() + b" " + _unpacked(content)
        is_binary = b"\0" in whole  # where a word has no edges
        if found := pattern.search(whole) or (is_binary and anywhere.search(whole)):
            line, text = whole.count(b"\n", 0, found.start()) + 1, found[1].decode()
            what = next(told[word] for word, form in forms.items() if re.fullmatch(form, text))
            raise ReplaybenchError(
                f"{name if is_binary else f'{name}, at line {line},'} has '{text.lower()}', "
                f"which is {what}. Remove it, and write the supplement again. Comments and labels "
                "can be changed without retraining."
            )


def _spellings(word: str) -> str:
    """A pattern for a name in any case, with its words joined as in a file's or an account's."""
    if word[0] == "/":  # a path has one spelling, and every PDF has a key called /Root
        return re.escape(word)
    return "(?i:" + r"[\s._-]*".join(map(re.escape, word.split())) + ")"


def _unpacked(content: bytes) -> bytes:
    """Of a `.pt` or `.npz`. NumPy gives four bytes to each letter."""
    if zipfile.is_zipfile(file := io.BytesIO(content)):
        with zipfile.ZipFile(file) as archive:
            content = b"\0".join(map(archive.read, archive.namelist()))
    return content + b"\0" + content.replace(b"\0\0\0", b"") if b"\0" in content else content


def holds_images(file: Path, sides: set[int]) -> bool:
    """Whether it is a picture, or has an array in the shape of pictures of these sides."""
    shapes = {(side, side, 3) for side in sides} | {(3, side, side) for side in sides}
    return file.suffix.lower() in IMAGES or any(each[-3:] in shapes for each in _shapes(file))


def _shapes(file: Path) -> Iterator[tuple[int, ...]]:
    import numpy as np

    values: list[Any] = []
    with contextlib.suppress(Exception):  # what these cannot read is no plain array
        if file.suffix in (".npy", ".npz"):
            loaded = np.load(file)
            values = [loaded] if isinstance(loaded, np.ndarray) else [dict(loaded)]
        elif file.suffix in (".pt", ".pth", ".safetensors"):
            import torch
            from safetensors.torch import load_file

            values = [load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu")]
    for value in values:
        if isinstance(value, dict | list | tuple):
            values += value.values() if isinstance(value, dict) else value
        elif hasattr(value, "shape"):
            yield tuple(value.shape)
