"""A part that builds on another: by deriving from its class, or by naming it as `host`."""

import ast
import dataclasses
import dis
import inspect
import itertools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from replaybench.plugins.declarations import About
from replaybench.provenance.codehash import files_used
from replaybench.provenance.imports import PACKAGE, bound_name, file_of, module_of, parse, source_of
from replaybench.settings.options import BaseOptions

NOT_INHERITED = (
    "label",
    "colour",
    "passes",
    "parent",
    "stage",
    "host",
    "public_api",
    "refuse",
    "holds",
)
"""The last two are asked of the host itself."""


def inherited(own: About, host: About) -> About:
    """What the part leaves unsaid is the host's."""
    blank, values = About(""), {}
    for name in (field.name for field in dataclasses.fields(About)):
        mine, theirs = getattr(own, name), getattr(host, name)
        if isinstance(mine, dict):
            values[name] = theirs | mine
        elif isinstance(mine, tuple):
            values[name] = tuple(dict.fromkeys([*mine, *theirs]))
        elif name not in NOT_INHERITED and mine == getattr(blank, name):
            values[name] = theirs
    return dataclasses.replace(own, **values)


def attributes_in_common(wrapper: type, host: type) -> list[str]:
    """Those that both assign, and that do not come from a class that they share."""
    shared = set(wrapper.__mro__) & set(host.__mro__)
    mine, theirs = (_assigned(set(kind.__mro__) - shared) for kind in (wrapper, host))
    return sorted(mine & theirs - _assigned(shared))


def _assigned(kinds: set[type]) -> set[str]:
    functions = (each for kind in kinds for each in vars(kind).values() if inspect.isfunction(each))
    steps = (step for each in functions for step in dis.get_instructions(inspect.unwrap(each)))
    return {
        store.argval
        for load, store in itertools.pairwise(steps)
        if store.opname == "STORE_ATTR" and load.argrepr.rpartition(" ")[2] == "self"
    }


def base_file(path: Path, is_part: Callable[[Path], bool], name: str | None = None) -> Path | None:
    """The nearest other part from whose class one of this file's derives: `name`, or its last."""
    body = parse(path, source_of(path)).body
    classes = [each for each in body if isinstance(each, ast.ClassDef) and each.name != "Options"]
    for defined in reversed(classes):
        for base in defined.bases if name in (None, defined.name) else ():
            owner, _, inner = ast.unparse(base).rpartition(".")
            module, inner = _imported(body, path, owner, inner)
            if file := file_of(module, path) if module else None:
                found = file if is_part(file) else base_file(file, is_part, inner)
            else:
                found = base_file(path, is_part, inner) if inner != defined.name else None
            if found and found != path:
                return found
    return None


def _imported(body: list[ast.stmt], path: Path, owner: str, name: str) -> tuple[str, str]:
    """The module and the name that `owner.name` stands for; no module if it is the file's own."""
    for statement in body:
        for alias in statement.names if isinstance(statement, ast.Import | ast.ImportFrom) else ():
            if isinstance(statement, ast.Import):
                if owner in (alias.asname, alias.name):
                    return alias.name, name
            elif isinstance(statement, ast.ImportFrom) and bound_name(alias) == (owner or name):
                module = module_of(statement, path)
                return (f"{module}.{alias.name}", name) if owner else (module, alias.name)
    return "", name


class JoinedOptions:
    """A part's options and its hosts', the nearest first. If a wrapper and its host have an option
    of one name, each one's code gets its own."""

    _unsaved = True

    def __init__(self, layers: Sequence[tuple[Path, BaseOptions, bool]]):
        """For each part: its file, its options, and whether it is a wrapper."""
        self._layers = layers

    def __getattr__(self, name: str) -> Any:
        having = [each for each in vars(self).get("_layers", ()) if hasattr(each[1], name)]
        if not having:
            raise AttributeError(f"there is no option '{name}'")
        asker = self._plugin_running(sys._getframe(1)) if len(having) > 1 else None
        meant = (options for file, options, wraps in having if file == asker or not wraps)
        return getattr(next(meant, having[0][1]), name)

    def _plugin_running(self, frame: FrameType | None) -> Path | None:
        """The plugin whose code this frame runs, or that has called the helper which it runs."""
        while frame:
            running = Path(frame.f_code.co_filename)
            if running.is_relative_to(PACKAGE) or any(running == each[0] for each in self._layers):
                return running
            for file, _, _ in self._layers:
                if running in files_used(file):
                    return file
            frame = frame.f_back
        return None
