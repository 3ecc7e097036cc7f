"""Read a plugin's `ABOUT` and `Options` without importing its file, which would import torch.

Only the top-level statements that those names depend on are run, in their order.
"""

import ast
import functools
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from pydantic import create_model

from replaybench.errors import ReplaybenchError
from replaybench.plugins.declarations import About
from replaybench.provenance.imports import (
    PACKAGE,
    bound_name,
    file_of,
    module_of,
    names_read,
    parse,
    source_of,
)
from replaybench.settings.options import BaseOptions

LIGHT_MODULES = ("typing", "pydantic", "replaybench.declare")
"""The only libraries whose `import *` is run, since another might import torch."""


def read_declarations(path: Path) -> tuple[About | None, type[BaseOptions]]:
    """Return a file's `ABOUT`, if it has one, and its `Options`. A wrapper's include `host`."""
    try:
        names = _read_names(path, frozenset(["ABOUT", "Options"]))
    except ReplaybenchError:
        raise
    except Exception as error:  # the user's code raised it
        raise ReplaybenchError(
            f"cannot read the ABOUT and Options of {path}: {type(error).__name__}: {error}. "
            "Correct them."
        ) from error
    about, options = names.get("ABOUT"), names.get("Options", BaseOptions)
    if not isinstance(about, About | None) or not issubclass(options, BaseOptions):
        raise ReplaybenchError(f"in {path}, ABOUT must be an About, and Options a BaseOptions.")
    if about and about.host:
        options = create_model("Options", __base__=options, host=(str, about.host))
    return about, options


def check_declarations(module: ModuleType, about: About, options: type[BaseOptions]) -> None:
    """Raise an error if importing a whole file gave other declarations than reading it did."""
    expected = _defaults(options)
    if about.host:
        del expected["host"]
    if module.ABOUT != about or _defaults(getattr(module, "Options", BaseOptions)) != expected:
        raise ReplaybenchError(
            f"{module.__file__} leaves its ABOUT or Options otherwise than the planner read them. "
            "Build them from plain assignments, not through a function's side effects."
        )


def _defaults(options: type[BaseOptions]) -> dict[str, Any]:
    return {key: field.default for key, field in options.model_fields.items()}


def _read_names(path: Path, wanted: frozenset[str]) -> dict[str, Any]:
    """Return the values of those `wanted` names that a file binds."""
    return (_evaluate_once if path.is_relative_to(PACKAGE) else _evaluate)(path, wanted)


def _evaluate(path: Path, wanted: frozenset[str]) -> dict[str, Any]:
    statements, needed = _dependencies(parse(path, source_of(path)).body, wanted)
    namespace: dict[str, Any] = {"__name__": __name__, "__file__": str(path)}
    for statement in statements:
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            exec(compile(ast.Module([statement], []), path, "exec"), namespace)
            continue
        for alias in statement.names:
            if bound_name(alias) in needed:
                namespace |= _import(statement, alias, path, statements, needed)
    return {name: namespace[name] for name in wanted if name in namespace}


_evaluate_once = functools.cache(_evaluate)


def _dependencies(body: list[ast.stmt], wanted: frozenset[str]) -> tuple[list[ast.stmt], set[str]]:
    """Return the statements that the `wanted` names depend on, and all names that those read."""
    changes = {statement: set(_names_changed(statement)) for statement in body}
    needed = {"*", *wanted}
    chosen: list[ast.stmt] = []
    while len(more := [each for each in body if changes[each] & needed]) > len(chosen):
        chosen = more
        needed.update(*map(names_read, chosen))
    return chosen, needed


def _names_changed(node: ast.AST) -> Iterator[str]:
    """Yield the names that a statement binds, or changes as `NAME[key] = 1` or `NAME.f()` may."""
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
) -> dict[str, Any]:
    """Return the names that one import binds.

    Another plugin or a helper is read only as far as `statements` use it. A library is imported.
    """
    name = bound_name(alias)
    if isinstance(statement, ast.Import):
        module_file = file_of(alias.name, importer)
        single: ast.stmt = ast.Import([alias])
    else:
        package = module_of(statement, importer)
        if statement.level > 1 and not importer.is_relative_to(PACKAGE):
            importer = importer.parents[statement.level - 2]  # names are looked up beside this
        module_file = file_of(f"{package}.{alias.name}".lstrip("."), importer)
        package_file = file_of(package or "__init__", importer)
        if package_file and not module_file:
            if name == "*":
                return _read_names(package_file, frozenset(needed - {"*"}))
            return {name: _read_names(package_file, frozenset([alias.name]))[alias.name]}
        if name == "*" and package not in LIGHT_MODULES:
            return {}
        single = ast.ImportFrom(package, [alias], 0)
    if module_file:
        attributes = frozenset(
            node.attr
            for each in statements
            for node in ast.walk(each)
            if isinstance(node, ast.Attribute) and names_read(node.value) == {name}
        )
        return {name: SimpleNamespace(**_read_names(module_file, attributes))}
    names: dict[str, Any] = {}
    exec(ast.unparse(single), {}, names)
    return names
