"""Name classes and functions for a snapshot, and find them again by those names.

Only the user's plugins and a few libraries are searched, so restoring runs no code from a file.
A name is a list of the plugin (or "" for a library), the module and the qualified name.
"""

import functools
import importlib
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from replaybench.errors import ReplaybenchError
from replaybench.plugins.loader import PlannedLoader, PluginModules

FUNCTIONS_FROM = r"replaybench\.|timm\.layers|torch\.nn\.|torch\._C\._nn$|math$|_operator$"
CLASSES_FROM = r"(replaybench|torch|torchvision|timm|kornia|sklearn|scipy|collections|types)\b"
BUILT_IN = {
    kind.__name__: kind for kind in (dict, list, set, tuple, frozenset, int, float, bool, str)
}


def loader_of(value: Any) -> PlannedLoader | None:
    """Return the loader of the user's module that defined this class or function, if one did."""
    if isinstance(value, types.FunctionType):
        loader = value.__globals__.get("__loader__")
    else:
        module = sys.modules.get(value.__module__)
        loader = getattr(module, "__loader__", None) if _find(module, value) is value else None
    return loader if isinstance(loader, PlannedLoader) else None


def name_of(value: Any) -> list[str] | None:
    """Return the name of a class, a function or a torch constant, if `named` can find it again."""
    if isinstance(value, torch.dtype | torch.memory_format):
        return ["", "torch", str(value).removeprefix("torch.")]
    loader = loader_of(value) if isinstance(value, type | types.FunctionType) else None
    if not getattr(value, "__module__", None):
        return None
    module = [loader.plugin.stem, loader.saved_name] if loader else ["", value.__module__]
    for key in "__qualname__", "__name__":
        name = [*module, getattr(value, key, "")]
        try:
            if named(name) is value:
                return name
        except (ReplaybenchError, ImportError):
            continue
    return None


def named(name: list[str]) -> Any:
    """Return the class, function or torch constant that has this name."""
    plugin, module, inner = name
    if module == "builtins":
        found = BUILT_IN.get(inner)
    elif plugin:
        found = _find(user_module(plugin, module), inner)
    else:
        known = re.match(CLASSES_FROM, module)
        found = _find(importlib.import_module(module) if known else sys.modules.get(module), inner)
        is_operator = module == "torch" and not isinstance(found, types.FunctionType)
        if not (isinstance(found, type) or is_operator or re.match(FUNCTIONS_FROM, module)):
            found = None
    if found is None:
        raise ReplaybenchError(f"there is no {module}.{inner}. Restore the code that saved it.")
    return found


def user_module(plugin: str, module: str) -> types.ModuleType:
    """Return the user's module that a snapshot knows by its plugin's name and its own."""
    modules = PluginModules.active
    file = modules.files.plugins.get(plugin) if modules else None
    if modules is None or file is None:
        raise ReplaybenchError(f"the plugin {plugin} is needed. List its file in params.yaml.")
    if module in modules.imported:
        return modules.imported[module]
    loaded = modules.load(file)
    return loaded if module == f"own_{plugin}" else importlib.import_module(module)


def _find(module: Any, name: Any) -> Any:
    """Follow a dotted name, or an object's qualified name, from a module. Return None if absent."""
    steps = (name if isinstance(name, str) else name.__qualname__).split(".")
    return functools.reduce(lambda owner, step: getattr(owner, step, None), steps, module)


def codes_named(qualname: str, code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield the functions of one name in a module's code, in order. Lambdas share a name."""
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            if inner.co_qualname == qualname:
                yield inner
            yield from codes_named(qualname, inner)
