"""Hash a user's Python file. Unlike `codehash.py`, this leaves out only what has no effect."""

import ast
import copy
import functools
from pathlib import Path
from typing import Any

from replaybench.provenance.codehash import PROSE_KEYWORDS, acting
from replaybench.util.files import digest


@functools.cache
def strict_hash(path: Path, source: bytes) -> str:
    """Return the hash of a module, less its comments, docstrings, layout, ABOUT and messages.

    Docstrings count if the module reads `__doc__`, and errors' messages if it binds an exception.
    """
    tree = copy.deepcopy(acting(path, source))
    nodes = list(ast.walk(tree))
    reads_errors = any(isinstance(node, ast.ExceptHandler) and node.name for node in nodes)
    reads_docs = b"__doc__" in source
    for node in nodes:
        for message in _messages(node, reads_errors):
            pieces = message.values if isinstance(message, ast.JoinedStr) else [message]
            for piece in pieces:
                if isinstance(piece, ast.Constant) and isinstance(piece.value, str):
                    piece.value = ""
    return digest(_plain(tree, reads_docs), 16)


def _messages(node: ast.AST, reads_errors: bool) -> list[ast.expr]:
    """Return the arguments of this node that are only text for people."""
    match node:
        case ast.Raise(ast.Call(args=arguments)) if not reads_errors:
            return arguments
        case ast.Assert(msg=ast.expr() as message) if not reads_errors:
            return [message]
        case ast.Call(ast.Attribute(ast.Name("log"), "debug" | "info" | "warning"), arguments):
            return arguments[:1]
        case ast.Call(ast.Name("Field"), keywords=keywords):
            return [keyword.value for keyword in keywords if keyword.arg in PROSE_KEYWORDS]
    return []


def _plain(node: Any, reads_docs: bool) -> Any:
    """Return a syntax tree as lists and strings. `ast.dump` differs between Python versions."""
    if isinstance(node, list):
        return [_plain(item, reads_docs) for item in node if reads_docs or not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        pieces = [piece for piece in node.values if getattr(piece, "value", 1) != ""]
        return ["f", _plain(pieces, reads_docs)]
    if isinstance(node, ast.AST):
        fields = {name: _plain(value, reads_docs) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [])}]
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
