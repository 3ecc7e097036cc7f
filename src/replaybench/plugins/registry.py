"""Find plugins by kind and name: the built-in ones, and those that the user's project lists.

A plugin is one Python file, such as a method or a selector, and is named after that file. The
registry reads only its `ABOUT` and `Options`. The file is imported when a run needs its class.
"""

import contextlib
import functools
import importlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from replaybench.errors import ReplaybenchError, unknown
from replaybench.plugins import classes, inheritance, reader, wrappers
from replaybench.plugins.declarations import About
from replaybench.plugins.loader import PluginModules
from replaybench.plugins.run_inputs import InputRecorder
from replaybench.provenance import imports
from replaybench.provenance.codehash import files_used, forget_helpers
from replaybench.provenance.imports import FOLDERS, PACKAGE, module_name, source_of
from replaybench.provenance.user_files import Snapshot, UserFiles
from replaybench.settings import Settings, sizes
from replaybench.settings.inputs import AUGMENTATIONS
from replaybench.settings.options import BaseOptions
from replaybench.settings.other_names import unknown_name
from replaybench.util.files import locate

RESERVED_NAMES = {*sizes.BUILT_IN, *AUGMENTATIONS, "none"} - {sizes.FLATTEN}
"""Values of settings that no user plugin may be named. A backbone may replace `flatten`."""
_user_plugins: list["Plugin"] = []
_in_memory: list["Plugin"] = []
"""The plugins that the current call of the Python API was given as objects."""
imports.users_disk = UserFiles(Path(os.sep), {})


@dataclass(frozen=True, eq=False)
class Plugin:
    """One plugin file, and what it declares."""

    kind: str
    """A key of `FOLDERS`, such as "method"."""
    name: str
    path: Path
    about: About
    """Its `ABOUT`, with what it inherits from its host."""
    options: type[BaseOptions]
    listed: bool = True
    """False for a file without `ABOUT`, which only holds options that several plugins share."""
    is_users: bool = False
    host: "Plugin | None" = None
    """The plugin that it wraps, or whose class it derives from."""
    declared: About | None = None
    """If it has a host: its `ABOUT` as the file has it."""
    call_id: str | None = None
    """Set only for a plugin that is a Python object, not a file. No hash could cover such code, so
    this random id of the call that received it stands in for one. See `api/objects.py`."""

    @property
    def lineage(self) -> list["Plugin"]:
        """The plugin itself, its host, that one's host, and so on."""
        return [self, *self.host.lineage] if self.host else [self]

    @property
    def uses_public_api(self) -> bool:
        """Whether it is a user plugin, or a built-in one that asks to be treated as one."""
        return self.is_users or self.about.public_api

    def module(self) -> ModuleType:
        """Import the plugin's file."""
        if self.path.is_relative_to(PACKAGE):
            module = importlib.import_module(module_name(self.path))
        else:
            module = (PluginModules.active or modules_for([self])).load(self.path)
        reader.check_declarations(module, self.declared or self.about, self.options)
        return module

    def load(self, base: type) -> Any:
        """Return the plugin's subclass of `base`. A wrapper's class is combined with its host's."""
        module = self.module()
        defined = classes.subclasses_in(module, base)
        cls = defined[-1]
        if self.is_users:
            classes.refuse_rival_classes(defined, self.path, self.about.label)
            files = files_used(*(plugin.path for plugin in self.lineage)) | {*user_files().sources}
            used = {name for file in files for name in classes.attributes_used(source_of(file))}
            classes.refuse_uncalled_hooks(cls, used)
            if not self.host:
                built_in = [each.path for each in _built_in(self.kind).values() if each.listed]
                classes.refuse_hidden_base(cls, self.path, built_in)
        if self.host and self.about.host:
            return wrappers.wrap(cls, self.host.load(base), module)
        return cls

    def options_for(self, settings: Settings) -> Any:
        """Return the object that the plugin gets as `options`, which includes its hosts' options.

        A method that has no options reads those of the method that it `uses`.
        """
        *derived, base = self.lineage
        if not base.options.model_fields:
            base = next((each for each in _used_by(base) if not each.about.parent), base)
        if not derived:
            return settings.of(base.name, base.options)
        return wrappers.JoinedOptions(
            wrappers.Layer(each.path, settings.of(each.name, each.options), bool(each.about.host))
            for each in (*derived, base)
        )


