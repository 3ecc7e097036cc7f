"""How each kind of value is taken apart and put together. Restoring runs no code from the file:
it finds classes and functions by name, among the part's own and a few libraries'."""

import collections
import datetime
import decimal
import functools
import importlib
import pathlib
import random
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from replaybench.errors import ReplaybenchError
from replaybench.plugins.loader import PlannedLoader, PluginModules

FUNCTIONS_FROM = r"replaybench\.|timm\.layers|torch\.nn\.|torch\._C\._nn$|math$|_operator$"
CLASSES_FROM = r"(replaybench|torch|torchvision|timm|kornia|sklearn|scipy|collections|types)\b"


class Codec(NamedTuple):
    kind: type
    parts: Callable[[Any], Any]
    """Of a value, as anything that can be saved."""
    make: Callable[[Any], Any]
    refill: Callable[[Any, Any], Any] | None = None
    """For what can change, and so may be shared."""


def _generator(state: dict[str, Any]) -> np.random.Generator:
    kind = getattr(np.random, state["bit_generator"])
    if not issubclass(kind, np.random.BitGenerator):
        raise ValueError(f"{kind} is no generator")
    return np.random.Generator(kind())


CODECS = {
    codec.kind.__name__ if codec.kind is not torch.Generator else "TorchGenerator": codec
    for codec in [
        Codec(
            np.random.Generator,
            lambda rng: rng.bit_generator.state,
            _generator,
            lambda rng, state: setattr(rng.bit_generator, "state", state),
        ),
        Codec(
            np.random.RandomState,
            lambda rng: rng.get_state(),
            lambda _: np.random.RandomState(),
            lambda rng, state: rng.set_state(state),
        ),
        Codec(
            random.Random, random.Random.getstate, lambda _: random.Random(), random.Random.setstate
        ),
        Codec(
            torch.Generator,
            lambda rng: [str(rng.device), rng.get_state()],
            lambda state: torch.Generator(state[0]),
            lambda rng, state: rng.set_state(state[1]),
        ),
        Codec(np.generic, lambda x: [x.dtype.str, x.item()], lambda x: np.dtype(x[0]).type(x[1])),
        Codec(np.dtype, lambda kind: kind.str, np.dtype),
        Codec(torch.Size, list, torch.Size),
        Codec(torch.device, str, torch.device),
        Codec(pathlib.PurePath, str, pathlib.Path),
        Codec(bytes, bytes.hex, bytes.fromhex),
        Codec(complex, repr, complex),
        Codec(decimal.Decimal, str, decimal.Decimal),
        Codec(datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
        Codec(range, lambda x: [x.start, x.stop, x.step], lambda x: range(*x)),
        Codec(slice, lambda x: [x.start, x.stop, x.step], lambda x: slice(*x)),
        Codec(re.Pattern, lambda x: [x.pattern, x.flags], lambda x: re.compile(*x)),
        Codec(weakref.ref, lambda ref: ref(), weakref.ref),
        Codec(
            types.MethodType,
            lambda method: [method.__func__, method.__self__],
            lambda parts: types.MethodType(*parts),
        ),
        Codec(
            functools.partial,
            lambda call: [call.func, call.args, call.keywords],
            lambda parts: functools.partial(parts[0], *parts[1], **parts[2]),
        ),
    ]
}
HEAP = 1 << 9  # in the flags of a class that Python code has defined
CONTAINERS = dict, list, set, collections.deque, tuple, frozenset
BUILT_IN = {
    kind.__name__: kind for kind in (*CONTAINERS[:3], *CONTAINERS[4:], int, float, bool, str)
}


def loader_of(value: Any) -> PlannedLoader | None:
    """The loader of the user's module that defined this class or function, if any did."""
    if isinstance(value, types.FunctionType):
        loader = value.__globals__.get("__loader__")
    else:
        module = sys.modules.get(value.__module__)
        loader = getattr(module, "__loader__", None) if _find(module, value) is value else None
    return loader if isinstance(loader, PlannedLoader) else None


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("replaybench.")


def name_of(value: Any) -> list[str] | None:
    """Of a class, a function or one of torch's constants, if `named` would find it again."""
    if isinstance(value, torch.dtype | torch.memory_format):
        return ["", "torch", str(value).removeprefix("torch.")]
    loader = loader_of(value) if isinstance(value, type | types.FunctionType) else None
    for key in ("__qualname__", "__name__") if getattr(value, "__module__", None) else ():
        module = [loader.plugin.stem, loader.saved_name] if loader else ["", value.__module__]
        name = [*module, getattr(value, key, "")]
        try:
            if named(name) is value:
                return name
        except (ReplaybenchError, ImportError):
            continue
    return None


def named(name: list[str]) -> Any:
    part, module, inner = name
    if module == "builtins":
        found = BUILT_IN.get(inner)
    elif part:
        found = _find(own_module(part, module), inner)
    else:
        known = re.match(CLASSES_FROM, module)
        found = _find(importlib.import_module(module) if known else sys.modules.get(module), inner)
        is_operator = module == "torch" and not isinstance(found, types.FunctionType)
        if not (isinstance(found, type) or is_operator or re.match(FUNCTIONS_FROM, module)):
            found = None
    if found is None:
        raise ReplaybenchError(f"there is no {module}.{inner}. Restore the code that saved it.")
    return found


def own_module(plugin: str, module: str) -> types.ModuleType:
    """The user's module that a snapshot knows by its plugin's name and its own."""
    modules = PluginModules.active
    file = modules.files.plugins.get(plugin) if modules else None
    if modules is None or file is None:
        raise ReplaybenchError(f"the plugin {plugin} is needed. List its file in params.yaml.")
    if module in modules.imported:
        return modules.imported[module]
    loaded = modules.load(file)
    return loaded if module == f"own_{plugin}" else importlib.import_module(module)


def _find(module: Any, name: Any) -> Any:
    steps = (name if isinstance(name, str) else name.__qualname__).split(".")
    return functools.reduce(lambda owner, step: getattr(owner, step, None), steps, module)


def codes_named(qualname: str, code: types.CodeType) -> Iterator[types.CodeType]:
    """The functions of one name in a module's code, in order. Lambdas share theirs."""
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            if inner.co_qualname == qualname:
                yield inner
            yield from codes_named(qualname, inner)


def is_open(kind: type) -> bool:
    """Whether all of an instance's state is in its attributes and items, and none in C."""
    makers = (vars(base).get("__new__") for base in kind.__mro__ if base is not object)
    compiled = {maker.__self__ for maker in makers if isinstance(maker, types.BuiltinFunctionType)}
    if compiled:
        return compiled <= {*CONTAINERS, types.SimpleNamespace}
    return bool(kind.__dictoffset__ or hasattr(kind, "__slots__")) and kind.__flags__ & HEAP > 0


def attributes(value: Any) -> dict[str, Any]:
    slots = (
        name
        for base in type(value).__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    )
    found = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    if isinstance(value, collections.defaultdict):
        found["default_factory"] = value.default_factory
    return found | dict(getattr(value, "__dict__", {}))


def held_by(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # its variable has not been assigned yet
        return []
