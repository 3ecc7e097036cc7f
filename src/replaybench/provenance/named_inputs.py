"""What a module of the user's names in its source, for reads that no audit event reports."""

import ast
import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from replaybench.provenance.codehash import acting
from replaybench.provenance.imports import PACKAGE, file_of

TESTS_EXISTENCE = "exists", "is_file", "isfile", "is_dir", "isdir", "access"
SAVES = re.compile(
    r"save|export|imwrite|imsave|write_(?!text|bytes)|to_(parquet|hdf|feather)|File$"
)
FILE_NAME = re.compile(r"[\w./~-]+\.[A-Za-z]\w{0,11}")


@dataclass(frozen=True)
class Named:
    """What one module's source says."""

    strings: set[str]
    """Its strings that could be paths, also as joined by `/` or `os.path.join`."""
    looked_for: set[str]
    """Those whose existence it may test."""
    makes_folders: bool
    saves: bool
    """Whether it calls a function that may write a file from compiled code."""
    built_in_plugins: list[Path]
    """The files of our methods, selectors and so on that it imports."""


@functools.cache
def in_source(path: Path, source: bytes) -> Named:
    """Read a module's source, apart from its ABOUT and its docstrings."""
    tree = acting(path, source)
    nodes = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    strings = set(_strings(tree))
    tests = [call for call in calls if _name_called(call) in TESTS_EXISTENCE]
    looked_for = {text for call in tests for text in _strings(call)}
    if any(not set(_strings(call)) for call in tests):  # of a path that is kept in a variable
        looked_for.update(filter(FILE_NAME.fullmatch, strings))
    modules = set(strings)
    for node in nodes:
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.update([str(node.module), *(f"{node.module}.{a.name}" for a in node.names)])
    plugins = [file for module in modules if (file := file_of(module, PACKAGE))]
    makes_folders = any(_name_called(call) in ("mkdir", "makedirs") for call in calls)
    saves = any(SAVES.match(_name_called(call)) for call in calls)
    return Named(strings, looked_for, makes_folders, saves, plugins)


def _name_called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _strings(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if (text := _joined(node)) and len(text) < 250 and text.isprintable():
        yield text
    if not isinstance(node, ast.JoinedStr):
        for child in ast.iter_child_nodes(node):
            yield from _strings(child)


def _joined(node: ast.AST) -> str:
    """The constant end of a path, such as "masks/a.png" for `HERE / "masks" / "a.png"`."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr([ast.FormattedValue(), ast.Constant(str(text))]) if text[:1] == "/":
            return text[1:]
        case ast.BinOp(left, ast.Add(), ast.Constant(str(text))):
            return _joined(left) + text if _joined(left) else text.removeprefix("/")
        case ast.BinOp(left, ast.Div(), right):
            steps = [left, right]
        case ast.Call(args=steps) if _name_called(node) in ("join", "joinpath", "Path"):
            pass
        case _:
            return ""
    path = ""
    for text in map(_joined, steps):
        path = os.path.join(path, text) if text else ""
    return path
