"""What every backbone is, and the meter that counts its work."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from replaybench.util.randomness import generator


@dataclass
class Meter:
    """Images forwarded, counting three if a backward pass follows. A model's copies share it."""

    passes: int = 0
    masked: int = 0
    """Those of `passes` in which most of the image was hidden."""
    other_multiply_adds: int = 0
    """In a built-in method's own modules, counted as `passes` are; and what a method charges."""
    measured: int = 0
    """All multiply-adds, for as long as a `Counter` was active."""

    def __deepcopy__(self, memo: Any) -> "Meter":
        return self

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        counts = dict(vars(self))
        try:
            yield
        finally:
            vars(self).update(counts)

    def since(self, earlier: "Meter") -> "Meter":
        return Meter(**{key: count - vars(earlier)[key] for key, count in vars(self).items()})

    def add(self, other: "Meter") -> None:
        for key, count in vars(other).items():
            vars(self)[key] += count


class Backbone(nn.Module):
    """`forward` takes images [n, 3, side, side] to features [n, `dimension`]."""

    dimension: int
    stage_widths: tuple[int, ...] = ()
    """If it has stages: their channels. `backbone(x, stages=True)` then gives each one's map."""
    batch_statistics = False
    """It normalises by the batch even in eval mode, so it is tested on batches of one task."""
    executions: tuple[str, ...] = ("eager", "captured")
    compiled = False
    """Its layers run on the CPU kernels or on oneDNN, wherever they can."""
    second_derivatives = False
    """Its kernels have them."""

    def __init__(self) -> None:
        super().__init__()
        self.meter = Meter()

    def __call__(self, x: Tensor, *more: Any, **named: Any) -> Any:
        output = super().__call__(x, *more, **named)
        self.meter.passes += len(x) * (3 if self._will_go_back(output) else 1)
        return output

    def _will_go_back(self, output: Any) -> bool:
        """Whether a backward pass can follow. None can through a frozen network."""
        return bool((output[0] if isinstance(output, tuple) else output).requires_grad)

    def use_kernels(self, compiled: bool) -> None:
        self.compiled = compiled
        for layer in self.modules():
            if hasattr(type(layer), "compiled"):
                layer.compiled = compiled  # type: ignore[assignment]

    def depth_below_head(self, parameter: str) -> int:
        """For learning rates that fall from layer to layer."""
        return 0


def allow_single_values(network: nn.Module) -> None:
    """BatchNorm cannot take statistics of one value a channel, as when a task ends with a batch of
    one image. Such a batch is normalised by the running statistics."""
    for layer in network.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.track_running_stats:
            layer.register_forward_pre_hook(_rest_on_single_values)
            layer.register_forward_hook(_wake, always_call=True)


def _rest_on_single_values(layer: Any, inputs: tuple[Tensor]) -> None:
    layer.resting = layer.training and inputs[0].numel() == inputs[0].shape[1]
    if layer.resting:
        layer.training = False


def _wake(layer: Any, *_: Any) -> None:
    if layer.resting:
        layer.training = True


class Flatten(Backbone):
    """The features are the pixels."""

    def __init__(self, side: int):
        super().__init__()
        self.dimension = 3 * side**2

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1)


class Cached(Backbone):
    """Its input is already features."""

    def __init__(self, dimension: int):
        super().__init__()
        self.dimension = dimension

    def forward(self, x: Tensor) -> Tensor:
        return x

    def _will_go_back(self, output: Any) -> bool:
        """All of a pass is the head's, and that learns."""
        return torch.is_grad_enabled()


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
