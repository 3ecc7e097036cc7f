"""Name the user's files as records do, and hash each input of a run.

An entry of a record's `made_from` is a kind and a name, such as "file methods/cfg.json". A name
is relative to the project; or to a package or plugin that lies elsewhere, as in "<mylib>/w.py".
"""

import functools
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from replaybench.provenance.codehash import file_hash
from replaybench.provenance.imports import PACKAGE, Disk
from replaybench.provenance.libraries import Places, find_top_level
from replaybench.provenance.stricthash import strict_hash
from replaybench.util.files import digest

OBSERVED = "code", "file", "cache", "path", "link", "folder", "variable", "package", "place"
"""The kinds of entry that are found by watching a run. Each hashes:

- code, file: a module's syntax; a file's bytes.
- cache: the bytes of a file that the run makes if it is missing.
- path, link: whether there is a file or a folder; where a link leads (only in older records).
- folder: the names in a folder.
- variable: an environment variable or, if the name ends in "*", all that start with it.
- package: a built-in plugin that the user's code imports.
- place: the project's path. A run that read a file by its absolute path has this entry, since that
  file may not be the one that a moved project would read.
"""
OUTPUTS = "data", "results", "reports", "logs", "mlartifacts", "mlruns", "mlflow.db"
SMALL_FILE_BYTES = 2**20
WITHOUT = " // "
"""Separates a folder's name from the names that its listing leaves out, since the run wrote them:
"folder logs // run#.txt" is the listing of logs/ without run1.txt, run2.txt and so on."""
SET_FOR_JOBS = re.compile(
    r"REPLAYBENCH_|SLURM|CUDA_VISIBLE_DEVICES$|PYTHONPATH$|TMPDIR$|.*_THREADS$"
)
"""Variables that we, Snakemake or Slurm set for each job. A record has the values that the user's
own command saw."""


@dataclass
class Snapshot:
    """The user's code as it was when a build began."""

    files: dict[str, str] = field(default_factory=dict)
    """By absolute path, where each file's copy is. Any other file is read in place."""
    variables: dict[str, str] | None = None
    """The hashes of the variables in `SET_FOR_JOBS`."""
    place: str | None = None
    """In an export: the hash of the original project's path."""
    commit: dict[str, Any] = field(
        default_factory=lambda: {"commit": None, "uncommitted_code": None}
    )
    """The project's Git commit, and whether its code differed from that."""


