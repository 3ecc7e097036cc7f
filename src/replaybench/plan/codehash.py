"""Hash the source that a run uses, ignoring comments, docstrings and layout."""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from replaybench.files import digest
from replaybench.plan.project import PACKAGE

# These cannot change a result except through the settings, which the run id covers.
UNHASHED = ("replaybench.plan", "replaybench.errors", "replaybench.files")


@functools.cache
def code_hash(*roots: Path) -> str:
    """A hash of these files and of everything they import from the package."""
    found: set[Path] = set()
    pending = list(roots)
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += _imports(path)
    return digest(sorted(_file_hash(path) for path in found), 8)


def python_hash(source: bytes | str) -> str:
    return digest(_plain(ast.parse(source)), 32)


def c_hash(source: str) -> str:
    code = re.sub(r"/\*.*?\*/|//[^\n]*", " ", source, flags=re.DOTALL)
    return digest(re.findall(r"\w+|[^\s\\]", code), 32)


@functools.cache
def _file_hash(path: Path) -> str:
    if path.suffix == ".py":
        return python_hash(path.read_bytes())
    return c_hash(path.read_text(encoding="utf-8"))


@functools.cache
def _imports(path: Path) -> list[Path]:
    if path.suffix != ".py":
        return []
    names = [name for name in _imported_names(path) if not name.startswith(UNHASHED)]
    files = (PACKAGE.parent / f"{name.replace('.', '/')}.py" for name in names)
    inside = [file for file in files if file.is_relative_to(PACKAGE) and file.is_file()]
    return inside + list(path.parent.glob("*.[ch]"))


def _imported_names(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(PACKAGE.parent).parts[: -node.level] if node.level else ()
            module = ".".join([*package, *filter(None, [node.module])])
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _plain(node: Any) -> Any:
    """A syntax tree as lists and strings. `ast.dump` would differ between Python versions."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_prose(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some versions pad f-strings with empty pieces
        return ["f", _plain([piece for piece in node.values if getattr(piece, "value", 1) != ""])]
    if isinstance(node, ast.AST):
        fields = {name: _plain(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [])}]
    return node


def _is_prose(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
