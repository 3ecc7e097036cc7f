"""What every backbone is, and the meter that counts its work."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from replaybench.randomness import generator


@dataclass
class Meter:
    """Images forwarded, counting three if a backward pass follows. A model's copies share it."""

    passes: int = 0
    masked: int = 0
    """Those of `passes` in which most of the image was hidden."""

    def __deepcopy__(self, memo: Any) -> "Meter":
        return self

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        counts = self.passes, self.masked
        try:
            yield
        finally:
            self.passes, self.masked = counts

    def add(self, other: "Meter") -> None:
        self.passes += other.passes
        self.masked += other.masked


class Backbone(nn.Module):
    """`forward` takes images [n, 3, side, side] to features [n, `dimension`]."""

    dimension: int
    batch_statistics = False
    """It normalises by the batch even in eval mode, so it is tested on batches of one task."""
    executions: tuple[str, ...] = ("eager", "captured")
    compiled = False
    """Its layers run on `replaybench.kernels`, and `forward` takes the sizes of several batches."""
    second_derivatives = False
    """Its kernels have them."""

    def __init__(self) -> None:
        super().__init__()
        self.meter = Meter()

    def __call__(self, x: Tensor, *more: Any, **named: Any) -> Any:
        self.meter.passes += len(x) * (3 if torch.is_grad_enabled() else 1)
        return super().__call__(x, *more, **named)

    def use_kernels(self, compiled: bool) -> None:
        self.compiled = compiled
        for layer in self.modules():
            if hasattr(type(layer), "compiled"):
                layer.compiled = compiled  # type: ignore[assignment]

    def depth_below_head(self, parameter: str) -> int:
        """For learning rates that fall from layer to layer."""
        return 0


class Cached(Backbone):
    """Its input is already features."""

    def __init__(self, dimension: int):
        super().__init__()
        self.dimension = dimension

    def forward(self, x: Tensor) -> Tensor:
        return x


@contextlib.contextmanager
def seeded(seed: int, purpose: str) -> Iterator[None]:
    """Layers initialise from the global generator. Within this, it is the run's own."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    number = int(generator(seed, purpose).integers(2**63))
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(number)
        if gpus:
            torch.cuda.manual_seed(number)
        yield


def unit(vectors: Tensor) -> Tensor:
    """Rows scaled to length 1, with the ER-ACE authors' guard against zero."""
    return vectors / (vectors.norm(dim=-1, keepdim=True) + 1e-5)
