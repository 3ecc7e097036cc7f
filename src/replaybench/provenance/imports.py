"""Read Python source, and find the plugin or helper file that an import statement names."""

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
"""The package's folder for each kind of plugin. The last two kinds have no built-in plugins."""
_PLUGIN_PACKAGES = tuple(f"replaybench.{folder.replace('/', '.')}." for folder in FOLDERS.values())


class Disk:
    """Reads the user's files as they are now."""

    def source(self, path: Path) -> bytes:
        """Return a module's source."""
        return path.read_bytes()

    def kind_of(self, path: Path) -> str | None:
        """Return "file" if there is a file at this path."""
        return "file" if path.is_file() else None


users_disk = Disk()
"""The registry replaces this by a `UserFiles`, which gives the code as it was planned."""


def source_of(path: Path) -> bytes:
    """Return a module's source as it was first read, so that one plan sees one version."""
    return _first_read(path) if path.is_relative_to(PACKAGE) else users_disk.source(path)


_first_read = functools.cache(Path.read_bytes)


def parse(path: Path, source: bytes) -> ast.Module:
    """Parse a module, and turn a syntax error into a short message."""
    try:
        return ast.parse(source, path)
    except SyntaxError as error:
        raise ReplaybenchError(f"cannot read {path}: {error}. It must be valid Python.") from None


def module_name(path: Path) -> str:
    """Return the dotted name of a file in this package."""
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


def module_of(node: ast.ImportFrom, importer: Path) -> str:
    """Return the module in `from module import ...`. In a user's file, leading dots are dropped."""
    package: tuple[str, ...] = ()
    if node.level and importer.is_relative_to(PACKAGE):
        package = importer.relative_to(PACKAGE.parent).parts[: -node.level]
    return ".".join([*package, *filter(None, [node.module])])


def file_of(module: str, importer: Path) -> Path | None:
    """Return a module's file, if it is in a built-in plugin folder or beside the user's `importer`.

    The core and libraries give None, which keeps them out of a plugin's hash.
    """
    if module.startswith(_PLUGIN_PACKAGES):
        file = PACKAGE.parent / f"{module.replace('.', '/')}.py"
        return file if file.is_file() else None
    if importer.is_relative_to(PACKAGE) or module.partition(".")[0] == "replaybench":
        return None
    stem = importer.parent / module.replace(".", "/")
    candidates = Path(f"{stem}.py"), stem / "__init__.py"
    return next((file for file in candidates if users_disk.kind_of(file) == "file"), None)


def names_read(node: ast.AST) -> set[str]:
    """Return the names that a statement reads, less the parameters of its functions."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    found = set[str]().union(*map(names_read, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        found.add(node.target.id)
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        found -= {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    return found


def bound_name(alias: ast.alias) -> str:
    """Return the name that an import binds: `a` for `import a.b`, `c` for `import a.b as c`."""
    return alias.asname or alias.name.partition(".")[0]