@functools.cache
def every(kind: str) -> dict[str, Plugin]:
    """Return the plugins of one kind by name. A user plugin hides a built-in one of its name."""
    return {name: plugin for name, plugin in _with_unlisted(kind).items() if plugin.listed}


def find(kind: str, name: object) -> Plugin:
    """Return the plugin of this kind and name, or raise an error that suggests one."""
    if not isinstance(name, str) or name not in every(kind):
        raise unknown_name(kind, name, every(kind))
    return every(kind)[name]


def built_in_version(plugin: Plugin) -> Plugin:
    """Return the built-in plugin that this one hides, or else the plugin itself."""
    return _built_in(plugin.kind).get(plugin.name, plugin)


@functools.cache
def option_fields() -> dict[str, Any]:
    """Return the pydantic field of every plugin's every option, by `<plugin>.<option>`."""
    return {
        f"{plugin.name}.{key}": field
        for kind in FOLDERS
        for plugin in _with_unlisted(kind).values()
        for key, field in plugin.options.model_fields.items()
    }


def method_of(settings: Settings) -> Plugin:
    """Return a run's method."""
    return method_named(settings.method, settings.options)


def method_named(name: object, options: Mapping[str, Any]) -> Plugin:
    """Return a method. If it is a wrapper, the option `<name>.host` chooses its host."""
    hosts = tuple((key, str(value)) for key, value in options.items() if key.endswith(".host"))
    return _with_chosen_host(find("method", name), hosts)


def of_run(settings: Settings) -> list[Plugin]:
    """Return all plugins that a run uses, the method first.

    A parent run's method that it `uses` comes before one that a setting asks for.
    """
    method = method_of(settings)
    found = [method, find("selector", settings.selector), find("scenario", settings.scenario)]
    found += [find("probe", name) for name in settings.probes]
    if settings.adapter != "none":
        found.append(find("adapter", settings.adapter))
    for kind, name in ("backbone", settings.backbone), ("augmentation", settings.augmentation):
        if name in every(kind):
            found.append(find(kind, name))
    found += [host for plugin in found for host in plugin.lineage[1:]]
    found += [plugin for plugin in _used_by(method) if plugin not in found]
    for plugin in every("method").values():
        parent = plugin.about.parent
        if parent and parent.wanted_by and getattr(settings, parent.wanted_by):
            found.append(plugin)
    return found


def user_plugins() -> list[Plugin]:
    """Return the registered project's plugins."""
    return list(_user_plugins)


def user_plugin_files() -> list[tuple[str, Path]]:
    """Return the kind and the file of each of the registered project's plugins."""
    return [(plugin.kind, plugin.path) for plugin in _user_plugins]


def user_files() -> UserFiles:
    """Return the registered project's files."""
    assert isinstance(imports.users_disk, UserFiles)
    return imports.users_disk


def modules_for(plugins: Iterable[Plugin]) -> PluginModules:
    """Return a new, empty import context for the user plugins among these."""
    files = [plugin.path for plugin in plugins if plugin.is_users and not plugin.call_id]
    return PluginModules(user_files(), files)


def recorder_for(plugins: Sequence[Plugin]) -> InputRecorder:
    """Return a recorder of what the user's code reads, for a run or metric of these plugins."""
    declared = {plugin.path: plugin.about.inputs for plugin in plugins if plugin.is_users}
    return InputRecorder(modules_for(plugins), declared, [plugin.path for plugin in plugins])


def register_user_plugins(
    root: Path, own: Mapping[str, Sequence[str]], snapshot: Snapshot | None = None
) -> None:
    """Read a project's plugins, and forget those of any project before it.

    Args:
        root: The project's folder.
        own: The section `own` of params.yaml, such as `{"methods": ["methods/mine.py"]}`.
        snapshot: A build's copy of the code, to be read in place of the files.
    """
    if PluginModules.active:  # a plugin is calling our API, and its run must keep its own files
        return
    paths = [locate(file, root) for files in own.values() for file in files]
    imports.users_disk = UserFiles(root, {path.stem: path for path in paths}, snapshot)
    if not own and not _user_plugins:
        return
    forget_helpers()
    found: dict[str, Plugin] = {}
    for key, files in own.items():
        for file in files:
            plugin = _read_user_plugin(key, locate(file, root), {*RESERVED_NAMES, *found})
            found[plugin.name] = plugin
    _user_plugins[:] = [
        _with_host(plugin, [*_built_in(plugin.kind).values(), *found.values()])
        for plugin in found.values()
    ]
    _clear_caches()


