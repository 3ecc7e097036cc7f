"""Find what must not be in an anonymous supplement: identifying words, and images."""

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

COMMON_NAMES = {"root", "user", "admin", "test", "ubuntu", "runner", "localhost", "jovyan"}
IMAGES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
SHORTEST_IN_BINARY = 6  # letters; a shorter word would be found in random bytes
GIT_QUERIES = (
    "config user.name",
    "config user.email",
    r"config --get-regexp ^remote\..*url",
    "log --format=%H",
)


def identifying_words(root: Path) -> dict[str, str]:
    """Return the names, paths and commits that identify a project's author, with what each is."""
    found = {socket.gethostname(): "this machine's name"}
    with contextlib.suppress(KeyError, OSError):  # a container may have no name for its user
        found[getpass.getuser()] = "your user name"
    found |= dict.fromkeys(map(str, (Path.home(), root)), "a path of this machine")
    for query in GIT_QUERIES:
        with contextlib.suppress(OSError):
            command = ["git", "-C", str(root), *query.split()]
            lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout
            words = (re.sub(r"^remote\.\S+ |\.git$", "", line) for line in lines.splitlines())
            found |= dict.fromkeys(words, "a name, remote or commit from Git")
    return {
        word: what for word, what in found.items() if len(word) > 3 and word not in COMMON_NAMES
    }


def require_anonymous(files: dict[str, bytes], root: Path) -> None:
    """Raise an error, with the file and line, if any name or content identifies the author."""
    words = identifying_words(root)
    patterns = {word: _pattern(word) for word in sorted(words, key=len, reverse=True)}
    any_word = "|".join(patterns.values())
    any_long_word = "|".join(patterns[word] for word in patterns if len(word) >= SHORTEST_IN_BINARY)
    in_text = re.compile(f"(?<![A-Za-z0-9])({any_word})(?![A-Za-z0-9])".encode())
    in_binary = re.compile(f"({any_long_word})".encode())  # where words have no boundaries
    for name, content in files.items():
        searched = name.encode() + b" " + _searchable(content)
        is_binary = b"\0" in searched
        found = in_text.search(searched) or (is_binary and in_binary.search(searched))
        if not found:
            continue
        text = found[1].decode()
        what = next(words[word] for word in patterns if re.fullmatch(patterns[word], text))
        line = searched.count(b"\n", 0, found.start()) + 1
        where = name if is_binary else f"{name}, at line {line},"
        raise ReplaybenchError(
            f"{where} has '{text.lower()}', which is {what}. Remove it, and write the supplement "
            "again. Comments and labels can be changed without retraining."
        )


def _pattern(word: str) -> str:
    """Return a regex for a name in any case, with its words joined by any separator or none."""
    if word[0] == "/":  # a path has one spelling, and every PDF has a key called /Root
        return re.escape(word)
    return "(?i:" + r"[\s._-]*".join(map(re.escape, word.split())) + ")"


def _searchable(content: bytes) -> bytes:
    """Unzip a `.pt` or `.npz`, and add a copy in which NumPy's four-byte letters are readable."""
    file = io.BytesIO(content)
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            content = b"\0".join(map(archive.read, archive.namelist()))
    return content + b"\0" + content.replace(b"\0\0\0", b"") if b"\0" in content else content


def holds_images(file: Path, sides: set[int]) -> bool:
    """Return whether a file is an image, or has an array shaped like RGB images of these sizes."""
    shapes = {(side, side, 3) for side in sides} | {(3, side, side) for side in sides}
    return file.suffix.lower() in IMAGES or any(each[-3:] in shapes for each in _array_shapes(file))


def _array_shapes(file: Path) -> Iterator[tuple[int, ...]]:
    import numpy as np

    values: list[Any] = []
    with contextlib.suppress(Exception):  # a file that these cannot read is no plain array
        if file.suffix in (".npy", ".npz"):
            loaded = np.load(file)
            values = [loaded] if isinstance(loaded, np.ndarray) else [dict(loaded)]
        elif file.suffix in (".pt", ".pth", ".safetensors"):
            import torch
            from safetensors.torch import load_file

            values = [load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu")]
    for value in values:  # the list grows by the contents of each container
        if isinstance(value, dict | list | tuple):
            values += value.values() if isinstance(value, dict) else value
        elif hasattr(value, "shape"):
            yield tuple(value.shape)
