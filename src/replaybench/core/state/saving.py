"""Take a snapshot of objects and of all that they hold. `layout.py` describes its form."""

import collections
import contextlib
import enum
import io
import json
import logging
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.utils import parametrize

from replaybench.core.state import names, objects
from replaybench.core.state.codecs import CODECS
from replaybench.core.state.layout import KEPT, Node, State, below, checksum
from replaybench.core.state.namespaces import Namespace
from replaybench.core.state.objects import BLANK_MODULE
from replaybench.errors import ReplaybenchError
from replaybench.plugins.declarations import About

NEVER_SAVED = BaseModel, About, types.ModuleType, logging.Logger
SAVED_BY_NAME = (
    type,
    types.FunctionType,
    types.BuiltinFunctionType,
    torch.dtype,
    torch.memory_format,
)
DEFINITIONS = types.ModuleType, type, property, classmethod, staticmethod


@dataclass
class Baseline:
    """What a run held just after its set-up. The first snapshot fills it in."""

    taken: bool = False
    kept: set[str] = field(default_factory=set)
    """The paths of the values that set-up makes and that a snapshot cannot hold."""
    digests: dict[str, object] = field(default_factory=dict)
    """A digest of each value that is saved only once it has changed."""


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
        """Whether the value is an iterator, whose state can change without any sign."""


def snapshot(
    roots: Mapping[str, Any],
    baseline: Baseline | None = None,
    gradients: bool = False,
    on_device: bool = False,
    partial: bool = False,
) -> State:
    """Copy the state of some objects, or raise `UnsaveableError`.

    Args:
        roots: The objects, by the names that start their paths.
        baseline: The same object for all snapshots of a run.
        gradients: Whether to save the parameters' gradients too.
        on_device: Whether to leave each copy where its tensor is, and so never wait for a GPU.
        partial: Whether to leave out the attributes that cannot be saved, instead of raising.
    """
    saver = Saver(baseline or Baseline(), gradients, roots, on_device, partial)
    try:
        for name, value in roots.items():
            saver.put(name, value)
    except RecursionError as error:
        raise UnsaveableError(name, value) from error
    finally:
        saver.baseline.taken = True
    return saver.state


