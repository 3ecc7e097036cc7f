"""Find methods, selectors and other parts, ours and the project's, and read what they declare."""

import contextlib
import functools
import importlib
import inspect
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from pydantic import create_model

from replaybench.errors import ReplaybenchError, unknown
from replaybench.plugins import classes, wrappers
from replaybench.plugins.declarations import About
from replaybench.plugins.loader import PluginModules
from replaybench.plugins.reader import read_names
from replaybench.plugins.run_inputs import InputRecorder
from replaybench.provenance import imports
from replaybench.provenance.codehash import files_used, forget_helpers
from replaybench.provenance.imports import FOLDERS, PACKAGE, source_of
from replaybench.provenance.user_files import Snapshot, UserFiles
from replaybench.settings import Settings
from replaybench.settings.inputs import AUGMENTATIONS
from replaybench.settings.options import BaseOptions
from replaybench.settings.other_names import unknown_name
from replaybench.settings.sizes import BUILT_IN, FLATTEN
from replaybench.util.files import locate

ADDED_TO = (
    "setup extend_model begin_segment extra_loss before_update after_update end_segment".split()
)
"""The hooks in which a wrapper must call its host's."""
_own: dict[str, dict[str, "Plugin"]] = {}
_in_memory: list["Plugin"] = []
"""The plugins that the current call of the Python API was given as objects."""
imports.users_disk = UserFiles(Path(os.sep), {})


@dataclass(frozen=True, eq=False)
class Plugin:
    kind: str
    name: str
    path: Path
    about: About
    options: type[BaseOptions]
    listed: bool = True
    """If not, it only holds options that several parts share."""
    host: "Plugin | None" = None
    """The part that it derives from or wraps. `about` has what it inherits."""
    declared: About | None = None
    """If it has a host: its ABOUT as its file has it."""
    call_id: str | None = None
    """Set only for a plugin that is a Python object, not a file. No hash could cover such code, so
    this random id of the call that received it stands in for one. See `api/objects.py`."""

    def module(self) -> ModuleType:
        if self.path.is_relative_to(PACKAGE):
            steps = self.path.relative_to(PACKAGE.parent).with_suffix("").parts
            module = importlib.import_module(".".join(steps))
        else:
            module = (PluginModules.active or modules_for([self])).load(self.path)
        self._check_declarations(module)
        return module

    def load(self, base: type) -> Any:
        """The subclass of `base` that its file defines; for a wrapper, over its host's."""
        module = self.module()
        found = (v for v in vars(module).values() if isinstance(v, type) and issubclass(v, base))
        defined = list(dict.fromkeys(each for each in found if each.__module__ == module.__name__))
        if not defined:
            raise ReplaybenchError(f"{self.path} defines no subclass of {base.__name__}. Add one.")
        kind = defined[-1]
        if self.is_users:
            kind = classes.chosen_class(defined, self.path, self.about.label)
            sources = files_used(*(part.path for part in self.lineage)) | {*user_files().sources}
            classes.refuse_uncalled_hooks(kind, map(source_of, sources))
        if self.host and self.about.host and not issubclass(kind, host := self.host.load(base)):
            return _wrapped(module, kind, host)
        if self.is_users and not self.host:
            self._check_no_host(kind)
        return kind

    def _check_no_host(self, kind: type) -> None:
        """The planner reads only plain imports of a base class."""
        for ancestor in kind.__mro__[1:]:
            name = ancestor.__module__.rpartition(".")[2]
            if ancestor.__module__.startswith("replaybench.") and name in _shipped(self.kind):
                if _shipped(self.kind)[name].listed:
                    raise ReplaybenchError(
                        f"{self.path.name} derives from {name}, whose settings it should inherit. "
                        f"Import {ancestor.__name__} by name at the top of that file."
                    )

    @property
    def lineage(self) -> list["Plugin"]:
        """Itself, and then its hosts."""
        return [self, *self.host.lineage] if self.host else [self]

    @property
    def is_users(self) -> bool:
        return (own := _own.get(self.kind, {}).get(self.name)) is not None and own.path == self.path

    @property
    def uses_public_api(self) -> bool:
        """It is written on the public interface, as the user's are, and is treated as they are."""
        return self.is_users or self.about.public_api

    def options_for(self, settings: Settings) -> Any:
        """One of ours that has none reads those of the method that it `uses`."""
        *nearer, last = self.lineage
        if not last.options.model_fields:
            last = next((each for each in used_by(last) if not each.about.parent), last)
        layers = [
            (part.path, settings.of(part.name, part.options), bool(part.about.host))
            for part in (*nearer, last)
        ]
        return wrappers.JoinedOptions(layers) if nearer else layers[0][1]

    def _check_declarations(self, module: ModuleType) -> None:
        """The planner ran only some of the file's statements."""
        options = getattr(module, "Options", BaseOptions)
        planned = _defaults(self.options)
        if self.about.host:
            del planned["host"]
        if module.ABOUT != (self.declared or self.about) or _defaults(options) != planned:
            raise ReplaybenchError(
                f"{self.path} leaves its ABOUT or Options otherwise than the planner read them. "
                "Build them from plain assignments, not through a function's side effects."
            )


