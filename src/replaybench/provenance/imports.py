"""Which files a part's imports lead to. The core is not among them."""

import ast
import functools
from pathlib import Path

from replaybench.errors import ReplaybenchError

PACKAGE = Path(__file__).resolve().parents[1]
FOLDERS = {
    "method": "methods",
    "selector": "selectors",
    "scenario": "streams/scenarios",
    "probe": "probes",
    "adapter": "adapters",
    "backbone": "backbones",
    "augmentation": "augmentations",
    "metric": "metrics",
}
"""Where the package keeps each kind of part, with its helpers. The last three have no
such folder."""
_PLUGIN_PACKAGES = tuple(f"replaybench.{folder.replace('/', '.')}." for folder in FOLDERS.values())


class Disk:
    def source(self, path: Path) -> bytes:
        return path.read_bytes()

    def kind_of(self, path: Path) -> str | None:
        return "file" if path.is_file() else None


users_disk = Disk()
"""`parts.adopt` replaces it with the user's files as they were planned."""


def source_of(path: Path) -> bytes:
    """The package is as this process first saw it."""
    return _first_read(path) if path.is_relative_to(PACKAGE) else users_disk.source(path)


_first_read = functools.cache(Path.read_bytes)


def parse(path: Path, source: bytes) -> ast.Module:
    try:
        return ast.parse(source, path)
    except SyntaxError as error:
        raise ReplaybenchError(f"cannot read {path}: {error}. It must be valid Python.") from None


def module_of(node: ast.ImportFrom, importer: Path) -> str:
    package: tuple[str, ...] = ()
    if node.level and importer.is_relative_to(PACKAGE):
        package = importer.relative_to(PACKAGE.parent).parts[: -node.level]
    return ".".join([*package, *filter(None, [node.module])])


def file_of(module: str, importer: Path) -> Path | None:
    """The file, if it is among the package's parts or lies beside a user's."""
    if module.startswith(_PLUGIN_PACKAGES):
        file = PACKAGE.parent / f"{module.replace('.', '/')}.py"
        return file if file.is_file() else None
    if importer.is_relative_to(PACKAGE) or module.partition(".")[0] == "replaybench":
        return None
    stem = importer.parent / module.replace(".", "/")
    candidates = Path(f"{stem}.py"), stem / "__init__.py"
    return next((file for file in candidates if users_disk.kind_of(file) == "file"), None)


def names_read(node: ast.AST) -> set[str]:
    """The names that a statement reads, less those that are local to its functions."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    found = set[str]().union(*map(names_read, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        found.add(node.target.id)
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        found -= {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    return found


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
