"""Look inside Python objects for the state that a snapshot should hold."""

import collections
import io
import types
from typing import Any

from torch import nn

HEAP_TYPE = 1 << 9  # in the flags of a class that Python code has defined
CONTAINERS = dict, list, set, collections.deque, tuple, frozenset
BLANK_MODULE = vars(nn.Module())
"""The attributes of a module that has nothing in it."""
MODULE_TABLES = "_parameters", "_buffers", "_modules"
SAVED_PRIVATE = ("_held",)


def is_skipped(owner: Any, name: str) -> bool:
    """Return whether snapshots leave out this attribute of an object.

    They leave out what its class lists in `_unsaved`, and the private attributes of our own
    classes, which hold only constants and caches.
    """
    if isinstance(owner, nn.Module):
        return False
    if name in getattr(type(owner), "_unsaved", ()):
        return True
    is_ours = type(owner).__module__.startswith("replaybench.")
    return is_ours and name.startswith("_") and name not in SAVED_PRIVATE


def has_visible_state(kind: type) -> bool:
    """Return whether all of an instance's state is in its attributes and items, and none in C."""
    compiled_bases = set()
    for base in kind.__mro__[:-1]:
        constructor = vars(base).get("__new__")
        if isinstance(constructor, types.BuiltinFunctionType):
            compiled_bases.add(constructor.__self__)
    if compiled_bases:
        return compiled_bases <= {*CONTAINERS, types.SimpleNamespace}
    has_attributes = bool(kind.__dictoffset__) or hasattr(kind, "__slots__")
    return has_attributes and bool(kind.__flags__ & HEAP_TYPE)


def attributes(value: Any) -> dict[str, Any]:
    """Return an object's attributes by name, including those in `__slots__`."""
    found = {}
    for base in type(value).__mro__:
        if "__slots__" in vars(base):
            for name, member in vars(base).items():
                if isinstance(member, types.MemberDescriptorType) and hasattr(value, name):
                    found[name] = getattr(value, name)
    if isinstance(value, collections.defaultdict):
        found["default_factory"] = value.default_factory
    return found | dict(getattr(value, "__dict__", {}))


def held_by(cell: types.CellType) -> list[Any]:
    """Return a list of the value in a closure's cell, which is empty if it has none yet."""
    try:
        return [cell.cell_contents]
    except ValueError:  # its variable has not been assigned yet
        return []


def is_output(value: Any) -> bool:
    """Return whether a value is a log file or a progress bar, which cannot affect training."""
    if isinstance(value, io.IOBase):
        return value.closed or not value.readable()
    return type(value).__module__.startswith(("tqdm.", "torch.utils.tensorboard"))


def has_state_dict(value: Any) -> bool:
    """Return whether a value saves its own state. A module is saved by its attributes instead."""
    both = all(callable(getattr(type(value), n, None)) for n in ("state_dict", "load_state_dict"))
    return both and not isinstance(value, nn.Module)


def contents(value: Any) -> list[Any]:
    """Return a container's items, or another object's attributes."""
    if isinstance(value, CONTAINERS):
        return list(value.values() if isinstance(value, dict) else value)
    return list(attributes(value).values())