def _is_the_cores(hook: Any) -> bool:
    return bool(hook.__module__ == "replaybench.core.method")


def _wrapped(module: ModuleType, wrapper: type, host: type) -> type:
    """A checkpoint finds the class again by its name in the wrapper's module."""
    for name in ADDED_TO:
        own, theirs = getattr(wrapper, name), getattr(host, name)
        code = inspect.unwrap(getattr(own, "__func__", own)).__code__
        if not _is_the_cores(own) and not _is_the_cores(theirs) and name not in code.co_names:
            raise ReplaybenchError(
                f"{wrapper.__name__}'s `{name}` would switch off that of {host.__name__}. "
                f"Call `super().{name}` in it."
            )
    if shared := wrappers.attributes_in_common(wrapper, host):
        raise ReplaybenchError(
            f"{wrapper.__name__} and its host {host.__name__} would overwrite each other's "
            f"`self.{shared[0]}`. Give yours another name."
        )
    made = vars(module).setdefault("__wrapped__", SimpleNamespace())
    if not hasattr(made, host.__name__):
        names = {"__module__": module.__name__, "__qualname__": f"__wrapped__.{host.__name__}"}
        setattr(made, host.__name__, type(wrapper.__name__, (wrapper, host), names))
    return getattr(made, host.__name__)


def _defaults(options: type[BaseOptions]) -> dict[str, Any]:
    return {key: field.default for key, field in options.model_fields.items()}


def user_files() -> UserFiles:
    assert isinstance(imports.users_disk, UserFiles)
    return imports.users_disk


def modules_for(parts: Iterable[Plugin]) -> PluginModules:
    """A fresh import of those of these plugins that are the user's."""
    files = [part.path for part in parts if part.is_users and not part.call_id]
    return PluginModules(user_files(), files)


def recorder_for(parts: Sequence[Plugin]) -> InputRecorder:
    """A recorder of what the user's code reads, for a run or metric made of these plugins."""
    declared = {part.path: part.about.inputs for part in parts if part.is_users}
    return InputRecorder(modules_for(parts), declared, [part.path for part in parts])


def register_user_plugins(
    root: Path, own: Mapping[str, Sequence[str]], copy: Snapshot | None = None
) -> None:
    """Make a project's files, listed by kind, known beside our parts or in their place. They are
    read once, from `copy` if there is one."""
    if PluginModules.active:  # a part is using our functions, and its run keeps its files
        return
    paths = (locate(file, root) for files in own.values() for file in files)
    disk = imports.users_disk = UserFiles(root, {path.stem: path for path in paths}, copy)
    if own:
        forget_helpers()
    found: dict[str, dict[str, Plugin]] = {}
    taken = {*BUILT_IN, *AUGMENTATIONS, "none"} - {
        FLATTEN
    }  # a project may have had that name first
    for kinds, files in own.items():
        if kinds not in (known := [f"{kind}s" for kind in FOLDERS]):
            raise unknown("key", f"own.{kinds}", [f"own.{each}" for each in known])
        for path in (locate(file, root) for file in files):
            if disk.kind_of(path) != "file":
                raise ReplaybenchError(f"'own.{kinds}': {path} is not a file. Correct the path.")
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*\.py", path.name) or path.stem in taken:
                raise ReplaybenchError(
                    f"{path} would be named '{path.stem}'. Give the file a name that no other part "
                    "has, of letters, digits and '_', ending in .py."
                )
            with (modules := PluginModules(disk, [path])).entered():
                part = _read(kinds.removesuffix("s"), path)
            disk.has_imported_helpers |= bool(modules.imported)
            if not part or not part.listed:
                raise ReplaybenchError(f'{path} sets no ABOUT. Add: ABOUT = About("Its name")')
            found.setdefault(kinds.removesuffix("s"), {})[part.name] = part
            taken.add(part.name)
    if found or _own:
        _own.clear()
        _own.update(found)
        for kind, user_plugins in found.items():
            for name in user_plugins:
                _give_host(kind, name, ())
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
    for cached in every, option_fields, _over:
        cached.cache_clear()


def _give_host(kind: str, name: str, chain: tuple[str, ...]) -> Plugin:
    if name in chain:
        raise ReplaybenchError(f"{name} would be its own host. Name another.")
    if name not in _own[kind] or (part := _own[kind][name]).host:
        return _declared(kind)[name]
    known = {each.path: each for each in (*_shipped(kind).values(), *_own[kind].values())}
    known = {path: each for path, each in known.items() if each.listed}
    if wanted := part.about.host:
        if kind != "method" or wanted not in _declared(kind):
            raise unknown(f"method as the host of {name}:", wanted, _declared("method"))
        host: Plugin | None = _declared(kind)[wanted]
    else:
        host = known.get(wrappers.base_file(part.path, known.__contains__) or Path())
    if host:
        host = _give_host(kind, host.name, (*chain, name)) if host.is_users else host
        _own[kind][name] = _with_host(part, host)
    return _own[kind][name]


