"""One update: from a method's decisions on the host to a gradient step on the device."""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from replaybench.core.augment import policy_of
from replaybench.core.batches import Batch, Examples
from replaybench.core.inputs import Inputs, upload
from replaybench.models.classifier import Classifier
from replaybench.models.counting import uncounted
from replaybench.settings import Settings
from replaybench.util.randomness import generator

Loss = Callable[..., Tensor | tuple[Tensor, Tensor]]
"""Returns the loss, or the loss and a tensor to hand back to the method."""
Layout = tuple[tuple[str, Hashable, Any], ...]
KEPT_ON_RESET = {"params", "first", "capturable", "fused"}
"""A parameter group's keys that are no options, or that follow the device."""


def make_optimizer(
    model: Classifier, s: Settings, groups: list[dict[str, Any]] | None = None, **options: Any
) -> torch.optim.Optimizer:
    """Each group remembers its starting rate as "peak"."""
    if groups is None and s.head_lr:
        head = {"params": model.head.parameters(), "lr": s.head_lr}
        groups = [{"params": model.backbone.parameters()}, head]
    groups = groups or [{"params": model.parameters()}]
    if s.optimizer == "sgd":
        optimizer: Any = torch.optim.SGD(groups, s.lr, s.momentum, weight_decay=s.weight_decay)
    else:
        kind = torch.optim.Adam if s.optimizer == "adam" else torch.optim.AdamW
        on_gpu = model.head.weight.is_cuda
        optimizer = kind(groups, s.lr, weight_decay=s.weight_decay, capturable=on_gpu, **options)
    remember_options(optimizer.param_groups)
    return optimizer


def remember_options(groups: list[dict[str, Any]]) -> None:
    """Keep each group's rate and options as they are now, under "first", for a later reset."""
    for group in groups:
        group.setdefault("peak", group["lr"])
        group["first"] = {key: group[key] for key in group if key not in KEPT_ON_RESET}


def autocast(settings: Settings, device: torch.device) -> torch.autocast:
    half = settings.precision == "bf16"
    return torch.autocast(device.type, torch.bfloat16, enabled=half, cache_enabled=False)


def repeatable_attention(on_gpu: bool) -> contextlib.AbstractContextManager[Any]:
    """For a pass that is differentiated. There, fused attention sums in no fixed order."""
    return sdpa_kernel(SDPBackend.MATH) if on_gpu else contextlib.nullcontext()