class Saver:
    """Walks through objects, and collects their snapshot in `state`. See `snapshot`."""

    def __init__(
        self,
        baseline: Baseline,
        gradients: bool,
        roots: Mapping[str, Any],
        on_device: bool = False,
        partial: bool = False,
    ):
        self.baseline = baseline
        self.gradients = gradients
        self.roots = roots
        self.on_device = on_device
        self.partial = partial
        self.state: State = {}
        self._met = collections.ChainMap[object, tuple[str, Any]]()
        """The path of each object so far, by its id. Holding the object keeps the id unique."""
        self._is_trial = False
        """Whether this only computes a digest for `_if_changed`."""

    def put(self, path: str, value: Any, only_if_changed: bool = False) -> None:
        """Save a value under a path of its own."""
        node = self._if_changed(path, value) if only_if_changed else self.node(path, value)
        if path not in self.state:
            self.state[path] = json.dumps(node)
        elif node != {"#": "tensor"}:  # which needs no description
            self.state[f"{path}#"] = json.dumps(node)

    def node(self, path: str, value: Any) -> Node:
        """Return the node that describes a value, and add the tensors in it to `state`."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._met:
            return {"#": "same", "as": self._met[id(value)][0]}
        if isinstance(value, enum.Enum) and (name := names.name_of(type(value))):
            return {"#": "member", "of": name, "name": value.name}
        is_users_function = isinstance(value, types.FunctionType) and names.loader_of(value)
        if (
            isinstance(value, SAVED_BY_NAME)
            and not is_users_function
            and (name := names.name_of(value))
        ):
            return {"#": "named", "name": name}
        if not isinstance(value, tuple | frozenset | np.generic):
            self._met[id(value)] = path, value
        is_unsaved = getattr(type(value), "_unsaved", ()) is True
        if is_unsaved or isinstance(value, NEVER_SAVED) or objects.is_output(value):
            return self._kept(path, value)
        if isinstance(value, Tensor):
            return self._tensor(path, value)
        if isinstance(value, np.ndarray):
            return self._array(path, value)
        for tag, codec in CODECS.items():
            if isinstance(value, codec.kind):
                return {"#": "codec", "tag": tag, "of": self.node(f"{path}/_", codec.parts(value))}
        if type(value) is list:
            return self._items(path, value)
        if type(value) is dict and all(type(key) is str and key != "#" for key in value):
            return {key: self.node(below(path, key), each) for key, each in value.items()}
        if is_users_function:
            return self._function(path, value)
        if isinstance(value, Namespace):
            return self._namespace(path, value)
        if objects.has_visible_state(type(value)) or objects.has_state_dict(value):
            return self._object(path, value)
        if callable(value) and not isinstance(value, Iterator):
            return self._kept(path, value)
        raise UnsaveableError(path, value)

    def _kept(self, path: str, value: Any) -> Node:
        """Leave a value out of the snapshot, which is allowed only if set-up had made it."""
        if not self.baseline.taken:
            self.baseline.kept.add(path)
        elif path not in self.baseline.kept and not self._is_trial:
            raise UnsaveableError(path, value)
        return KEPT

    def _if_changed(self, path: str, value: Any) -> Node:
        """Save a value only if it has changed since set-up. Until then it may be anything."""
        trial = Saver(self.baseline, False, self.roots)
        trial._met = self._met.new_child()
        trial._is_trial = True
        try:
            node = json.dumps(trial.node(path, value))
            digest: object = checksum(trial.state | {"": node})
        except (UnsaveableError, RecursionError) as error:
            is_inspectable = isinstance(value, objects.CONTAINERS) or names.loader_of(type(value))
            if getattr(error, "advances", False) and (
                is_inspectable or isinstance(value, Iterator)
            ):
                raise
            digest = [id(each) for each in objects.contents(value)] if is_inspectable else id(value)
        if not self.baseline.taken:
            self.baseline.digests[path] = digest
        return KEPT if self.baseline.digests.get(path) == digest else self.node(path, value)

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
        place = "storage", storage.data_ptr(), value.dtype
        if base := self._met.get(place):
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
        """Describe a function of the user's, with the variables that it has captured."""
        loader, code = names.loader_of(value), value.__code__
        assert loader
        alike = names.codes_named(code.co_qualname, loader.code)
        number = next((n for n, each in enumerate(alike) if each is code), None)
        if number is None:
            return self._kept(path, value)
        cells: list[Node] = []
        for index, cell in enumerate(value.__closure__ or ()):
            if id(cell) in self._met:
                cells.append({"#": "same", "as": self._met[id(cell)][0]})
            else:
                inner = f"{path}/cell{index}"
                self._met[id(cell)] = inner, cell
                held = [self.node(f"{inner}/0", each) for each in objects.held_by(cell)]
                cells.append({"#": "cell", "held": held})
        more = self.node(f"{path}/_", [value.__defaults__, value.__kwdefaults__, vars(value)])
        name = [loader.plugin.stem, loader.saved_name, code.co_qualname, number]
        return {"#": "function", "name": name, "cells": cells, "more": more}

    def _namespace(self, path: str, value: Namespace) -> Node:
        changed = {}
        for name, inner in value.variables().items():
            if not isinstance(inner, DEFINITIONS):
                with self._leaving_out(self.partial):
                    node = self._if_changed(f"{path}/{name}", inner)
                    if node != KEPT:
                        changed[name] = node
        return {"#": "namespace", "changed": changed}

    def _object(self, path: str, value: Any) -> Node:
        is_module = isinstance(value, nn.Module)
        saves_itself = objects.has_state_dict(value)
        kind = parametrize.type_before_parametrizations(value) if is_module else type(value)
        node: Node = {"#": "object", "class": names.name_of(kind) or self._kept(path, value)}
        if isinstance(value, dict):
            node["keys"] = self._items(f"{path}/key", value)
            node["items"] = self._items(path, value.values())
        elif isinstance(value, objects.CONTAINERS):
            node["items"] = self._items(path, value)
        if isinstance(value, collections.deque):
            node["most"] = value.maxlen
        held = {
            k: v for k, v in objects.attributes(value).items() if not objects.is_skipped(value, k)
        }
        if is_module:
            node["module"] = self._module(path, held)
        else:
            node["names"] = []
            for name in held:
                if self._attribute(path, value, name, optional=saves_itself):
                    node["names"].append(name)
        if saves_itself and not isinstance(value, torch.optim.Optimizer):
            node["state_dict"] = self.node(f"{path}/state_dict()", value.state_dict())
        return node

    def _attribute(self, path: str, owner: Any, name: str, optional: bool) -> bool:
        """Save one attribute. Return False if it cannot be saved and may be left out."""
        with self._leaving_out(optional or self.partial):
            is_private = name[0] == "_" and path in (*self.roots, "method/buffer/selector")
            self.put(f"{path}/{name}", getattr(owner, name), only_if_changed=is_private)
            return True
        return False

    @contextlib.contextmanager
    def _leaving_out(self, allowed: bool) -> Iterator[None]:
        """If `allowed`, swallow the error of an unsaveable value, and undo what the block saved."""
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

    def _module(self, path: str, attributes: dict[str, Any]) -> dict[str, Node]:
        """Describe a module's attributes. Its tensors' paths follow their `state_dict` names."""
        found = {}
        for name, value in attributes.items():
            if name in objects.MODULE_TABLES:
                found[name] = {key: self.node(f"{path}/{key}", each) for key, each in value.items()}
            elif name not in BLANK_MODULE or value != BLANK_MODULE[name]:
                found[name] = self.node(f"{path}/{name}", value)
        return found
