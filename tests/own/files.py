"""The user's files by the names that records give them, as they are or as they were copied.

An entry of a record's `made_from` is a kind and a name, such as "file methods/cfg.json". A name
is relative to the project; or to a package or part that lies elsewhere, as in "<mylib>/w.py".
"""

import functools
import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from replaybench.spec.codehash import file_hash
from replaybench.spec.imports import PACKAGE, source_of
from replaybench.spec.own.places import find_elsewhere, is_users, location
from replaybench.spec.own.stricthash import strict_hash
from replaybench.util.files import digest

OBSERVED = "code", "file", "path", "folder", "variable", "package", "place"
"""The kinds of entry: a module; a file's content; whether there is a file or folder; a folder's
names; an environment variable; one of our parts; and, if a file has only an absolute name, where
the project lay."""
SCRATCH = ".work", "data/stores", "data/streams", "data/features"
OUTPUTS = "data", "results", "reports", "logs", "mlartifacts", "mlruns", "mlflow.db"
SMALL = 2**20  # bytes


@dataclass
class Copy:
    """By absolute paths. What is in neither was not copied, and is read where it lies."""

    files: dict[str, str] = field(default_factory=dict)
    """Where each one's copy is."""
    folders: dict[str, list[str]] = field(default_factory=dict)
    """The names that each one held."""
    place: str | None = None
    """For an export: that of the project at home."""


class UserFiles:
    def __init__(self, root: Path, parts: dict[str, Path], copy: Copy | None = None):
        self.root, self.parts, self.copy = root, parts, copy or Copy()
        self.anchors: dict[str, Path | None] = {
            name: path.parent for name, path in parts.items() if not path.is_relative_to(root)
        }
        self.sources: dict[Path, bytes] = {}
        """Each module as it was first read, so that a plan sees one version."""
        self.state = functools.cache(self.look_at)

    def counts(self, path: Path) -> bool:
        if path.is_relative_to(self.root) and not path.is_relative_to(PACKAGE):
            inside = path.relative_to(self.root)
            ours = any(map(inside.is_relative_to, SCRATCH))
            return not ours and (is_users(path) or not is_users(self.root))
        return is_users(path)

    def where(self, path: Path) -> Path:
        """What to read in its place. A file that has appeared since the copy is not there."""
        if copied := self.copy.files.get(str(path)):
            return Path(copied)
        if self._is_new(path) and not path.is_dir():
            return self.root / ".work" / "absent" / path.name
        return path

    def _is_new(self, path: Path) -> bool:
        for step in path, *path.parents:
            if (names := self.copy.folders.get(str(step.parent))) is not None:
                return step.name not in names and self._is_listed(step)
        return False

    def _is_listed(self, path: Path) -> bool:
        ours = path.parent == self.root and path.name in OUTPUTS
        return not (ours or re.match(r"\.|__pycache__$|.*~$", path.name))

    def names_in(self, folder: Path) -> list[str]:
        """As it is now."""
        return sorted(name for name in os.listdir(folder) if self._is_listed(folder / name))

    def source(self, path: Path) -> bytes:
        if path not in self.sources:
            self.sources[path] = self.where(path).read_bytes()
        return self.sources[path]

    def kind_of(self, path: Path) -> str | None:
        if str(path) in self.copy.folders or (path.is_dir() and not self._is_new(path)):
            return "folder"
        return "file" if self.where(path).is_file() else None

    def name_of(self, path: Path) -> str:
        """By the innermost folder that has a name."""
        tops = {f"<{name}>": top for name, top in self.anchors.items() if top} | {"": self.root}
        for name, top in sorted(tops.items(), key=lambda pair: -len(pair[1].parts)):
            if path.is_relative_to(top):
                return Path(name, path.relative_to(top)).as_posix()
        at_home = path.is_relative_to(Path.home())
        return Path("~", path.relative_to(Path.home())).as_posix() if at_home else str(path)

    def path_of(self, name: str) -> Path | None:
        if not (anchored := re.fullmatch(r"<(\w+)>/?(.*)", name)):
            return self.root / os.path.expanduser(name)
        top = self.anchor(anchored[1])
        return top / anchored[2] if top else None

    def anchor(self, name: str) -> Path | None:
        """Where the user's package of this name is, if Python can find one by itself."""
        if name not in self.anchors:
            self.anchors[name] = location(find_elsewhere(name))
        return self.anchors[name]

    def look_at(self, entry: str) -> str | None:
        """An entry's value. None stands for something that is not there."""
        kind, _, name = entry.partition(" ")
        if kind == "variable":
            return digest(os.environ[name], 16) if name in os.environ else None
        if kind == "place":
            return self.copy.place or digest(str(self.root), 16)
        if kind == "package":
            return file_hash(PACKAGE / name)[:16] if (PACKAGE / name).exists() else None
        if not (path := self.path_of(name)) or not (found := self.kind_of(path)):
            return None
        if kind == "path" or (kind == "folder") != (found == "folder"):
            return found
        if kind == "folder":
            names = self.copy.folders.get(str(path))
            return digest(self.names_in(path) if names is None else names, 16)
        if kind == "code":
            return strict_hash(path, source_of(path))
        return content_hash(self.where(path))


def content_hash(file: Path) -> str:
    state = file.stat()
    version = state.st_size, state.st_mtime_ns, state.st_ctime_ns
    return (_large_hash if state.st_size > SMALL else _hash)(file, version)


def _hash(file: Path, version: object) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:16]


_large_hash = functools.cache(_hash)
