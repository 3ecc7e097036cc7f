"""Count the bytes that a method holds, for the metric `memory_mb`."""

import contextlib
from collections.abc import Mapping
from types import NoneType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.method import Method
from replaybench.core.state.layout import Node
from replaybench.core.state.objects import BLANK_MODULE
from replaybench.core.state.saving import Baseline, Saver, UnsaveableError
from replaybench.plugins import registry

STATISTICS = "running_mean", "running_var", "num_batches_tracked"
PLAIN_LAYERS = nn.Conv2d, nn.BatchNorm2d, nn.Linear, nn.LayerNorm
"""These hold nothing but parameters and buffers."""


def held_bytes(method: Method, namespaces: Mapping[str, Any]) -> int:
    """Return the size of what a method and the user's `namespaces` hold, without stored images."""
    counter = MemoryCounter(Baseline(), False, {})
    for name in registry.method_of(method.settings).about.scratch:
        counter.leave_out(getattr(method, name, None))
    # These include the private ones that a checkpoint would skip.
    modules = {name: value for name, value in vars(method).items() if isinstance(value, nn.Module)}
    for name, value in {"method": method, **modules, **namespaces}.items():
        counter.put(name, value)
    return counter.parameters + max(counter.others, method.other_bytes)


class MemoryCounter(Saver):
    """Walks through objects as a checkpoint does, but only adds up their sizes.

    Optimisers, BatchNorm's statistics, and the buffer's ids and labels are left out.
    """

    parameters = others = 0  # bytes

    def leave_out(self, value: Any) -> None:
        """Mark a value as counted, without adding its size."""
        counted = self.parameters, self.others
        self.node("", value)
        self.parameters, self.others = counted

    def put(self, path: str, value: Any, only_if_changed: bool = False) -> None:
        """Count a value, whether or not it has changed."""
        self.node(path, value)

    def node(self, path: str, value: Any) -> Node:
        """Add the size of a value, and of whatever it holds that has not been counted."""
        if type(value) in (bool, int, float, str, NoneType) or path == "method/seen":
            return None
        if isinstance(value, Buffer):
            self.node(f"{path}/tensors", value.tensors)
            return self.node(f"{path}/selector", value.selector)
        if isinstance(value, bytes | bytearray):
            self.others += len(value)
        elif isinstance(value, nn.Module) and id(value) not in self._met:
            self._met[id(value)] = path, value
            self._layer(path, value)
        elif not isinstance(value, Batch | torch.optim.Optimizer):
            if isinstance(value, list | tuple):
                self.others += 4 * sum(type(each) is float for each in value)
            with contextlib.suppress(UnsaveableError):
                super().node(path, value)
        return None

    def _layer(self, path: str, layer: nn.Module) -> None:
        """Count a module without describing it, which is faster."""
        for name, tensor in (*layer._parameters.items(), *layer._buffers.items()):
            if tensor is not None and name not in STATISTICS:
                self._tensor(path, tensor)
        others = () if type(layer) in PLAIN_LAYERS else vars(layer).keys() - BLANK_MODULE.keys()
        for value in (*layer._modules.values(), *(vars(layer)[name] for name in others)):
            self.node(path, value)

    def _if_changed(self, path: str, value: Any) -> Node:
        return self.node(path, value)

    def _tensor(self, path: str, value: Tensor) -> Node:
        storage = value.untyped_storage()
        place = "storage", storage.data_ptr()
        if place not in self._met:
            self._met[place] = path, value
            if isinstance(value, nn.Parameter):
                self.parameters += storage.nbytes()
            else:
                self.others += storage.nbytes()

    def _array(self, path: str, value: np.ndarray) -> Node:
        self.others += value.nbytes
