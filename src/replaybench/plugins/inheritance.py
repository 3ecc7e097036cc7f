"""Work out which plugin another derives from, and which declarations it inherits.

Planning imports no torch, and so no plugin's class. Base classes are read from the source.
"""

import ast
import dataclasses
from collections.abc import Container
from pathlib import Path

from replaybench.plugins.declarations import About
from replaybench.provenance.imports import bound_name, file_of, module_of, parse, source_of

NOT_INHERITED = "label colour passes parent stage host public_api refuse holds".split()
"""Fields of `About`. A host's `refuse` and `holds` still apply, since it is a plugin of the run."""


def inherit(declared: About, host: About) -> About:
    """Return a plugin's declarations, with its host's wherever it leaves a field at its default.

    Dictionaries and tuples are merged.
    """
    blank, values = About(""), {}
    for field in dataclasses.fields(About):
        name = field.name
        mine, theirs = getattr(declared, name), getattr(host, name)
        if isinstance(mine, dict):
            values[name] = theirs | mine
        elif isinstance(mine, tuple):
            values[name] = tuple(dict.fromkeys([*mine, *theirs]))
        elif name not in NOT_INHERITED and mine == getattr(blank, name):
            values[name] = theirs
    return dataclasses.replace(declared, **values)


def base_file(path: Path, plugins: Container[Path], class_name: str | None = None) -> Path | None:
    """Return the nearest file among `plugins` that defines a base of a class in this file.

    Without `class_name`, all of the file's classes are tried, the last first.
    """
    body = parse(path, source_of(path)).body
    for node in reversed(body):
        if not isinstance(node, ast.ClassDef) or node.name == "Options":
            continue
        if class_name not in (None, node.name):
            continue
        for base in node.bases:
            module, name = _origin(ast.unparse(base), body, path)
            file = file_of(module, path) if module else None
            if file:
                found = file if file in plugins else base_file(file, plugins, name)
            else:
                found = base_file(path, plugins, name) if name != node.name else None
            if found and found != path:
                return found
    return None


def _origin(expression: str, body: list[ast.stmt], path: Path) -> tuple[str, str]:
    """Return the module and the name that `a.B` or `B` refers to. The file itself is module ""."""
    prefix, _, name = expression.rpartition(".")
    for statement in body:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                if prefix in (alias.asname, alias.name):
                    return alias.name, name
        elif isinstance(statement, ast.ImportFrom):
            for alias in statement.names:
                if bound_name(alias) == (prefix or name):
                    module = module_of(statement, path)
                    return (f"{module}.{alias.name}", name) if prefix else (module, alias.name)
    return "", name
