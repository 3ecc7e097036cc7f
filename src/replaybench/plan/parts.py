"""Find methods, selectors and other parts, ours and the project's, and read what they declare."""

import ast
import functools
import importlib
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from replaybench.errors import ReplaybenchError, unknown
from replaybench.files import locate
from replaybench.models.sizes import BUILT_IN
from replaybench.plan.codehash import code_hash, files_used
from replaybench.plan.declare import About, BaseOptions
from replaybench.plan.project import PACKAGE

FOLDERS = {
    "method": "methods",
    "selector": "memory",
    "scenario": "streams",
    "probe": "probes",
    "adapter": "adapters",
    "backbone": "models",
}
LIGHT_MODULES = (
    "typing",
    "pydantic",
    "replaybench.declare",
    "replaybench.plan.declare",
    "replaybench.plan.protocols",
)
_own: dict[str, dict[str, "Part"]] = {}


@dataclass(frozen=True)
class Part:
    name: str
    path: Path
    about: About
    options: type[BaseOptions]
    listed: bool = True
    """If not, it only holds options that several parts share."""

    def load(self, base: type) -> Any:
        """Import the file and return the last subclass of `base` that it defines."""
        if self.path.is_relative_to(PACKAGE):
            module = importlib.import_module(f"replaybench.{self.path.parent.name}.{self.name}")
        else:
            module = _import_own(self.path, code_hash(self.path))
        for value in reversed(vars(module).values()):
            if isinstance(value, type) and issubclass(value, base):
                if value.__module__ == module.__name__:
                    return value
        raise ReplaybenchError(f"{self.path} defines no subclass of {base.__name__}. Add one.")


@functools.cache
def _import_own(path: Path, version: str) -> ModuleType:
    """Afresh for each version of its code. It may import files that lie beside it."""
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    for file in files_used(path):
        if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
            del sys.modules[file.stem]
    module = sys.modules[f"own_{path.stem}"] = ModuleType(f"own_{path.stem}")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def adopt(root: Path, own: Mapping[str, Sequence[str]]) -> None:
    """Make a project's files, listed by kind, the parts that are known beside ours."""
    found: dict[str, dict[str, Part]] = {}
    taken = {*BUILT_IN, "none", *(name for kind in FOLDERS for name in _shipped(kind))}
    for kinds, files in own.items():
        if kinds not in (known := [f"{kind}s" for kind in FOLDERS]):
            raise unknown("key", f"own.{kinds}", [f"own.{each}" for each in known])
        for path in (locate(file, root) for file in files):
            if not path.is_file():
                raise ReplaybenchError(f"'own.{kinds}': {path} is not a file. Correct the path.")
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*\.py", path.name) or path.stem in taken:
                raise ReplaybenchError(
                    f"{path} would be named '{path.stem}'. Give the file a name that no other part "
                    "has, of letters, digits and '_', ending in .py."
                )
            if not (part := _read(path)) or not part.listed:
                raise ReplaybenchError(f'{path} sets no ABOUT. Add: ABOUT = About("Its name")')
            found.setdefault(kinds.removesuffix("s"), {})[part.name] = part
            taken.add(part.name)
    if found or _own:
        _own.clear()
        _own.update(found)
        for cached in every, option_keys, code_hash:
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
    parts = (_read(path) for path in sorted((PACKAGE / FOLDERS[kind]).glob("[!._]*.py")))
    return {part.name: part for part in parts if part}


def find(kind: str, name: object) -> Part:
    if not isinstance(name, str) or name not in every(kind):
        raise unknown(kind, name, every(kind))
    return every(kind)[name]


def used_by(part: Part) -> list[Part]:
    for name in set(part.about.uses) - _declared("method").keys():
        raise unknown(f"name in the 'uses' of {part.name}:", name, _declared("method"))
    return [_declared("method")[name] for name in part.about.uses]


@functools.cache
def option_keys() -> frozenset[str]:
    parts = (part for kind in FOLDERS for part in _declared(kind).values())
    return frozenset(f"{part.name}.{key}" for part in parts for key in part.options.model_fields)


def _declares(node: ast.stmt) -> bool:
    match node:
        case ast.ImportFrom(module=module):
            return module in LIGHT_MODULES
        case ast.ClassDef(name="Options") | ast.Assign(targets=[ast.Name(id="ABOUT")]):
            return True
        case ast.Assign(value=ast.Constant()):
            return True
    return False


def _read(path: Path) -> Part | None:
    try:
        body = [node for node in ast.parse(path.read_bytes(), path).body if _declares(node)]
        names: dict[str, Any] = {"__name__": __name__}
        exec(compile(ast.Module(body, []), path, "exec"), names)
    except (SyntaxError, NameError, TypeError, ImportError) as error:
        raise ReplaybenchError(
            f"cannot read {path}: {error}. It must be valid Python, and its ABOUT and Options may "
            f"use only names imported from {', '.join(LIGHT_MODULES[:3])}."
        ) from error
    if not names.keys() & {"ABOUT", "Options"}:
        return None
    about, options = names.get("ABOUT", About(path.stem)), names.get("Options", BaseOptions)
    return Part(path.stem, path, about, options, listed="ABOUT" in names)
