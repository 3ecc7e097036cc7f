"""Compute and memory, counted as the ER-ACE paper counts them."""

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import NoneType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.method import Method
from replaybench.core.state.layout import Node
from replaybench.core.state.objects import BLANK_MODULE
from replaybench.core.state.saving import Baseline, Saver, UnsaveableError
from replaybench.models.backbone import Meter
from replaybench.models.build import Shape
from replaybench.models.classifier import Classifier
from replaybench.models.counting import Counter
from replaybench.plugins import registry
from replaybench.settings import Settings
from replaybench.settings.sizes import CACHED

STATISTICS = "running_mean", "running_var", "num_batches_tracked"
BARE = nn.Conv2d, nn.BatchNorm2d, nn.Linear, nn.LayerNorm


def multiply_adds(
    settings: Settings, classes: int, shape: Shape | None = None, masked: bool = False
) -> int:
    """Of one image's forward pass through the plain model, in products and convolutions."""
    own = registry.every("backbone").get(settings.backbone)  # which may be edited in a notebook
    unseeded = settings.model_copy(update={"seed": 0}).model_dump_json()
    return _count(unseeded, classes, json.dumps(shape), masked, own and registry.user_files())


@functools.cache
def _count(described: str, classes: int, shape: str, masked: bool, version: object) -> int:
    settings = Settings.model_validate_json(described)
    model = Classifier(settings, classes, json.loads(shape)).eval().requires_grad_(False)
    cached = settings.backbone == CACHED
    x = torch.zeros(
        1, *([model.backbone.dimension] if cached else [3, settings.side, settings.side])
    )
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), Counter(meter := Meter()):
        if masked:
            places = torch.arange((settings.side // model.shape["patch"]) ** 2)[None]
            model.backbone(x, *places.tensor_split([settings.visible(places.numel())], 1))
        else:
            model(x)
    return meter.measured


class Ledger:
    """A run's cost. The meter counts images, as if each went through the plain model. A user's
    method may run any layers, so all of its products and convolutions are counted as well."""

    def __init__(self, method: Method, is_users: bool):
        self._method, self._is_own = method, is_users
        self.excess = 0.0
        """Multiply-adds beyond the meter's."""
        self._settled: Meter | None = None
        """While counting: the meter when `excess` was last brought up to date."""
        self.most_bytes = 0

    def _per_pass(self, masked: bool = False) -> int:
        method = self._method
        return multiply_adds(method.settings, len(method.seen), method.model.shape, masked)

    @functools.cached_property
    def _whole(self) -> int:
        return self._per_pass()

    def _metered(self, meter: Meter) -> float:
        saved = meter.masked * (self._whole - self._per_pass(masked=True)) if meter.masked else 0
        return meter.passes * self._whole - saved + meter.other_multiply_adds

    @property
    def passes(self) -> float:
        """All the work so far, in forward passes of the plain model."""
        self._settle()
        return (self._metered(self._method.model.meter) + self.excess) / self._whole

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        """Count the work of one call of a method's hook."""
        if not self._is_own:
            yield
            return
        meter, _ = self._method.model.meter, self._whole  # which must not be counted itself
        self._settled = replace(meter)
        with Counter(meter):
            yield
        self._settle()
        self._settled = None

    def _settle(self) -> None:
        if self._settled is None:
            return
        meter = self._method.model.meter
        spent, self._settled = meter.since(self._settled), replace(meter)
        excess = spent.measured - self._metered(spent)
        # What a method charges may be what was measured, or more.
        self.excess += max(0, excess) if spent.other_multiply_adds else excess

    def weigh(self, namespaces: Mapping[str, Any]) -> None:
        scale, method = Scale(Baseline(), False, {}), self._method
        for name in registry.method_of(method.settings).about.scratch:
            scale.leave_out(getattr(method, name, None))
        unsaved = {k: v for k, v in vars(method).items() if isinstance(v, nn.Module)}
        for name, value in {"method": method, **unsaved, **namespaces}.items():
            scale.put(name, value)
        held = scale.parameters + max(scale.others, method.other_bytes)
        self.most_bytes = max(self.most_bytes, held)

    def costs(self, samples: int, evaluations: int) -> dict[str, float]:
        """A "TFLOP" is 1e12 multiply-adds, as in the paper."""
        method, s = self._method, self._method.settings
        meter, measured = method.model.meter, self.passes * self._whole
        slot_bytes = 3 * s.image_size**2 + 4 * len(method.seen) * (method.buffer.logits is not None)
        nominal = method.nominal_passes(samples, evaluations)
        undeclared = self._is_own and registry.method_of(s).about.passes is None
        if s.breaks_convention or undeclared:
            nominal = meter.passes
        return {
            "parameters": sum(parameter.numel() for parameter in method.parameters()),
            "multiply_adds": self._whole,
            "tflops": (measured + (nominal - meter.passes) * self._whole) / 1e12,
            "tflops_measured": measured / 1e12,
            "memory_mb": (self.most_bytes + max(s.slots, len(method.memory())) * slot_bytes) / 1e6,
        }


class Scale(Saver):
    """Weighs what a checkpoint would hold. As in the paper, optimisers and BatchNorm's statistics
    are left out, and the buffer counts by its slots."""

    parameters = others = 0

    def leave_out(self, value: Any) -> None:
        counted = self.parameters, self.others
        self.node("", value)
        self.parameters, self.others = counted

    def put(self, path: str, value: Any, only_if_changed: bool = False) -> None:
        self.node(path, value)

    def node(self, path: str, value: Any) -> Node:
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
        """Quickly, since a network has many."""
        for name, tensor in (*layer._parameters.items(), *layer._buffers.items()):
            if tensor is not None and name not in STATISTICS:
                self._tensor(path, tensor)
        others = () if type(layer) in BARE else vars(layer).keys() - BLANK_MODULE.keys()
        for value in (*layer._modules.values(), *(vars(layer)[name] for name in others)):
            self.node(path, value)

    def _if_changed(self, path: str, value: Any) -> Node:
        return self.node(path, value)

    def _tensor(self, path: str, value: Tensor) -> Node:
        storage = value.untyped_storage()
        if (place := ("storage", storage.data_ptr())) not in self._met:
            self._met[place] = path, value
            if isinstance(value, nn.Parameter):
                self.parameters += storage.nbytes()
            else:
                self.others += storage.nbytes()

    def _array(self, path: str, value: np.ndarray) -> Node:
        self.others += value.nbytes
