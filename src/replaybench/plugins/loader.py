"""Import the user's plugins, and the modules that they import, afresh and as they were planned.

"As planned" means from the source that was hashed, even if the file has been edited since.
Otherwise a plugin is an ordinary module: its folder and the project's root come first on
`sys.path`. A run's own process enters its `PluginModules` once. Planning, `check`, `load_model` and
a debugger work in the caller's process, which gets its `sys.path` and modules back afterwards.
"""

import ast
import contextlib
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.provenance.audit import FIND_MODULE_EVENT
from replaybench.provenance.codehash import files_used
from replaybench.provenance.imports import PACKAGE, file_of, parse, source_of
from replaybench.provenance.libraries import NEVER_RELOADED, find_top_level
from replaybench.provenance.user_files import UserFiles


class PlannedLoader(SourceFileLoader):
    """Loads a module of the user's from the source that was planned, never from cached bytecode."""

    code: CodeType
    """The module's compiled code, in which a checkpoint finds its nested functions again."""

    def __init__(self, name: str, path: str, owner: "PluginModules"):
        super().__init__(name, path)
        self._owner = owner
        is_plugin = owner.names.get(Path(path)) == name
        self.plugin = Path(path) if is_plugin else owner.loading or owner.plugins[0]
        """The plugin that the module is, or that first imported it."""
        self.saved_name = f"own_{self.plugin.stem}" if is_plugin else name
        """The module's name in checkpoints and weights. A plugin's is the same in any folder."""

    def exec_module(self, module: ModuleType) -> None:
        """Run the module's code."""
        self._owner.imported[self.name] = module
        source = self._owner.files.source(Path(self.path))
        self.code = compile(source, self.path, "exec", dont_inherit=True)
        exec(self.code, vars(module))


