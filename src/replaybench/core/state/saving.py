"""Take a snapshot of objects, and of all that they hold.

A snapshot is flat. Each tensor stands under its path, and so does each attribute of a plain object,
as JSON. What JSON has no form for is a dictionary whose key "#" says what it stands for.
"""

import collections
import contextlib
import enum
import io
import json
import logging
import types
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.utils import parametrize

from replaybench.core.state import kinds
from replaybench.errors import ReplaybenchError
from replaybench.plugins.declarations import About
from replaybench.plugins.loader import PlannedLoader, PluginModules

State = dict[str, Any]
"""Each value is a tensor or a JSON string."""
Node = Any
KEPT = {"#": "kept"}
"""A new run has it already, once it has been set up."""
GIVEN = BaseModel, About, types.ModuleType, logging.Logger
NAMED = type, types.FunctionType, types.BuiltinFunctionType, torch.dtype, torch.memory_format
ALWAYS = ("_held",)
BLANK_MODULE = vars(nn.Module())


@dataclass
class Baseline:
    """How things stood when a run had been set up. The first snapshot fills it in."""

    taken: bool = False
    kept: set[str] = field(default_factory=set)
    """The paths of what cannot be made from a file."""
    quiet: dict[str, object] = field(default_factory=dict)
    """A digest of each thing that is saved only once it has changed."""


@dataclass
class Namespace:
    """A module or class of the user's. Its variables are saved once they have changed."""

    owner: Any

    def variables(self) -> dict[str, Any]:
        names = vars(self.owner).items()
        return {key: value for key, value in names if not key.startswith(("__", "_abc_"))}


def namespaces_of(modules: PluginModules) -> dict[str, Namespace]:
    """The user's modules and classes, where a plugin may keep a counter."""
    found = {}
    for name, module in modules.imported.items():
        if isinstance(loader := module.__loader__, PlannedLoader):
            found[prefix := f"{loader.plugin.stem}:{loader.saved_name}"] = Namespace(module)
            for key, value in vars(module).items():
                if isinstance(value, type) and value.__module__ == name:
                    if not issubclass(value, BaseModel | enum.Enum):
                        found[f"{prefix}.{key}"] = Namespace(value)
    return found


class UnsaveableError(ReplaybenchError):
    """A snapshot met a value that it cannot hold."""

    def __init__(self, path: str, value: Any):
        super().__init__(
            f"{path.replace('/', '.')}, a {type(value).__name__}, cannot be saved in a checkpoint. "
            "To have checkpoints, keep its state in tensors, arrays, numbers and containers of "
            "those, or give it `state_dict` and `load_state_dict`. If it never changes, make it in "
            "`setup`, under a name that starts with an underscore."
        )
        self.advances = isinstance(value, Iterator) and not isinstance(value, io.IOBase)


def snapshot(
    objects: Mapping[str, Any],
    baseline: Baseline | None = None,
    gradients: bool = False,
    on_device: bool = False,
    partial: bool = False,
) -> State:
    """Copy the state of these objects, or raise `UnsaveableError`.

    `on_device` leaves each copy where its tensor is, and so never waits for a GPU. `partial` leaves
    out the attributes that cannot be saved, instead of raising.
    """
    saver = Saver(baseline or Baseline(), gradients, objects)
    saver.on_device, saver.partial = on_device, partial
    try:
        for name, value in objects.items():
            saver.put(name, value)
    except RecursionError as error:
        raise UnsaveableError(name, value) from error
    finally:
        saver.baseline.taken = True
    return saver.state


def checksum(state: Mapping[str, Any], total: int = 0) -> int:
    for key, value in sorted(state.items()):
        total = zlib.crc32(key.encode(), total)
        if isinstance(value, str):
            total = zlib.crc32(value.encode(), total)
        elif value.numel():
            total = zlib.crc32(value.flatten().view(torch.uint8).numpy().data, total)
    return total


def is_skipped(owner: Any, name: str) -> bool:
    """Our own classes keep only constants and caches under names with an underscore."""
    if isinstance(owner, nn.Module):
        return False
    return name in getattr(type(owner), "_unsaved", ()) or (
        (name not in ALWAYS) and (name[0] == "_" and kinds.is_ours(type(owner)))
    )