class UserFiles(Disk):
    """A project's files: their names in records, their sources and their hashes."""

    def __init__(self, root: Path, plugins: dict[str, Path], snapshot: Snapshot | None = None):
        self.root = root
        self.plugins = plugins
        """Each user plugin's file, by the plugin's name."""
        self.snapshot = snapshot or Snapshot()
        self.anchors: dict[str, Path | None] = {
            name: path.parent for name, path in plugins.items() if not path.is_relative_to(root)
        }
        """The folder that each "<name>" stands for: a plugin's or package's outside the project."""
        self.sources: dict[Path, bytes] = {}
        """Each module as it was first read, so that a plan sees one version."""
        self.environment = dict(os.environ)
        """The environment before any plugin could change it."""
        self.has_imported_helpers = False
        """Whether a plugin's `ABOUT` needed a module of the user's to be imported here. That code
        may have patched this process, so no run may then train in it."""
        self.cached_hash = functools.cache(self.current_hash)

    @functools.cached_property
    def places(self) -> Places:
        """The folders of libraries, as opposed to the user's."""
        return Places(self.root)

    def _copy_of(self, path: Path) -> Path:
        """Return the file's copy in the snapshot, or else the file itself."""
        return self.root / self.snapshot.files.get(str(path), path)

    def _is_listed(self, path: Path) -> bool:
        ours = path.parent == self.root and path.name in OUTPUTS
        return not (ours or re.match(r"\.|__pycache__$|.*~$", path.name))

    def listed(self, folder: Path, names: Iterable[str]) -> list[str]:
        """Return a folder's names, sorted, less hidden files, backups and our own outputs."""
        return sorted(name for name in names if self._is_listed(folder / name))

    def names_in(self, folder: Path) -> list[str]:
        """List a folder now, and return the names that `listed` keeps."""
        return self.listed(folder, os.listdir(folder))

    def source(self, path: Path) -> bytes:
        """Return a module's source as it was first read, from the snapshot if that has it."""
        if path not in self.sources:
            self.sources[path] = self._copy_of(path).read_bytes()
        return self.sources[path]

    def kind_of(self, path: Path) -> str | None:
        """Return "file", "folder", or None if there is neither at this path."""
        if path.is_dir():
            return "folder"
        return "file" if self._copy_of(path).is_file() else None

    def name_of(self, path: Path) -> str:
        """Return a path's name in records: relative to the nearest anchor, the project or "~"."""
        tops = {f"<{name}>": top for name, top in self.anchors.items() if top} | {"": self.root}
        for name, top in sorted(tops.items(), key=lambda pair: -len(pair[1].parts)):
            if path.is_relative_to(top):
                return Path(name, path.relative_to(top)).as_posix()
        at_home = path.is_relative_to(Path.home())
        return Path("~", path.relative_to(Path.home())).as_posix() if at_home else str(path)

    def path_of(self, name: str) -> Path | None:
        """Return the path that a name in a record stands for; None if its package is missing."""
        name = name.partition(WITHOUT)[0]
        anchored = re.fullmatch(r"<(\w+)>/?(.*)", name)
        if not anchored:
            return self.root / os.path.expanduser(name)
        top = self.anchor(anchored[1])
        return top / anchored[2] if top else None

    def anchor(self, name: str) -> Path | None:
        """Return where the user's package of this name is, if Python can find one by itself."""
        if name not in self.anchors:
            self.anchors[name] = self.places.location(find_top_level(name))
        return self.anchors[name]

    def current_hash(self, entry: str) -> str | None:
        """Return the value that an entry of `made_from` would have now, or None if it is absent."""
        kind, _, name = entry.partition(" ")
        if kind == "variable":
            return self._variable_hash(name)
        if kind == "place":
            return self.snapshot.place or digest(str(self.root), 16)
        if kind == "package":
            return file_hash(PACKAGE / name)[:16] if (PACKAGE / name).exists() else None
        path = self.path_of(name)
        found = self.kind_of(path) if path else None
        if not path or not found:
            return None
        if kind == "link":
            return digest(os.readlink(path), 16) if path.is_symlink() else found
        has_changed_type = (kind == "folder") != (found == "folder")
        if kind == "path" or has_changed_type:
            return found
        if kind == "folder":
            return listing_hash(self.names_in(path), name.split(WITHOUT)[1:])
        if kind == "code":
            return strict_hash(path, self.source(path))
        return content_hash(path if path.is_file() else self._copy_of(path))

    def _variable_hash(self, name: str) -> str | None:
        if name.endswith("*"):
            matching = sorted(
                (key, value)
                for key, value in self.environment.items()
                if key.startswith(name[:-1]) and not SET_FOR_JOBS.match(key)
            )
            return digest(matching, 16) if matching else None
        if self.snapshot.variables is not None and SET_FOR_JOBS.match(name):
            return self.snapshot.variables.get(name)
        return digest(self.environment[name], 16) if name in self.environment else None


def name_pattern(name: str) -> str:
    """Return a file's name with "#" for each number, so that it fits any seed's or day's."""
    return re.sub(r"\d+", "#", name)


def listing_hash(names: list[str], left_out: list[str]) -> str:
    """Return the hash of a folder's sorted names, less those that fit these patterns."""
    return digest([name for name in names if name_pattern(name) not in left_out], 16)


def content_hash(file: Path) -> str:
    """Return the hash of a file's bytes. A large file's is cached until the file changes."""
    state = file.stat()
    version = state.st_size, state.st_mtime_ns, state.st_ctime_ns
    return (_large_hash if state.st_size > SMALL_FILE_BYTES else _hash)(file, version)


def _hash(file: Path, version: object) -> str:
    """Hash a file. `version` only serves as a part of the cache's key."""
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:16]


_large_hash = functools.cache(_hash)
