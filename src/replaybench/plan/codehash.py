"""Hash the source that a run uses, ignoring comments, docstrings and layout."""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.files import digest
from replaybench.plan.project import PACKAGE

# These cannot change a result except through the settings, which the run id covers.
UNHASHED = ("replaybench.plan", "replaybench.errors", "replaybench.files")


@functools.cache
def code_hash(*roots: Path) -> str:
    return digest(sorted(_file_hash(*_read(path)) for path in files_used(*roots)), 8)


def files_used(*roots: Path) -> set[Path]:
    """These files, all that they import from the package, and a user's files beside them."""
    found: set[Path] = set()
    pending = list(roots)
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += _imports(*_read(path))
    return found


def _read(path: Path) -> tuple[Path, bytes]:
    """The package is as this process first saw it; a user's file may be edited in a notebook."""
    return path, _first_read(path) if path.is_relative_to(PACKAGE) else path.read_bytes()


_first_read = functools.cache(Path.read_bytes)


def python_hash(source: bytes | str) -> str:
    return digest(_plain(ast.parse(source)), 32)


def c_hash(source: str) -> str:
    code = re.sub(r"/\*.*?\*/|//[^\n]*", " ", source, flags=re.DOTALL)
    return digest(re.findall(r"\w+|[^\s\\]", code), 32)


@functools.cache
def _file_hash(path: Path, source: bytes) -> str:
    return python_hash(source) if path.suffix == ".py" else c_hash(source.decode())


@functools.cache
def _imports(path: Path, source: bytes) -> list[Path]:
    if path.suffix != ".py":
        return []
    ours = path.is_relative_to(PACKAGE)
    names = [name for name in _imported_names(path, source) if not name.startswith(UNHASHED)]
    found = list(path.parent.glob("*.[ch]")) if ours else []
    for name in names:
        if (inside := name.startswith("replaybench.")) or not ours:
            stem = (PACKAGE.parent if inside else path.parent) / name.replace(".", "/")
            found += [Path(f"{stem}.py"), *[stem / "__init__.py"] * (not inside)]
    return [file for file in found if file.is_file()]


def imported_names(path: Path) -> Iterator[str]:
    return _imported_names(*_read(path))


def _imported_names(path: Path, source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source, path)
    except SyntaxError as error:
        raise ReplaybenchError(f"cannot read {path}: {error}. Correct it.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = node.level and path.is_relative_to(PACKAGE)
            package = path.relative_to(PACKAGE.parent).parts[: -node.level] if relative else ()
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
