"""Take a training step: load the loss's arguments onto the device, differentiate, and update."""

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
from replaybench.core.optimizers import make_optimizer
from replaybench.models.classifier import Classifier
from replaybench.models.counting import uncounted
from replaybench.settings import Settings
from replaybench.util.randomness import generator

Loss = Callable[..., Tensor | tuple[Tensor, Tensor]]
"""A function that returns the loss, or the loss and a tensor to hand back to the method."""
Layout = tuple[tuple[str, Hashable, Any], ...]
"""For each argument of a loss: its kind, its shape in the vector, and a detail. The detail is a
batch's augmentation policy, the letter of an array's dtype, or a constant's value."""


def autocast(settings: Settings, device: torch.device) -> torch.autocast:
    """Return the autocast context for the run's `precision`."""
    half = settings.precision == "bf16"
    return torch.autocast(device.type, torch.bfloat16, enabled=half, cache_enabled=False)


def repeatable_attention(on_gpu: bool) -> contextlib.AbstractContextManager[Any]:
    """Return a context that turns off fused attention, whose backward pass is not repeatable."""
    return sdpa_kernel(SDPBackend.MATH) if on_gpu else contextlib.nullcontext()


class Stepper:
    """Takes training steps in plain PyTorch, and owns the optimiser.

    All that varies from step to step (ids, labels, augmentation draws and arrays) is packed into
    one vector, and so reaches the device in one copy. That also lets a subclass replay a step as
    a CUDA graph.
    """

    def __init__(self, model: Classifier, images: Inputs, settings: Settings):
        self._model = model
        self._images = images
        self.settings = settings
        self.optimizer = make_optimizer(model, settings)
        self.rng = generator(settings.seed, "augmentation")
        self.logged: dict[str, Tensor] = {}
        """For each logged name, the sum and the count of its latest values, on the device."""
        self.has_augmented = self.has_autocast = self.has_updated = False
        self._before_step: Callable[[], None] | None = None

    @property
    def model(self) -> Classifier:
        """The model being trained."""
        return self._model

    @property
    def images(self) -> Inputs:
        """The training inputs."""
        return self._images

    def replace_model(self, model: Classifier) -> None:
        """Train this model from now on."""
        self._model = model

    def replace_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Step this optimiser from now on."""
        self.begin_segment()  # a graph would go on stepping the old one
        self.optimizer = optimizer

    def parameters(self) -> list[Tensor]:
        """Return the model's parameters, in order, and then any others in the optimiser."""
        found: list[Tensor] = list(self.model.parameters())
        for group in self.optimizer.param_groups:
            found += group["params"]
        return list(dict.fromkeys(found))

    def update(self, loss: Loss, arguments: Sequence[Any], clip: float | None) -> Tensor | None:
        """Take one step on `loss(*arguments)`, and return the tensor that the loss hands back."""
        layout, vector = self.encode(arguments)
        return self.compute(loss, layout, upload(vector, self.images.device), clip)

    def log(self, name: str, value: Any) -> None:
        """Add a value's mean to the running total of that name, without waiting for the device."""
        if name not in self.logged:
            self.logged[name] = torch.zeros(2, device=self.images.device)
        if isinstance(value, Tensor):
            value = value.detach().float().mean() if value.ndim else value.detach()
        total, count = self.logged[name].unbind()
        total += value if isinstance(value, Tensor) else float(np.mean(value))
        count += 1

    def begin_segment(self) -> None:
        """Forget any recorded steps, since the method may have changed what its loss reads."""

    def release(self) -> None:
        """Free whatever is held on the device between steps."""

    def score(self, shape: str, work: Callable[[Tensor], Tensor], numbers: np.ndarray) -> Tensor:
        """Return `work(numbers)`, computed on the device.

        `work` must change no state, and must be the same computation in all calls with one `shape`.
        """
        return work(upload(numbers, self.images.device))

    def chunks(self, batch: Batch, size: int | None = None) -> Iterator[Examples]:
        """Yield a batch's examples in pieces of `size`, by default the inputs' chunk size."""
        size = size or self.images.chunk
        for start in range(0, len(batch), size):
            yield self.examples(batch[start : start + size])

    def examples(self, batch: Batch) -> Examples:
        """Load a batch onto the device, with a fresh draw of its augmentation."""
        layout, vector = self.encode([batch])
        return next(self.decode(layout, upload(vector, self.images.device)))

    def encode(self, arguments: Sequence[Any]) -> tuple[Layout, np.ndarray]:
        """Split a loss's arguments into their layout and one vector of all their numbers."""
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
        """Yield the arguments that `encode` packed: batches as `Examples`, arrays as tensors."""
        integers = vector.long()
        end = 0
        for kind, shape, detail in layout:
            if kind == "constant":
                yield detail
                continue
            span = slice(end, end + math.prod(shape))
            end = span.stop
            values = integers[span].view(shape)
            if kind == "batch":
                # The rows are ids, labels and slots, and then the augmentation's draws.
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
        """Do the device's part of a step. It reads nothing back, so it can be a CUDA graph."""
        extra, has_gradients = self.differentiate(loss, layout, vector, clip)
        if has_gradients:
            is_pytorchs = type(self.optimizer).__module__.startswith("torch.")
            with uncounted() if is_pytorchs else contextlib.nullcontext():
                self.optimizer.step()
        return extra

    def differentiate(
        self, loss: Loss, layout: Layout, vector: Tensor, clip: float | None
    ) -> tuple[Tensor | None, bool]:
        """Compute the gradients. Return what the loss hands back, and whether there were any."""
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
        if extra is not None:
            extra = extra.detach()
        return extra, value.requires_grad