class Saver:
    on_device = partial = False

    def __init__(self, baseline: Baseline, gradients: bool, roots: Mapping[str, Any]):
        self.baseline, self.gradients, self.roots = baseline, gradients, roots
        self.state: State = {}
        self._met = collections.ChainMap[object, tuple[str, Any]]()
        """Paths by identity. Holding the objects keeps their ids from being used again."""
        self._thorough = False

    def put(self, path: str, value: Any, quiet: bool = False) -> None:
        node = self._if_changed(path, value) if quiet else self.node(path, value)
        if path not in self.state or node != {"#": "tensor"}:
            self.state[path if path not in self.state else f"{path}#"] = json.dumps(node)

    def node(self, path: str, value: Any) -> Node:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._met:
            return {"#": "same", "as": self._met[id(value)][0]}
        if isinstance(value, enum.Enum) and (name := kinds.name_of(type(value))):
            return {"#": "member", "of": name, "name": value.name}
        is_own_function = isinstance(value, types.FunctionType) and kinds.loader_of(value)
        if isinstance(value, NAMED) and not is_own_function and (name := kinds.name_of(value)):
            return {"#": "named", "name": name}
        if not isinstance(value, tuple | frozenset | np.generic):
            self._met[id(value)] = path, value
        if (
            isinstance(value, GIVEN)
            or getattr(type(value), "_unsaved", ()) is True
            or _is_output(value)
        ):
            return self._kept(path, value)
        if isinstance(value, Tensor):
            return self._tensor(path, value)
        if isinstance(value, np.ndarray):
            return self._array(path, value)
        for tag, codec in kinds.CODECS.items():
            if isinstance(value, codec.kind):
                return {"#": "codec", "tag": tag, "of": self.node(f"{path}/_", codec.parts(value))}
        if type(value) is list:
            return self._items(path, value)
        if type(value) is dict and all(type(key) is str and key != "#" for key in value):
            return {key: self.node(below(path, key), each) for key, each in value.items()}
        if is_own_function:
            return self._function(path, value)
        if isinstance(value, Namespace):
            return self._namespace(path, value)
        if kinds.is_open(type(value)) or _has_state_dict(value):
            return self._object(path, value)
        if callable(value) and not isinstance(value, Iterator):
            return self._kept(path, value)
        raise UnsaveableError(path, value)

    def _kept(self, path: str, value: Any) -> Node:
        if not self.baseline.taken:
            self.baseline.kept.add(path)
        elif path not in self.baseline.kept and not self._thorough:
            raise UnsaveableError(path, value)
        return KEPT

    def _if_changed(self, path: str, value: Any) -> Node:
        """Until then it costs no space, and may be anything, such as a lock or a logger."""
        trial = Saver(self.baseline, False, self.roots)
        trial._met, trial._thorough = self._met.new_child(), True
        try:
            node = json.dumps(trial.node(path, value))
            digest: object = checksum(trial.state | {"": node})
        except (UnsaveableError, RecursionError) as error:
            holds_ours = isinstance(value, kinds.CONTAINERS) or kinds.loader_of(type(value))
            if getattr(error, "advances", False) and (holds_ours or isinstance(value, Iterator)):
                raise
            digest = [id(each) for each in _contents(value)] if holds_ours else id(value)
        if not self.baseline.taken:
            self.baseline.quiet[path] = digest
        return KEPT if self.baseline.quiet.get(path) == digest else self.node(path, value)

    def _items(self, path: str, values: Any) -> list[Node]:
        return [self.node(f"{path}/{number}", each) for number, each in enumerate(values)]

    def _tensor(self, path: str, value: Tensor) -> Node:
        if value.layout != torch.strided or value.is_quantized:
            raise UnsaveableError(path, value)
        data = value.detach() if self.on_device else value.detach().cpu()
        self.state[path] = data.clone(memory_format=torch.contiguous_format)
        node: Node = {"#": "tensor"}
        facts: Node = {
            "parameter": isinstance(value, nn.Parameter),
            "learns": value.requires_grad and value.is_leaf,
            "gpu": value.is_cuda,
            "stride": not value.is_contiguous() and value.stride(),
        }
        storage = value.untyped_storage()
        if base := self._met.get(place := ("storage", storage.data_ptr(), value.dtype)):
            facts |= {"view": base[0], "stride": value.stride(), "offset": value.storage_offset()}
        elif 0 < value.nbytes == storage.nbytes():
            self._met[place] = path, value
        if self.gradients and facts["learns"] and value.grad is not None:
            facts["gradient"] = self.node(f"{path}/grad", value.grad)
        return node | {key: fact for key, fact in facts.items() if fact}

    def _array(self, path: str, value: np.ndarray) -> Node:
        if value.dtype.kind in "biufc" and type(value) is np.ndarray:
            self.state[f"{path}[]"] = torch.from_numpy(value.copy())
            return {"#": "array"}
        if value.dtype.kind not in "OU":
            raise UnsaveableError(path, value)
        items = self._items(path, value.ravel().tolist())
        return {"#": "array", "dtype": value.dtype.str, "shape": value.shape, "items": items}

    def _function(self, path: str, value: Any) -> Node:
        """One of the user's, with the variables that it has captured."""
        loader, code = kinds.loader_of(value), value.__code__
        assert loader
        alike = kinds.codes_named(code.co_qualname, loader.code)
        if (number := next((n for n, each in enumerate(alike) if each is code), None)) is None:
            return self._kept(path, value)
        cells: list[Node] = []
        for index, cell in enumerate(value.__closure__ or ()):
            if id(cell) in self._met:
                cells.append({"#": "same", "as": self._met[id(cell)][0]})
            else:
                self._met[id(cell)] = (inner := f"{path}/cell{index}"), cell
                held = [self.node(f"{inner}/0", each) for each in kinds.held_by(cell)]
                cells.append({"#": "cell", "held": held})
        more = self.node(f"{path}/_", [value.__defaults__, value.__kwdefaults__, vars(value)])
        name = [loader.plugin.stem, loader.saved_name, code.co_qualname, number]
        return {"#": "function", "name": name, "cells": cells, "more": more}

    def _namespace(self, path: str, value: Namespace) -> Node:
        changed = {}
        for name, inner in value.variables().items():
            if not isinstance(
                inner, types.ModuleType | type | property | classmethod | staticmethod
            ):
                with self._leaving_out(self.partial):
                    if (node := self._if_changed(f"{path}/{name}", inner)) != KEPT:
                        changed[name] = node
        return {"#": "namespace", "changed": changed}

    def _object(self, path: str, value: Any) -> Node:
        is_module, own_way = isinstance(value, nn.Module), _has_state_dict(value)
        kind = parametrize.type_before_parametrizations(value) if is_module else type(value)
        node: Node = {"#": "object", "class": kinds.name_of(kind) or self._kept(path, value)}
        if isinstance(value, dict):
            node["keys"] = self._items(f"{path}/key", value)
            node["items"] = self._items(path, value.values())
        elif isinstance(value, kinds.CONTAINERS):
            node["items"] = self._items(path, value)
        if isinstance(value, collections.deque):
            node["most"] = value.maxlen
        names = {k: v for k, v in kinds.attributes(value).items() if not is_skipped(value, k)}
        if is_module:
            node["module"] = self._module(path, names)
        else:
            node["names"] = [name for name in names if self._attribute(path, value, name, own_way)]
        if own_way and not isinstance(value, torch.optim.Optimizer):
            node["state_dict"] = self.node(f"{path}/state_dict()", value.state_dict())
        return node

    def _attribute(self, path: str, owner: Any, name: str, optional: bool) -> bool:
        """What cannot be saved is `optional` if its owner says itself what its state is."""
        with self._leaving_out(optional or self.partial):
            quiet = name[0] == "_" and path in (*self.roots, "method/buffer/selector")
            self.put(f"{path}/{name}", getattr(owner, name), quiet)
            return True
        return False

    @contextlib.contextmanager
    def _leaving_out(self, allowed: bool) -> Iterator[None]:
        """If that is `allowed`, forget what was saved within this once a value cannot be."""
        tables: list[Any] = [self.state, self._met.maps[0]]
        earlier = list(map(len, tables))
        try:
            yield
        except (UnsaveableError, RecursionError):
            if not allowed:
                raise
            for table, size in zip(tables, earlier, strict=True):
                while len(table) > size:
                    table.popitem()

    def _module(self, path: str, names: dict[str, Any]) -> dict[str, Node]:
        """Its tensors' paths follow the names in its `state_dict`."""
        found = {}
        for name, value in names.items():
            if name in ("_parameters", "_buffers", "_modules"):
                found[name] = {key: self.node(f"{path}/{key}", each) for key, each in value.items()}
            elif name not in BLANK_MODULE or value != BLANK_MODULE[name]:
                found[name] = self.node(f"{path}/{name}", value)
        return found


def below(path: str, key: str) -> str:
    return f"{path}/{key.replace('%', '%25').replace('/', '%2F')}"


def _is_output(value: Any) -> bool:
    """A log or a progress bar, which nothing is learned from."""
    if isinstance(value, io.IOBase):
        return value.closed or not value.readable()
    return type(value).__module__.startswith(("tqdm.", "torch.utils.tensorboard"))


def _has_state_dict(value: Any) -> bool:
    """A module's own is made from its attributes, which are saved anyway."""
    both = all(callable(getattr(type(value), n, None)) for n in ("state_dict", "load_state_dict"))
    return both and not isinstance(value, nn.Module)


def _contents(value: Any) -> list[Any]:
    if isinstance(value, kinds.CONTAINERS):
        return [*(value.values() if isinstance(value, dict) else value)]
    return [*kinds.attributes(value).values()]
