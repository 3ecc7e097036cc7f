"""Evaluate a few names of a Python file, without running the rest of it.

Only the statements that those names depend on are run, in their order. So a method's `ABOUT` and
`Options` can be read without loading torch, and they come out as an import would leave them.
"""

import ast
import functools
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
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

LIGHT_MODULES = ("typing", "pydantic", "replaybench.declare")  # whose `import *` is followed


def read_names(path: Path, wanted: frozenset[str]) -> dict[str, Any]:
    """Those of the `wanted` names that the file binds."""
    return (_read_shipped if path.is_relative_to(PACKAGE) else _read)(path, wanted)


def _read(path: Path, wanted: frozenset[str]) -> dict[str, Any]:
    statements, needed = _statements_for(parse(path, source_of(path)).body, wanted)
    namespace: dict[str, Any] = {"__name__": __name__, "__file__": str(path)}
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                if alias.name == "*" or bound_name(alias) in needed:
                    _import(statement, alias, path, statements, needed, namespace)
        else:
            exec(compile(ast.Module([statement], []), path, "exec"), namespace)
    return {name: namespace[name] for name in wanted if name in namespace}


_read_shipped = functools.cache(_read)


def _statements_for(
    body: list[ast.stmt], wanted: frozenset[str]
) -> tuple[list[ast.stmt], set[str]]:
    changes = [set(_names_changed(statement)) for statement in body]
    needed, chosen = {"*", *wanted}, set[int]()
    while more := {n for n, names in enumerate(changes) if names & needed} - chosen:
        chosen |= more
        needed.update(*(names_read(body[n]) for n in more))
    return [body[n] for n in sorted(chosen)], needed


def _names_changed(node: ast.AST) -> Iterator[str]:
    """Bound, or changed in place, as by `NAME[key] = 1` or `NAME.update(...)`."""
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            yield from map(bound_name, aliases)
        case ast.Name(id=name, ctx=ast.Store()):
            yield name
        case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store()):
            yield from names_read(node.value)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner))):
            yield from names_read(owner)
        case ast.comprehension():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _names_changed(child)


def _import(
    statement: ast.Import | ast.ImportFrom,
    alias: ast.alias,
    importer: Path,
    statements: list[ast.stmt],
    needed: set[str],
    namespace: dict[str, Any],
) -> None:
    """Another part's file, or a helper, is read in this same way. Anything else is imported."""
    name, module = bound_name(alias), alias.name
    if isinstance(statement, ast.ImportFrom):
        package = module_of(statement, importer)
        module = f"{package}.{alias.name}"
        if not file_of(module, importer) and (file := file_of(package, importer)):
            if alias.name == "*":
                namespace |= read_names(file, frozenset(needed - {"*"}))
            else:
                namespace[name] = read_names(file, frozenset([alias.name]))[alias.name]
            return
        if alias.name == "*" and package not in LIGHT_MODULES:
            return
        if statement.level and not importer.is_relative_to(PACKAGE):  # beyond the file's folder
            above = importer.parents[statement.level - 1].joinpath(*package.split("."))
            files = [above / f"{alias.name}.py", above.with_suffix(".py"), above / "__init__.py"]
            if files[0].is_file():
                module, importer = alias.name, files[0]
            else:
                file = files[1] if package and files[1].is_file() else files[2]
                namespace[name] = read_names(file, frozenset([alias.name]))[alias.name]
                return
        single: ast.stmt = ast.ImportFrom(package, [alias], 0)
    else:
        single = ast.Import([alias])
    if file := file_of(module, importer):
        attributes = frozenset(
            node.attr
            for each in statements
            for node in ast.walk(each)
            if isinstance(node, ast.Attribute) and names_read(node.value) == {name}
        )
        namespace[name] = SimpleNamespace(**read_names(file, attributes))
    else:
        code = ast.fix_missing_locations(ast.Module([single], []))
        exec(compile(code, importer, "exec"), namespace)
