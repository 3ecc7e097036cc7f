"""Find methods, selectors and other parts, ours and the project's, and read what they declare."""

import functools
import importlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from replaybench.errors import ReplaybenchError, unknown
from replaybench.spec import imports
from replaybench.spec.codehash import code_hash, files_used, forget_helpers
from replaybench.spec.declare import About, BaseOptions
from replaybench.spec.imports import FOLDERS, PACKAGE, source_of
from replaybench.spec.own.files import Copy, UserFiles
from replaybench.spec.own.observer import Observer
from replaybench.spec.own.stricthash import strict_hash
from replaybench.spec.reader import read_names
from replaybench.spec.settings import Settings
from replaybench.spec.sizes import BUILT_IN, FLATTEN
from replaybench.util.files import digest, locate

_own: dict[str, dict[str, "Part"]] = {}
imports.users_disk = UserFiles(Path(os.sep), {})


@dataclass(frozen=True, eq=False)
class Part:
    kind: str
    name: str
    path: Path
    about: About
    options: type[BaseOptions]
    listed: bool = True
    """If not, it only holds options that several parts share."""

    def load(self, base: type) -> Any:
        """Import the file and return the last subclass of `base` that it defines."""
        if self.path.is_relative_to(PACKAGE):
            steps = self.path.relative_to(PACKAGE.parent).with_suffix("").parts
            module = importlib.import_module(".".join(steps))
        else:
            serving = Observer.active if Observer.active else observer_for([self])
            with serving.entered():
                module = serving.scope_of(self.path).load()
        self._check_declarations(module)
        for value in reversed(vars(module).values()):
            if isinstance(value, type) and issubclass(value, base):
                if value.__module__ == module.__name__:
                    return value
        raise ReplaybenchError(f"{self.path} defines no subclass of {base.__name__}. Add one.")

    @property
    def is_own(self) -> bool:
        return self is _own.get(self.kind, {}).get(self.name)

    @property
    def stands_in(self) -> bool:
        """Whether it is a project's own, with the name of one of ours."""
        return _shipped(self.kind).get(self.name, self) is not self

    def options_for(self, loaded: type, settings: Settings) -> Any:
        """The part's options; if it has none, those of the part whose class it derives from."""
        if not self.options.model_fields:
            for base in loaded.__mro__:
                inherited = vars(base).get("__annotations__", {}).get("options")
                if isinstance(inherited, type) and issubclass(inherited, BaseOptions):
                    return settings.of(inherited.__module__.rpartition(".")[2], inherited)
        return settings.of(self.name, self.options)

    def _check_declarations(self, module: ModuleType) -> None:
        """The planner ran only some of the file's statements."""
        options = getattr(module, "Options", BaseOptions)
        if module.ABOUT != self.about or _defaults(options) != _defaults(self.options):
            raise ReplaybenchError(
                f"{self.path} leaves its ABOUT or Options otherwise than the planner read them. "
                "Build them from plain assignments, not through a function's side effects."
            )


def _defaults(options: type[BaseOptions]) -> dict[str, Any]:
    return {key: field.default for key, field in options.model_fields.items()}


def user_files() -> UserFiles:
    assert isinstance(imports.users_disk, UserFiles)
    return imports.users_disk


def observer_for(parts: Iterable[Part]) -> Observer:
    return Observer(user_files(), [part.path for part in parts if part.is_own])


def adopt(root: Path, own: Mapping[str, Sequence[str]], copy: Copy | None = None) -> None:
    """Make a project's files, listed by kind, known beside our parts or in their place. They are
    read once, from `copy` if there is one."""
    if Observer.active:  # a part is using our functions, and its run keeps its files
        return
    paths = (locate(file, root) for files in own.values() for file in files)
    disk = imports.users_disk = UserFiles(root, {path.stem: path for path in paths}, copy)
    if own:
        forget_helpers()
    found: dict[str, dict[str, Part]] = {}
    taken = {*BUILT_IN, "none"} - {FLATTEN}  # a project may have had that name first
    for kinds, files in own.items():
        if kinds not in (known := [f"{kind}s" for kind in FOLDERS]):
            raise unknown("key", f"own.{kinds}", [f"own.{each}" for each in known])
        for path in (locate(file, root) for file in files):
            if disk.kind_of(path) != "file":
                raise ReplaybenchError(f"'own.{kinds}': {path} is not a file. Correct the path.")
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*\.py", path.name) or path.stem in taken:
                raise ReplaybenchError(
                    f"{path} would be named '{path.stem}'. Give the file a name that no other part "
                    "has, of letters, digits and '_', ending in .py."
                )
            with Observer(disk, [path]).entered():
                part = _read(kinds.removesuffix("s"), path)
            if not part or not part.listed:
                raise ReplaybenchError(f'{path} sets no ABOUT. Add: ABOUT = About("Its name")')
            found.setdefault(kinds.removesuffix("s"), {})[part.name] = part
            taken.add(part.name)
    if found or _own:
        _own.clear()
        _own.update(found)
        for cached in every, option_fields, code_of, own_code_of:
            cached.cache_clear()