@contextlib.contextmanager
def registered_in_memory(plugins: Sequence[Plugin]) -> Iterator[None]:
    """Make plugins that are Python objects known by their names, within this context only."""
    before = _in_memory[:]
    _in_memory.extend(plugins)
    _clear_caches()
    try:
        yield
    finally:
        _in_memory[:] = before
        _clear_caches()


def _clear_caches() -> None:
    for cached in every, option_fields, _with_chosen_host:
        cached.cache_clear()


def _read_user_plugin(key: str, path: Path, taken_names: set[str]) -> Plugin:
    """Read a file that is listed under `own.<key>`."""
    keys = [f"{kind}s" for kind in FOLDERS]
    if key not in keys:
        raise unknown("key", f"own.{key}", [f"own.{each}" for each in keys])
    if user_files().kind_of(path) != "file":
        raise ReplaybenchError(f"'own.{key}': {path} is not a file. Correct the path.")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*\.py", path.name) or path.stem in taken_names:
        raise ReplaybenchError(
            f"{path} would be named '{path.stem}'. Give the file a name that no other plugin "
            "has, of letters, digits and '_', ending in .py."
        )
    modules = PluginModules(user_files(), [path])
    with modules.entered():
        plugin = _read(key.removesuffix("s"), path, is_users=True)
    if modules.imported:
        user_files().has_imported_helpers = True
    if not plugin.listed:
        raise ReplaybenchError(f'{path} sets no ABOUT. Add: ABOUT = About("Its name")')
    return plugin


def _read(kind: str, path: Path, is_users: bool) -> Plugin:
    about, options = reader.read_declarations(path)
    listed = about is not None
    return Plugin(kind, path.stem, path, about or About(path.stem), options, listed, is_users)


@functools.cache
def _built_in(kind: str) -> dict[str, Plugin]:
    files = sorted((PACKAGE / FOLDERS[kind]).rglob("[!._]*.py"), key=lambda file: file.stem)
    read = [_read(kind, file, is_users=False) for file in files]
    plugins = [plugin for plugin in read if plugin.listed or plugin.options is not BaseOptions]
    return {plugin.name: _with_host(plugin, plugins) for plugin in plugins}


def _with_unlisted(kind: str) -> dict[str, Plugin]:
    users = {plugin.name: plugin for plugin in _user_plugins + _in_memory if plugin.kind == kind}
    return _built_in(kind) | users


def _used_by(plugin: Plugin) -> list[Plugin]:
    methods = _with_unlisted("method")
    for name in plugin.about.uses:
        if name not in methods:
            raise unknown(f"name in the 'uses' of {plugin.name}:", name, methods)
    return [methods[name] for name in plugin.about.uses]


def _with_host(plugin: Plugin, known: list[Plugin], guests: tuple[Plugin, ...] = ()) -> Plugin:
    """Link a plugin to the host that it names or derives from. `guests` have it as their host."""
    if plugin in guests:
        raise ReplaybenchError(f"{plugin.name} would be its own host. Name another.")
    if plugin.host or not plugin.uses_public_api:
        return plugin
    candidates = [each for each in known if each.kind == plugin.kind and each.listed]
    if plugin.about.host:
        methods = {each.name: each for each in candidates if each.kind == "method"}
        if plugin.about.host not in methods:
            raise unknown(f"method as the host of {plugin.name}:", plugin.about.host, methods)
        host = methods[plugin.about.host]
    else:
        by_path = {each.path: each for each in candidates}
        base_file = inheritance.base_file(plugin.path, by_path)
        if base_file is None:
            return plugin
        host = by_path[base_file]
    return _linked(plugin, _with_host(host, known, (*guests, plugin)))


@functools.cache
def _with_chosen_host(
    plugin: Plugin, hosts: tuple[tuple[str, str], ...], guests: tuple[Plugin, ...] = ()
) -> Plugin:
    """Link a wrapper to the host that a run's options, `hosts`, choose in place of its default."""
    if not hosts or not plugin.about.host:
        return plugin
    if plugin in guests:
        raise ReplaybenchError(f"'{guests[-1].name}.host' would make {plugin.name} its own host.")
    host = find("method", dict(hosts).get(f"{plugin.name}.host", plugin.about.host))
    return _linked(plugin, _with_chosen_host(host, hosts, (*guests, plugin)))


def _linked(plugin: Plugin, host: Plugin) -> Plugin:
    declared = plugin.declared or plugin.about
    about = inheritance.inherit(declared, host.about)
    return replace(plugin, about=about, host=host, declared=declared)
