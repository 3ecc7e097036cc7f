"""Combine a wrapper with its host.

A wrapper is a method that adds something to any other method, which it names as `About(host=...)`.
The run uses a class that derives from both, so `super()` in the wrapper reaches the host.
"""

import ast
import inspect
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from replaybench.errors import ReplaybenchError
from replaybench.provenance.codehash import acting, files_used
from replaybench.provenance.imports import PACKAGE, source_of
from replaybench.settings.options import BaseOptions

CHAINED_HOOKS = (
    "setup extend_model begin_segment extra_loss before_update after_update end_segment".split()
)
"""The hooks in which a wrapper must call its host's."""


def wrap(wrapper: type, host: type, module: ModuleType) -> type:
    """Return the class that derives from a wrapper's class and then from its host's.

    It is kept in the wrapper's `module`, where a checkpoint finds it again by name.
    """
    if issubclass(wrapper, host):
        return wrapper
    made = vars(module).setdefault("__wrapped__", SimpleNamespace())
    combined = getattr(made, host.__name__, None)
    if combined is None or not issubclass(combined, host):
        _refuse_skipped_hooks(wrapper, host)
        _refuse_shared_attributes(wrapper, host)
        names = {"__module__": module.__name__, "__qualname__": f"__wrapped__.{host.__name__}"}
        combined = type(wrapper.__name__, (wrapper, host), names)
        setattr(made, host.__name__, combined)
    return combined


def _refuse_skipped_hooks(wrapper: type, host: type) -> None:
    for name in CHAINED_HOOKS:
        hook, hosts_hook = getattr(wrapper, name), getattr(host, name)
        if "replaybench.core.method" in (hook.__module__, hosts_hook.__module__):
            continue  # one of the two does not override it
        if not any(getattr(node, "attr", None) == name for node in _syntax_nodes(hook)):
            raise ReplaybenchError(
                f"{wrapper.__name__}'s `{name}` would switch off that of {host.__name__}. "
                f"Call `super().{name}` in it."
            )


def _refuse_shared_attributes(wrapper: type, host: type) -> None:
    common_bases = set(wrapper.__mro__) & set(host.__mro__)
    mine = _assigned_attributes(set(wrapper.__mro__) - common_bases)
    theirs = _assigned_attributes(set(host.__mro__) - common_bases)
    if shared := (mine & theirs) - _assigned_attributes(common_bases):
        raise ReplaybenchError(
            f"{wrapper.__name__} and its host {host.__name__} would overwrite each other's "
            f"`self.{min(shared)}`. Give yours another name."
        )


def _assigned_attributes(classes: set[type]) -> set[str]:
    """Return each name `x` for which a method of these classes says `self.x = ...`."""
    methods = [
        value for cls in classes for value in vars(cls).values() if inspect.isfunction(value)
    ]
    nodes = [node for method in methods for node in _syntax_nodes(method)]
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    names = set()
    for node in set(nodes) - updated:
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                names.add(node.attr)
    return names


def _syntax_nodes(method: Any) -> Iterator[ast.AST]:
    """Yield the nodes of a method's source as it was planned, since the file may have changed."""
    method = inspect.unwrap(method)
    path = Path(inspect.getfile(method))
    if not path.is_file():  # it was generated, as a dataclass's methods are
        return
    for cls in acting(path, source_of(path)).body:
        if isinstance(cls, ast.ClassDef):
            for node in cls.body:
                if f"{cls.name}.{getattr(node, 'name', '')}" == method.__qualname__:
                    yield from ast.walk(node)


class Layer(NamedTuple):
    """One plugin in a chain of hosts, with the values of its options."""

    file: Path
    options: BaseOptions
    is_wrapper: bool


class JoinedOptions:
    """The options of a plugin and of its hosts, as one object. A subclass's hide its base's.

    A wrapper and its host are one `self`, and each may have an option called, say, `weight`. Only
    for such a name does the answer depend on whose code is asking.
    """

    _unsaved = True

    def __init__(self, layers: Iterable[Layer]):
        self._layers = list(layers)

    def __getattr__(self, name: str) -> Any:
        owners = [layer for layer in vars(self).get("_layers", ()) if hasattr(layer.options, name)]
        if not owners:
            raise AttributeError(f"there is no option '{name}'")
        if len(owners) > 1 and owners[0].is_wrapper:
            caller = self._calling_file()
            owners = [
                each for each in owners if each.file == caller or not each.is_wrapper
            ] or owners
        return getattr(owners[0].options, name)

    def _calling_file(self) -> Path | None:
        """Return the file whose code reads an option. A helper counts as its plugin."""
        frame = sys._getframe(1).f_back
        while frame:
            file = Path(frame.f_code.co_filename)
            if file.is_relative_to(PACKAGE) or any(file == layer.file for layer in self._layers):
                return file
            for layer in self._layers:
                if file in files_used(layer.file):
                    return layer.file
            frame = frame.f_back
        return None
