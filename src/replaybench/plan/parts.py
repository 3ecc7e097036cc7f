"""Find methods, selectors, scenarios, probes and adapters, and read what they declare."""

import ast
import functools
import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.declare import About, BaseOptions
from replaybench.plan.project import PACKAGE

FOLDERS = {
    "method": "methods",
    "selector": "memory",
    "scenario": "streams",
    "probe": "probes",
    "adapter": "adapters",
}
LIGHT_MODULES = ("typing", "pydantic", "replaybench.plan.declare")


@dataclass(frozen=True)
class Part:
    name: str
    path: Path
    about: About
    options: type[BaseOptions]
    listed: bool = True
    """If not, it only holds options that several parts share."""

    def load(self, base: type) -> Any:
        """Import the file and return the subclass of `base` that it defines."""
        module = importlib.import_module(f"replaybench.{self.path.parent.name}.{self.name}")
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, base):
                if value.__module__ == module.__name__:
                    return value
        raise ReplaybenchError(f"{self.path} defines no subclass of {base.__name__}. Add one.")


@functools.cache
def every(kind: str) -> dict[str, Part]:
    """The parts of one kind: each file in its folder that sets `ABOUT`."""
    return {name: part for name, part in _declared(kind).items() if part.listed}


@functools.cache
def _declared(kind: str) -> dict[str, Part]:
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
    return False


def _read(path: Path) -> Part | None:
    try:
        body = [node for node in ast.parse(path.read_bytes(), path).body if _declares(node)]
        names: dict[str, Any] = {"__name__": __name__}
        exec(compile(ast.Module(body, []), path, "exec"), names)
    except (SyntaxError, NameError) as error:
        raise ReplaybenchError(
            f"cannot read {path}: {error}. It must be valid Python, and its ABOUT and Options may "
            f"use only names imported from {', '.join(LIGHT_MODULES)}."
        ) from error
    if not names.keys() & {"ABOUT", "Options"}:
        return None
    about, options = names.get("ABOUT", About(path.stem)), names.get("Options", BaseOptions)
    return Part(path.stem, path, about, options, listed="ABOUT" in names)