class Stepper:
    """Runs updates eagerly. All that varies between steps reaches the device as one vector."""

    def __init__(self, model: Classifier, images: Inputs, settings: Settings):
        self._model, self._images, self.settings = model, images, settings
        self.optimizer = make_optimizer(model, settings)
        self.rng = generator(settings.seed, "augmentation")
        self.logged: dict[str, Tensor] = {}
        """The sum and the count of each quantity's latest values, which a graph adds to."""
        self.has_augmented = self.has_autocast = False
        self._before_step: Callable[[], None] | None = None

    @property
    def model(self) -> Classifier:
        return self._model

    @property
    def images(self) -> Inputs:
        return self._images

    def replace_model(self, model: Classifier) -> None:
        self._model = model

    def replace_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self.begin_segment()  # a graph would go on stepping the old one
        self.optimizer = optimizer

    def parameters(self) -> list[Tensor]:
        """The model's, in its order, and then any others that the optimiser moves."""
        moved = (
            parameter for group in self.optimizer.param_groups for parameter in group["params"]
        )
        return list(dict.fromkeys([*self.model.parameters(), *moved]))

    def update(self, loss: Loss, arguments: Sequence[Any], clip: float | None) -> Tensor | None:
        layout, vector = self.encode(arguments)
        return self.compute(loss, layout, upload(vector, self.images.device), clip)

    def log(self, name: str, value: Any) -> None:
        if (totals := self.logged.get(name)) is None:
            totals = self.logged[name] = torch.zeros(2, device=self.images.device)
        if isinstance(value, Tensor):
            value = value.detach().float().mean() if value.ndim else value.detach()
        total, count = totals.unbind()
        total += value if isinstance(value, Tensor) else float(np.mean(value))
        count += 1

    def begin_segment(self) -> None:
        """The method may have changed whatever its loss reads."""

    def release(self) -> None:
        """Give back what is held on the device between steps."""

    def score(self, shape: str, work: Callable[[Tensor], Tensor], numbers: np.ndarray) -> Tensor:
        """`work(numbers)`, which changes nothing. Calls with one `shape` do the same work."""
        return work(upload(numbers, self.images.device))

    def chunks(self, batch: Batch, size: int | None = None) -> Iterator[Examples]:
        size = size or self.images.chunk
        for start in range(0, len(batch), size):
            yield self.examples(batch[start : start + size])

    def examples(self, batch: Batch) -> Examples:
        layout, vector = self.encode([batch])
        return next(self.decode(layout, upload(vector, self.images.device)))

    def encode(self, arguments: Sequence[Any]) -> tuple[Layout, np.ndarray]:
        """Split arguments into what fixes the computation and the numbers that feed it."""
        layout: list[tuple[str, Hashable, Any]] = []
        numbers = [np.empty(0)]
        for value in arguments:
            if isinstance(value, Batch):
                rows, policy = [value.ids, value.labels, value.slots], None
                if value.policy or (value.augment and self.settings.augment):
                    unlabelled = bool(len(value)) and value.labels[0] < 0
                    policy = policy_of(self.settings, value.policy, unlabelled)
                    self.has_augmented |= bool(len(value))
                    rows += list(policy.draw(len(value), self.rng))
                layout.append(("batch", (len(rows), len(value)), policy))
                numbers += rows
            elif isinstance(value, np.ndarray):
                layout.append(("array", value.shape, value.dtype.kind))
                numbers.append(value.ravel())
            else:
                layout.append(("constant", None, value))
        return tuple(layout), np.concatenate(numbers, dtype=np.float64)

    def decode(self, layout: Any, vector: Tensor) -> Iterator[Any]:
        whole, start = vector.long(), 0
        for kind, shape, detail in layout:
            if kind == "constant":
                yield detail
                continue
            span = slice(start, start := start + math.prod(shape))
            values = whole[span].view(shape)
            if kind == "batch":
                view = (detail, vector[span].view(shape)[3:]) if detail else None
                with self.model.meter.paused(), uncounted():
                    x = self.images.gather(values[0], view)
                yield Examples(x, values[1], values[2])
            elif detail == "f":
                yield vector[span].view(shape).to(self.model.head.weight.dtype)
            else:
                yield values.bool() if detail == "b" else values

    def compute(
        self, loss: Loss, layout: Layout, vector: Tensor, clip: float | None
    ) -> Tensor | None:
        """The device's share of a step. It reads nothing back, so it can be captured."""
        extra, has_gradients = self.differentiate(loss, layout, vector, clip)
        if has_gradients:
            is_pytorchs = type(self.optimizer).__module__.startswith("torch.")
            with uncounted() if is_pytorchs else contextlib.nullcontext():
                self.optimizer.step()
        return extra

    def differentiate(
        self, loss: Loss, layout: Layout, vector: Tensor, clip: float | None
    ) -> tuple[Tensor | None, bool]:
        """What the loss hands back, and whether it had a term to take gradients of."""
        self.optimizer.zero_grad()
        with autocast(self.settings, self.images.device), repeatable_attention(vector.is_cuda):
            result = loss(*self.decode(layout, vector))
        value, extra = result if isinstance(result, tuple) else (result, None)
        self.log("loss", value)
        if value.requires_grad:
            with uncounted():
                value.backward()
            if self._before_step:
                self._before_step()
            if clip:
                with uncounted():
                    torch.nn.utils.clip_grad_norm_(self.parameters(), clip)
        return None if extra is None else extra.detach(), value.requires_grad
