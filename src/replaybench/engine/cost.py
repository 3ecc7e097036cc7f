"""Count a run's compute and memory. docs/analysis.md states the conventions."""

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from replaybench.core.method import Method
from replaybench.engine.held_memory import held_bytes
from replaybench.models.backbone import Meter
from replaybench.models.build import Shape
from replaybench.models.classifier import Classifier
from replaybench.models.counting import Counter
from replaybench.plugins import registry
from replaybench.settings import Settings
from replaybench.settings.sizes import CACHED


def multiply_adds(
    settings: Settings, classes: int, shape: Shape | None = None, masked: bool = False
) -> int:
    """Return the multiply-adds of one image's forward pass through the unmodified model.

    Only matrix products and convolutions count. With `masked`, most patches are hidden.
    """
    # A user's backbone may be edited in a notebook, so its count is cached only until then.
    version = registry.every("backbone").get(settings.backbone) and registry.user_files()
    unseeded = settings.model_copy(update={"seed": 0}).model_dump_json()
    return _count(unseeded, classes, json.dumps(shape), masked, version)


@functools.cache
def _count(described: str, classes: int, shape: str, masked: bool, version: object) -> int:
    settings = Settings.model_validate_json(described)
    model = Classifier(settings, classes, json.loads(shape)).eval().requires_grad_(False)
    if settings.backbone == CACHED:
        x = torch.zeros(1, model.backbone.dimension)
    else:
        x = torch.zeros(1, 3, settings.side, settings.side)
    meter = Meter()
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), Counter(meter):
        if masked:
            places = torch.arange((settings.side // model.shape["patch"]) ** 2)[None]
            visible, hidden = places.tensor_split([settings.visible(places.numel())], 1)
            model.backbone(x, visible, hidden)
        else:
            model(x)
    return meter.measured


class Ledger:
    """Keeps a run's cost.

    The model's meter counts images, as if each went through the unmodified model. A user's method
    may run any layers, so all of its matrix products and convolutions are measured as well.
    """

    def __init__(self, method: Method, is_users: bool):
        self._method = method
        self._is_users = is_users
        self.excess = 0.0
        """The multiply-adds that were measured beyond what the meter's passes account for."""
        self._settled: Meter | None = None
        """While counting: the meter when `excess` was last brought up to date."""
        self.most_bytes = 0

    def _per_pass(self, masked: bool = False) -> int:
        method = self._method
        return multiply_adds(method.settings, len(method.seen), method.model.shape, masked)

    @functools.cached_property
    def _full_pass(self) -> int:
        return self._per_pass()

    def _metered(self, meter: Meter) -> float:
        """Convert a meter's counts to multiply-adds."""
        saved = (
            meter.masked * (self._full_pass - self._per_pass(masked=True)) if meter.masked else 0
        )
        return meter.passes * self._full_pass - saved + meter.other_multiply_adds

    @property
    def passes(self) -> float:
        """All the work so far, in forward passes of the plain model."""
        self._update_excess()
        return (self._metered(self._method.model.meter) + self.excess) / self._full_pass

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        """Return a context that measures one call of a user's method."""
        if not self._is_users:
            yield
            return
        _ = self._full_pass  # computing it runs the model, which must not be counted
        meter = self._method.model.meter
        self._settled = replace(meter)
        with Counter(meter):
            yield
        self._update_excess()
        self._settled = None

    def _update_excess(self) -> None:
        if self._settled is None:
            return
        meter = self._method.model.meter
        spent = meter.since(self._settled)
        self._settled = replace(meter)
        excess = spent.measured - self._metered(spent)
        # What a method charges may be what was measured, or more.
        self.excess += max(0, excess) if spent.other_multiply_adds else excess

    def measure_memory(self, namespaces: Mapping[str, Any]) -> None:
        """Raise `most_bytes` to what the method and the user's `namespaces` hold now."""
        self.most_bytes = max(self.most_bytes, held_bytes(self._method, namespaces))

    def costs(self, samples: int, evaluations: int) -> dict[str, float]:
        """Return the costs for the record, where a "TFLOP" is 1e12 multiply-adds."""
        method = self._method
        s, meter = method.settings, method.model.meter
        measured = self.passes * self._full_pass
        sample_bytes = 3 * s.image_size**2
        if method.buffer.logits is not None:
            sample_bytes += 4 * len(method.seen)
        buffer_bytes = max(s.slots, len(method.memory())) * sample_bytes
        nominal = method.nominal_passes(samples, evaluations)
        undeclared = self._is_users and registry.method_of(s).about.passes is None
        if s.breaks_convention or undeclared:
            nominal = meter.passes
        return {
            "parameters": sum(parameter.numel() for parameter in method.parameters()),
            "multiply_adds": self._full_pass,
            "tflops": (measured + (nominal - meter.passes) * self._full_pass) / 1e12,
            "tflops_measured": measured / 1e12,
            "memory_mb": (self.most_bytes + buffer_bytes) / 1e6,
        }