class PluginModules:
    """One fresh import of some plugins. Its modules are in `sys.modules` only within `entered`.

    While entered, it is also a finder on `sys.meta_path`.
    """

    active: "PluginModules | None" = None
    """The instance that is entered now."""
    serves_plugins = True
    """Tells `find_top_level` to skip this finder."""

    def __init__(self, files: UserFiles, plugins: Sequence[Path]):
        self.files = files
        self.plugins = list(dict.fromkeys(plugins))
        self.folders = list(dict.fromkeys([*(each.parent for each in plugins), files.root]))
        """The folders that are added to `sys.path`."""
        self.loading: Path | None = None
        """The plugin that is being imported now."""
        self.names: dict[Path, str] = {}
        """The name under which each plugin was imported."""
        self.imported: dict[str, ModuleType] = {}
        """The user's modules that have been imported from source so far."""
        self.compiled: set[Path] = set()
        """The files of the user's extension modules that have been imported."""
        self._top_names: set[str] = set()  # the top-level modules that `entered` swaps
        self._modules: dict[str, ModuleType] = {}  # our share of `sys.modules`, while not entered
        self._path: list[str] | None = None  # our `sys.path`, while not entered
        outer = PluginModules.active
        self._callers_path: list[str] = outer._callers_path if outer else sys.path[:]
        _refuse_helpers_of_one_name(self.plugins)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Make imports find the project's modules, in place of any that the caller has."""
        if not self.plugins or PluginModules.active is self:
            yield
            return
        if self._path is None:
            self._path = self._search_path()
            self._top_names = self._names_to_import_afresh()
        outer, outer_path = PluginModules.active, sys.path[:]
        outer_modules = _take_modules(self._top_names)
        sys.modules.update(self._modules)
        sys.path[:] = self._path
        sys.meta_path.insert(sys.meta_path.index(outer or PathFinder), self)
        PluginModules.active = self
        try:
            yield
        finally:
            PluginModules.active = outer
            sys.meta_path.remove(self)
            self._modules = _take_modules(self._top_names)
            self._path = sys.path[:]
            sys.modules.update(outer_modules)
            sys.path[:] = outer_path

    def load(self, plugin: Path) -> ModuleType:
        """Import a plugin, once. A run may also load another run's model, and so its plugin."""
        if plugin not in self.plugins:
            self.plugins.append(plugin)
        with self.entered():
            if str(plugin.parent) not in sys.path:
                sys.path.insert(0, str(plugin.parent))
            if plugin not in self.names:
                self.names[plugin] = self._name_for(plugin)
            name = self.names[plugin]
            if name not in sys.modules:
                self.loading = plugin
                try:
                    self._import(name, plugin)
                finally:
                    self.loading = None
            return sys.modules[name]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Find a module as Python would, and have one of the user's loaded as it was planned."""
        sys.audit(FIND_MODULE_EVENT, name)
        spec = find_top_level(name) if path is None else PathFinder.find_spec(name, path)
        location = self.files.places.location(spec)
        if spec is None or location is None:
            return spec
        if path is None:
            self._top_names.add(name)
            if str(location.parent) not in self._added_to_path():
                self.files.anchors[name] = location
        if type(spec.loader) is SourceFileLoader:
            spec.loader = PlannedLoader(name, os.path.abspath(str(spec.origin)), self)
        elif spec.has_location and not isinstance(spec.loader, SourceFileLoader):
            self.compiled.add(Path(os.path.abspath(str(spec.origin))))
        return spec

    def _added_to_path(self) -> set[str]:
        added = {*self.folders, *(plugin.parent for plugin in self.plugins)}
        added.update(Path(entry) for entry in sys.path if entry not in self._callers_path)
        return set(map(os.path.abspath, added))

    def _import(self, name: str, plugin: Path) -> None:
        if "." in name:
            importlib.import_module(name)
            return
        loader = PlannedLoader(name, str(plugin), self)
        spec = spec_from_file_location(  # as a package, so that relative imports work here too
            name, plugin, loader=loader, submodule_search_locations=[str(plugin.parent)]
        )
        assert spec
        self._top_names.add(name)
        module = sys.modules[name] = module_from_spec(spec)
        try:
            loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise

    def _name_for(self, plugin: Path) -> str:
        """Return a plugin's module name: its dotted path, unless a library has that name."""
        root = self.files.root
        steps = plugin.relative_to(root).parent.parts if plugin.is_relative_to(root) else ()
        if steps and all(step.isidentifier() for step in steps):
            spec = find_top_level(steps[0])
            if spec and str(root / steps[0]) in (spec.submodule_search_locations or ()):
                return ".".join([*steps, plugin.stem])
        spec = find_top_level(plugin.stem)
        return plugin.stem if not spec or spec.origin == str(plugin) else f"own_{plugin.stem}"

    def _search_path(self) -> list[str]:
        """Return `sys.path`, with our folders first, or last if a plugin would hide a library."""
        for entry in list(sys.path_importer_cache):
            if self.files.places.is_users_code(os.path.abspath(entry)):
                del sys.path_importer_cache[entry]  # its listing may be out of date
        hiding = {each.parent for each in self.files.plugins.values() if self.is_library(each.stem)}
        first = [str(folder) for folder in self.folders if folder not in hiding]
        last = [str(folder) for folder in self.folders if folder in hiding]
        return first + sys.path + last

    def is_library(self, name: str) -> bool:
        """Return whether a top-level module of this name exists, and is not the user's."""
        spec = find_top_level(name)
        return bool(spec and not self.files.places.location(spec))

    def _names_to_import_afresh(self) -> set[str]:
        """Return the user's top-level modules, and libraries of which the project has a copy."""
        names = set()
        for name, module in list(sys.modules.items()):
            if "." not in name and name[0] != "_" and name not in sys.stdlib_module_names:
                if self.files.places.location(getattr(module, "__dict__", {}).get("__spec__")):
                    names.add(name)
        for folder in self.folders:
            names.update(file.parent.name for file in folder.glob("*/__init__.py"))
            names.update(file.stem for file in folder.glob("*.py"))
        names -= {each.stem for each in self.files.plugins.values() if self.is_library(each.stem)}
        return names - {*sys.stdlib_module_names, *NEVER_RELOADED, "__main__", "__mp_main__"}


def _take_modules(top_names: set[str]) -> dict[str, ModuleType]:
    """Remove these packages from `sys.modules`, but for compiled modules, which load only once."""
    taken = {}
    prefixes = tuple(top_names)  # a quick first test, since this runs twice for each step
    for name in [name for name in sys.modules if name.startswith(prefixes)]:
        loader = getattr(sys.modules[name], "__loader__", None)
        if name.partition(".")[0] in top_names and not isinstance(loader, ExtensionFileLoader):
            taken[name] = sys.modules.pop(name)
    return taken


def _refuse_helpers_of_one_name(plugins: list[Path]) -> None:
    """Refuse two helpers of one name, since both plugins would silently get the first."""
    if len({plugin.parent for plugin in plugins}) < 2:
        return
    helpers: dict[str, Path] = {}
    for plugin in plugins:
        for name in _absolute_imports(plugin):
            file = file_of(name, plugin)
            if file and helpers.setdefault(name, file) != file:
                raise ReplaybenchError(
                    f"{helpers[name]} and {file} would both be the module '{name}' in one run. "
                    f"Rename one, or import each with: from . import {name}"
                )


def _absolute_imports(plugin: Path) -> Iterator[str]:
    for file in files_used(plugin):
        if file.is_relative_to(PACKAGE):
            continue
        for node in ast.walk(parse(file, source_of(file))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield str(node.module)
