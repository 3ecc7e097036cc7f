"""Hash what a file's code does.

Comments, docstrings, layout, the wording of messages, the paths of the package's modules and the
planner's declarations are left out. The hash is the same on every Python version.
Stored records depend on it, so what this module computes must never change.
"""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from replaybench.provenance.imports import (
    PACKAGE,
    bound_name,
    file_of,
    module_of,
    names_read,
    parse,
    source_of,
)
from replaybench.util.files import digest

PROSE_KEYWORDS = ("description", "title", "heading")


def code_hash(*roots: Path) -> str:
    """Return one hash of these plugins' files and their helpers."""
    return digest(sorted(file_hash(path) for path in files_used(*roots)), 8)


def files_used(*roots: Path) -> set[Path]:
    """Return these files, and the plugins and helpers that they import, transitively."""
    found: set[Path] = set()
    pending = list(roots)
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += _helpers(path, source_of(path))
    return found


def file_hash(path: Path) -> str:
    """Return the hash of one Python or C file."""
    return _file_hash(path, source_of(path))


def forget_helpers() -> None:
    """Clear the cache of imports, since a file that one names may have appeared or gone."""
    _helpers.cache_clear()


def modules_imported(path: Path) -> set[str]:
    """Return the names of the modules that a file imports."""
    return {module for module, _ in _imports(acting(path, source_of(path)), path)}


def python_hash(source: bytes | str, path: Path = Path("plugin.py")) -> str:
    """Return the hash of Python source: its syntax tree, and the names that it imports."""
    tree = acting(path, source if isinstance(source, bytes) else source.encode())
    imports = sorted({_import_key(module, alias) for module, alias in _imports(tree, path)})
    return digest([_plain(tree), imports] if imports else _plain(tree), 32)


def c_hash(source: str) -> str:
    """Return the hash of C source, less its comments and layout."""
    code = re.sub(r"/\*.*?\*/|//[^\n]*", " ", source, flags=re.DOTALL)
    return digest(re.findall(r"\w+|[^\s\\]", code), 32)


@functools.cache
def _file_hash(path: Path, source: bytes) -> str:
    return python_hash(source, path) if path.suffix == ".py" else c_hash(source.decode())


@functools.cache
def _helpers(path: Path, source: bytes) -> list[Path]:
    files = []
    for module, alias in _imports(acting(path, source), path):
        files += [file_of(module, path), file_of(f"{module}.{alias.name}", path)]
    return [file for file in files if file]


@functools.cache
def acting(path: Path, source: bytes) -> ast.Module:
    """Return a file's syntax tree, less its ABOUT and the functions that only ABOUT names."""
    body = parse(path, source).body
    abouts = [statement for statement in body if _sets_about(statement)]
    rest = [statement for statement in body if statement not in abouts]
    read_by_rest = set[str]().union(*map(names_read, rest))
    if "ABOUT" in read_by_rest:
        return ast.Module(body, [])
    only_declared = set[str]().union(*map(names_read, abouts)) - read_by_rest
    kept = [s for s in rest if not (isinstance(s, ast.FunctionDef) and s.name in only_declared)]
    return ast.Module(kept, [])


def _sets_about(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(targets=[ast.Name(id="ABOUT")]) | ast.AnnAssign(ast.Name(id="ABOUT")):
            return True
    return False


def _imports(tree: ast.Module, path: Path) -> Iterator[tuple[str, ast.alias]]:
    """Yield each import's module and name. Unused imports of this package are left out."""
    used = {"*", "Options"} | names_read(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                module = module_of(node, path) if isinstance(node, ast.ImportFrom) else alias.name
                ours = path.is_relative_to(PACKAGE) or module.startswith("replaybench.")
                if bound_name(alias) in used or not ours:
                    yield module, alias


def _import_key(module: str, alias: ast.alias) -> str:
    place = "replaybench" if module.startswith("replaybench.") else module
    return f"{place} {alias.name} {alias.asname}"


def _plain(node: Any) -> Any:
    """Return a syntax tree as lists and strings. `ast.dump` differs between Python versions."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_inert(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some versions pad f-strings with empty pieces
        return ["f", _plain([piece for piece in node.values if getattr(piece, "value", 1) != ""])]
    if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
        return ["Raise", _plain(node.exc.func)]
    if isinstance(node, ast.Assert):
        return ["Assert", _plain(node.test)]
    if isinstance(node, ast.AST):
        fields = {name: _plain(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [])}]
    return node


def _is_inert(node: Any) -> bool:
    match node:
        case ast.Expr(ast.Constant()) | ast.Import() | ast.ImportFrom():
            return True
        case ast.Expr(ast.Call(func=ast.Attribute(ast.Name("log"), "debug" | "info" | "warning"))):
            return True
        case ast.keyword(name, ast.Constant(str())):
            return name in PROSE_KEYWORDS
    return False
