"""The user's files by the names that records give them, and the hash of each input.

An entry of a record's `made_from` is a kind and a name, such as "file methods/cfg.json". A name
is relative to the project; or to a package or part that lies elsewhere, as in "<mylib>/w.py".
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
from replaybench.provenance.libraries import Places, find_elsewhere
from replaybench.provenance.stricthash import strict_hash
from replaybench.util.files import digest

OBSERVED = "code", "file", "cache", "path", "link", "folder", "variable", "package", "place"
"""The kinds of entry: a module; a file's content; that of a file which the run makes if it is not
there; whether there is a file or folder; where a link to a folder leads; a folder's names; an
environment variable, or all that start alike; one of our parts; and, if a file has only an absolute
name, where the project lay."""
OUTPUTS = "data", "results", "reports", "logs", "mlartifacts", "mlruns", "mlflow.db"
SMALL = 2**20  # bytes


WITHOUT = " // "
"""In a folder's entry, this comes before each pattern of names that the run wrote there."""
SET_FOR_JOBS = re.compile(
    r"REPLAYBENCH_|SLURM|CUDA_VISIBLE_DEVICES$|PYTHONPATH$|TMPDIR$|.*_THREADS$"
)
"""Variables that we, Snakemake or Slurm set for each job. A record has the values that the user's
own command saw."""


@dataclass
class Snapshot:
    """The user's code as it was when a build began."""

    files: dict[str, str] = field(default_factory=dict)
    """By absolute path, where each file's copy is. Any other file is read where it lies."""
    variables: dict[str, str] | None = None
    """The hashes of the variables in `SET_FOR_JOBS`."""
    place: str | None = None
    """For an export: that of the project at home."""
    commit: dict[str, Any] = field(
        default_factory=lambda: {"commit": None, "uncommitted_code": None}
    )


class UserFiles(Disk):
    """A project's files. `parts` has the file of each of its plugins, by name."""

    def __init__(self, root: Path, parts: dict[str, Path], copy: Snapshot | None = None):
        self.root, self.plugins, self.snapshot = root, parts, copy or Snapshot()
        self.anchors: dict[str, Path | None] = {
            name: path.parent for name, path in parts.items() if not path.is_relative_to(root)
        }
        self.sources: dict[Path, bytes] = {}
        """Each module as it was first read, so that a plan sees one version."""
        self.environment = dict(os.environ)
        """As it was before any plugin could change it."""
        self.has_imported_helpers = False
        """Whether reading the plugins' declarations ran whole modules of the user's."""
        self.cached_hash = functools.cache(self.current_hash)

    @functools.cached_property
    def places(self) -> Places:
        return Places(self.root)

    def where(self, path: Path) -> Path:
        """The file's copy if it has one, or else the file itself."""
        return self.root / self.snapshot.files.get(str(path), path)

    def _is_listed(self, path: Path) -> bool:
        ours = path.parent == self.root and path.name in OUTPUTS
        return not (ours or re.match(r"\.|__pycache__$|.*~$", path.name))

    def listed(self, folder: Path, names: Iterable[str]) -> list[str]:
        """Of a folder's names, those that count: no hidden files, backups or outputs of ours."""
        return sorted(name for name in names if self._is_listed(folder / name))

    def names_in(self, folder: Path) -> list[str]:
        """The names in a folder that count, as they are now."""
        return self.listed(folder, os.listdir(folder))

    def source(self, path: Path) -> bytes:
        if path not in self.sources:
            self.sources[path] = self.where(path).read_bytes()
        return self.sources[path]

    def kind_of(self, path: Path) -> str | None:
        if path.is_dir():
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
        """The path that a name in a record stands for; None if its package cannot be found."""
        name = name.partition(WITHOUT)[0]
        if not (anchored := re.fullmatch(r"<(\w+)>/?(.*)", name)):
            return self.root / os.path.expanduser(name)
        top = self.anchor(anchored[1])
        return top / anchored[2] if top else None

    def anchor(self, name: str) -> Path | None:
        """Where the user's package of this name is, if Python can find one by itself."""
        if name not in self.anchors:
            self.anchors[name] = self.places.location(find_elsewhere(name))
        return self.anchors[name]

    def current_hash(self, entry: str) -> str | None:
        """An entry's value. None stands for something that is not there."""
        kind, _, name = entry.partition(" ")
        if kind == "variable" and name.endswith("*"):
            names = (each for each in self.environment if each.startswith(name[:-1]))
            alike = sorted((n, self.environment[n]) for n in names if not SET_FOR_JOBS.match(n))
            return digest(alike, 16) if alike else None
        if kind == "variable":
            if self.snapshot.variables is not None and SET_FOR_JOBS.match(name):
                return self.snapshot.variables.get(name)
            return digest(self.environment[name], 16) if name in self.environment else None
        if kind == "place":
            return self.snapshot.place or digest(str(self.root), 16)
        if kind == "package":
            return file_hash(PACKAGE / name)[:16] if (PACKAGE / name).exists() else None
        if not (path := self.path_of(name)) or not (found := self.kind_of(path)):
            return None
        if kind == "link":
            return digest(os.readlink(path), 16) if path.is_symlink() else found
        if kind == "path" or (kind == "folder") != (found == "folder"):
            return found
        if kind == "folder":
            return listing_hash(self.names_in(path), name.split(WITHOUT)[1:])
        if kind == "code":
            return strict_hash(path, self.source(path))
        return content_hash(path if path.is_file() else self.where(path))


def name_pattern(name: str) -> str:
    """A file's name with "#" for each number, so that it also fits another seed's or day's."""
    return re.sub(r"\d+", "#", name)


def listing_hash(names: list[str], left_out: list[str]) -> str:
    """The hash of a folder's sorted names, less those that fit these patterns."""
    return digest([name for name in names if name_pattern(name) not in left_out], 16)


def content_hash(file: Path) -> str:
    """The hash of a file's bytes. That of a large file is remembered until the file changes."""
    state = file.stat()
    version = state.st_size, state.st_mtime_ns, state.st_ctime_ns
    return (_large_hash if state.st_size > SMALL else _hash)(file, version)


def _hash(file: Path, version: object) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:16]


_large_hash = functools.cache(_hash)