def _with_host(part: Plugin, host: Plugin) -> Plugin:
    declared = part.declared or part.about
    return replace(
        part, about=wrappers.inherited(declared, host.about), host=host, declared=declared
    )


def method_named(name: object, options: Mapping[str, Any]) -> Plugin:
    """A wrapper comes with the host that these options give it."""
    chosen = tuple((key, str(value)) for key, value in options.items() if key.endswith(".host"))
    return _over(find("method", name), chosen, ()) if chosen else find("method", name)


@functools.cache
def _over(part: Plugin, chosen: tuple[tuple[str, str], ...], chain: tuple[str, ...]) -> Plugin:
    if not (part.host and part.about.host):
        return part
    if part.name in chain:
        raise ReplaybenchError(f"'{chain[-1]}.host' would make {part.name} its own host.")
    host = find("method", dict(chosen).get(f"{part.name}.host", part.about.host))
    return _with_host(part, _over(host, chosen, (*chain, part.name)))


def method_of(settings: Settings) -> Plugin:
    return method_named(settings.method, settings.options)


def user_plugins() -> list[Plugin]:
    return [plugin for plugins in _own.values() for plugin in plugins.values()]


def user_plugin_files() -> list[tuple[str, Path]]:
    return [(kind, part.path) for kind, parts in _own.items() for part in parts.values()]


@functools.cache
def every(kind: str) -> dict[str, Plugin]:
    """The parts of one kind: each file in its folder that sets `ABOUT`, and the project's."""
    return {name: part for name, part in _declared(kind).items() if part.listed}


def _declared(kind: str) -> dict[str, Plugin]:
    in_memory = {plugin.name: plugin for plugin in _in_memory if plugin.kind == kind}
    return _shipped(kind) | _own.get(kind, {}) | in_memory


@functools.cache
def _shipped(kind: str) -> dict[str, Plugin]:
    files = sorted((PACKAGE / FOLDERS[kind]).rglob("[!._]*.py"), key=lambda file: file.stem)
    found = {part.path: part for part in (_read(kind, file) for file in files) if part}
    named = {part.name: part for part in found.values()}
    for path, part in found.items():
        if part.about.public_api:
            base = found.get(wrappers.base_file(path, found.__contains__) or path)
            if (host := named.get(part.about.host or "", base)) and host is not part:
                named[part.name] = _with_host(part, host)
    return named


def find(kind: str, name: object) -> Plugin:
    if not isinstance(name, str) or name not in every(kind):
        raise unknown_name(kind, name, every(kind))
    return every(kind)[name]


def used_by(part: Plugin) -> list[Plugin]:
    known = _declared("method")
    for name in part.about.uses:
        if name not in known:
            raise unknown(f"name in the 'uses' of {part.name}:", name, known)
    return [known[name] for name in part.about.uses]


def of_run(settings: Settings) -> list[Plugin]:
    """The method first. A parent that the method uses comes before one that a setting asks for."""
    found = [
        method_of(settings),
        *(find(k, getattr(settings, k)) for k in ("selector", "scenario")),
    ]
    found += [find("probe", name) for name in settings.probes]
    if settings.adapter != "none":
        found.append(find("adapter", settings.adapter))
    for kind in "backbone", "augmentation":
        found += filter(None, [every(kind).get(getattr(settings, kind))])
    found += [host for part in found for host in part.lineage[1:]]
    found += [part for part in used_by(found[0]) if part not in found]
    for part in every("method").values():
        parent = part.about.parent
        if parent and parent.wanted_by and getattr(settings, parent.wanted_by):
            found.append(part)
    return found


def built_in_version(part: Plugin) -> Plugin:
    return _shipped(part.kind).get(part.name, part)


@functools.cache
def option_fields() -> dict[str, Any]:
    """Every part's options, as pydantic describes them, by dotted key."""
    return {
        f"{part.name}.{key}": field
        for kind in FOLDERS
        for part in _declared(kind).values()
        for key, field in part.options.model_fields.items()
    }


def _read(kind: str, path: Path) -> Plugin | None:
    try:
        names = read_names(path, frozenset(["ABOUT", "Options"]))
    except ReplaybenchError:
        raise
    except Exception as error:  # it is the user's code that ran
        raise ReplaybenchError(
            f"cannot read the ABOUT and Options of {path}: {type(error).__name__}: {error}. "
            "Correct them."
        ) from error
    if not names:
        return None
    about, options = names.get("ABOUT", About(path.stem)), names.get("Options", BaseOptions)
    if not isinstance(about, About) or not issubclass(options, BaseOptions):
        raise ReplaybenchError(f"in {path}, ABOUT must be an About, and Options a BaseOptions.")
    if about.host:
        options = create_model("Options", __base__=options, host=(str, about.host))
    return Plugin(kind, path.stem, path, about, options, listed="ABOUT" in names)