def own_files() -> list[Path]:
    return [path for _, path in own_files_by_kind()]


def own_files_by_kind() -> list[tuple[str, Path]]:
    return [(kind, part.path) for kind, parts in _own.items() for part in parts.values()]


@functools.cache
def every(kind: str) -> dict[str, Part]:
    """The parts of one kind: each file in its folder that sets `ABOUT`, and the project's."""
    return {name: part for name, part in _declared(kind).items() if part.listed}


def _declared(kind: str) -> dict[str, Part]:
    return _shipped(kind) | _own.get(kind, {})


@functools.cache
def _shipped(kind: str) -> dict[str, Part]:
    files = sorted((PACKAGE / FOLDERS[kind]).rglob("[!._]*.py"), key=lambda file: file.stem)
    return {part.name: part for part in (_read(kind, file) for file in files) if part}


def find(kind: str, name: object) -> Part:
    if not isinstance(name, str) or name not in every(kind):
        raise unknown(kind, name, every(kind))
    return every(kind)[name]


def used_by(part: Part) -> list[Part]:
    known = _declared("method")
    for name in part.about.uses:
        if name not in known:
            raise unknown(f"name in the 'uses' of {part.name}:", name, known)
    return [known[name] for name in part.about.uses]


def of_run(settings: Settings) -> list[Part]:
    """The method first. A parent that the method uses comes before one that a setting asks for."""
    found = [find(kind, getattr(settings, kind)) for kind in ("method", "selector", "scenario")]
    found += [find("probe", name) for name in settings.probes]
    if settings.adapter != "none":
        found.append(find("adapter", settings.adapter))
    if settings.backbone in every("backbone"):
        found.append(find("backbone", settings.backbone))
    found += used_by(found[0])
    for part in every("method").values():
        parent = part.about.parent
        if parent and parent.wanted_by and getattr(settings, parent.wanted_by):
            found.append(part)
    return found


@functools.cache
def code_of(parts: tuple[Part, ...]) -> str:
    """The hash of what these parts and their helpers do."""
    declared = {part.name: part.about.behaviour for part in parts}
    return digest([code_hash(*(part.path for part in parts)), declared])


@functools.cache
def own_code_of(parts: tuple[Part, ...]) -> dict[str, str]:
    """For each of the user's: its file and the helpers that it names, as entries of `made_from`."""
    return {
        f"part {part.name}/{file.relative_to(part.path.parent).as_posix()}": strict_hash(
            file, source_of(file)
        )
        for part in parts
        if part.is_own
        for file in sorted(files_used(part.path))
        if not file.is_relative_to(PACKAGE)
    }


def as_shipped(part: Part) -> Part:
    return _shipped(part.kind).get(part.name, part)


@functools.cache
def option_fields() -> dict[str, Any]:
    """Every part's options, as pydantic describes them, by dotted key."""
    return {
        f"{part.name}.{key}": field
        for kind in FOLDERS
        for part in _declared(kind).values()
        for key, field in part.options.model_fields.items()
    }


def _read(kind: str, path: Path) -> Part | None:
    try:
        names = read_names(path, frozenset(["ABOUT", "Options"]))
    except ReplaybenchError:
        raise
    except Exception as error:  # it is the user's code that ran
        raise ReplaybenchError(
            f"cannot read the ABOUT and Options of {path}: {type(error).__name__}: {error}. "
            "Correct them."
        ) from error
    if not names:
        return None
    about, options = names.get("ABOUT", About(path.stem)), names.get("Options", BaseOptions)
    if not isinstance(about, About) or not issubclass(options, BaseOptions):
        raise ReplaybenchError(f"in {path}, ABOUT must be an About, and Options a BaseOptions.")
    return Part(kind, path.stem, path, about, options, listed="ABOUT" in names)
