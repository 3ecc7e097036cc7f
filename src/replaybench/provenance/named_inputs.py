"""Find the paths that a user's module names in its source.

Python raises no audit event when compiled code opens a file, or when code only tests for one.
"""

import ast
import functools
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from replaybench.provenance.codehash import acting
from replaybench.provenance.imports import PACKAGE, file_of

EXISTENCE_TESTS = "exists", "is_file", "isfile", "is_dir", "isdir", "access"
SAVING_CALLS = re.compile(
    r"save|export|imwrite|imsave|write_(?!text|bytes)|to_(parquet|hdf|feather)|File$"
)
OWN_FOLDER = re.compile(
    r"(pathlib\.)?Path\(__file__\)(\.resolve\(\)|\.absolute\(\))?\.parent"
    r"|os\.path\.dirname\((__file__|os\.path\.(abspath|realpath)\(__file__\))\)"
)
"""The usual ways for a module to name the folder that it is in."""
FILE_NAME = re.compile(r"[\w./~-]+\.[A-Za-z]\w{0,11}")


@dataclass(frozen=True)
class SourceScan:
    """What one module's source reveals about its files."""

    strings: set[str]
    """Its strings that could be paths, also as joined by `/` or `os.path.join`."""
    beside: set[str]
    """Those that it only ever joins to its own folder."""
    looked_for: set[str]
    """Those whose existence it may test."""
    makes_folders: bool
    """Whether it calls `mkdir` or `makedirs`."""
    saves: bool
    """Whether it calls a function that may write a file from compiled code."""
    changes_case: bool
    """Whether it calls `lower` or `upper`, and so may match a string in either case."""
    built_in_plugins: list[Path]
    """The files of our methods, selectors and so on that it imports."""


@functools.cache
def scan(path: Path, source: bytes) -> SourceScan:
    """Scan a module's source, apart from its ABOUT and its docstrings."""
    tree = acting(path, source)
    nodes = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    strings = set(_strings(tree))
    tests = [call for call in calls if _name_called(call) in EXISTENCE_TESTS]
    looked_for = {text for call in tests for text in _strings(call)}
    if any(not set(_strings(call)) for call in tests):  # of a path that is kept in a variable
        looked_for.update(filter(FILE_NAME.fullmatch, strings))
    modules = set(strings)  # any of which may be given to `import_module`
    for node in nodes:
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.add(str(node.module))
            modules.update(f"{node.module}.{alias.name}" for alias in node.names)
    plugins = [file for module in modules if (file := file_of(module, PACKAGE))]
    makes_folders = any(_name_called(call) in ("mkdir", "makedirs") for call in calls)
    saves = any(SAVING_CALLS.match(_name_called(call)) for call in calls)
    changes_case = any(_name_called(call) in ("lower", "upper", "casefold") for call in calls)
    beside = strings - set(_strings(tree, skip=_joins_to_own_folder(nodes)))
    return SourceScan(strings, beside, looked_for, makes_folders, saves, changes_case, plugins)


def _joins_to_own_folder(nodes: list[ast.AST]) -> set[ast.AST]:
    """Return the expressions such as `HERE / "a.json"`, where `HERE` is the module's folder."""
    assigned = Counter(
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    names = set()
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) if assigned[name] == 1:
                if OWN_FOLDER.fullmatch(ast.unparse(value)):
                    names.add(name)
    joins: set[ast.AST] = set()
    for node in nodes:
        match node:
            case ast.BinOp(head, ast.Div(), ast.Constant()) | ast.Call(
                ast.Attribute(attr="join"), [head, ast.Constant()]
            ):
                if ast.unparse(head) in names or OWN_FOLDER.fullmatch(ast.unparse(head)):
                    joins.add(node)
    return joins


def _name_called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _strings(node: ast.AST, skip: Collection[ast.AST] = ()) -> Iterator[str]:
    """Yield each string under this node that could be a path, except under the nodes to `skip`."""
    if node in skip:
        return
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    text = _constant_tail(node)
    if text and len(text) < 250 and text.isprintable():
        yield text
    if not isinstance(node, ast.JoinedStr):
        for child in ast.iter_child_nodes(node):
            yield from _strings(child, skip)


def _constant_tail(node: ast.AST) -> str:
    """Return the constant end of a path, such as "masks/a.png" for `HERE / "masks" / "a.png"`."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr([ast.FormattedValue(), ast.Constant(str(text))]) if text[:1] == "/":
            return text[1:]
        case ast.BinOp(left, ast.Add(), ast.Constant(str(text))):
            return _constant_tail(left) + text if _constant_tail(left) else text.removeprefix("/")
        case ast.BinOp(left, ast.Div(), right):
            steps = [left, right]
        case ast.Call(args=steps) if _name_called(node) in ("join", "joinpath", "Path"):
            pass
        case _:
            return ""
    path = ""
    for text in map(_constant_tail, steps):
        path = os.path.join(path, text) if text else ""
    return path
