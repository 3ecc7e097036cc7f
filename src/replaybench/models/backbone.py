"""The base class of backbones, and the meter that counts their work."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from replaybench.util.randomness import generator


@dataclass
class Meter:
    """Counts of the work that a model has done. The model's copies share one meter."""

    passes: int = 0
    """Images forwarded. One that a backward pass can follow counts three times."""
    masked: int = 0
    """Those of `passes` in which most of the image was masked."""
    other_multiply_adds: int = 0
    """The work of a built-in method's own modules, and whatever a method passes to `charge`."""
    measured: int = 0
    """All multiply-adds that a `counting.Counter` has seen."""

    def __deepcopy__(self, memo: Any) -> "Meter":
        return self

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the work that is done within this context uncounted."""
        counts = dict(vars(self))
        try:
            yield
        finally:
            vars(self).update(counts)

    def since(self, earlier: "Meter") -> "Meter":
        """Return the work done since `earlier`, a copy of this meter's counts."""
        return Meter(**{key: count - vars(earlier)[key] for key, count in vars(self).items()})

    def add(self, other: "Meter") -> None:
        """Add another meter's counts to this one's."""
        for key, count in vars(other).items():
            vars(self)[key] += count


class Backbone(nn.Module):
    """A network whose `forward` takes images [n, 3, side, side] to features [n, `dimension`].

    A backbone plugin is constructed with `(side, options)`, and must set `dimension`.
    """

    dimension: int
    """The number of features."""
    stage_widths: tuple[int, ...] = ()
    """The channels of each stage, if `backbone(x, stages=True)` returns the stages' maps."""
    batch_statistics = False
    """Whether it normalises by the batch in eval mode too. It is then tested a task at a time."""
    executions: tuple[str, ...] = ("eager", "captured")
    """How it can run: by plain PyTorch, on CPU kernels ("compiled"), or as a CUDA graph."""
    compiled = False
    """Whether its layers now run on the CPU kernels or on oneDNN, wherever they can."""
    second_derivatives = False
    """Whether its CPU kernels can be differentiated twice."""

    def __init__(self) -> None:
        super().__init__()
        self.meter = Meter()

    def __call__(self, x: Tensor, *more: Any, **named: Any) -> Any:
        """Run `forward`, and count the images on the meter."""
        output = super().__call__(x, *more, **named)
        self.meter.passes += len(x) * (3 if self._will_go_back(output) else 1)
        return output

    def _will_go_back(self, output: Any) -> bool:
        """Return whether a backward pass can follow. None can through a frozen network."""
        return bool((output[0] if isinstance(output, tuple) else output).requires_grad)

    def use_kernels(self, compiled: bool) -> None:
        """Switch the fast CPU kernels on or off, in every layer that has them."""
        self.compiled = compiled
        for layer in self.modules():
            if hasattr(type(layer), "compiled"):
                layer.compiled = compiled  # type: ignore[assignment]

    def depth_below_head(self, parameter: str) -> int:
        """Return how many layers lie above a named parameter, for layer-wise rate decay."""
        return 0

    def pretrained_network(self) -> nn.Module:
        """Return the module that pretrained weights are for: itself, unless it wraps one."""
        return self


def allow_single_values(network: nn.Module) -> None:
    """Let the network's BatchNorm layers train on a batch with only one value per channel.

    That happens when a task ends with a batch of one image. Such a batch is normalised by the
    running statistics.
    """
    for layer in network.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.track_running_stats:
            layer.register_forward_pre_hook(_rest_on_single_values)
            layer.register_forward_hook(_wake, always_call=True)


def _rest_on_single_values(layer: Any, inputs: tuple[Tensor]) -> None:
    """Before a pass, put a BatchNorm into eval mode if the batch has no variance to measure."""
    layer.resting = layer.training and inputs[0].numel() == inputs[0].shape[1]
    if layer.resting:
        layer.training = False


def _wake(layer: Any, *_: Any) -> None:
    """After a pass, put such a BatchNorm back into training mode."""
    if layer.resting:
        layer.training = True


class Flatten(Backbone):
    """A backbone whose features are the pixels."""

    def __init__(self, side: int):
        super().__init__()
        self.dimension = 3 * side**2

    def forward(self, x: Tensor) -> Tensor:
        """Return the images as rows, [n, 3 * side * side]."""
        return x.flatten(1)


class Cached(Backbone):
    """A backbone whose input is already a frozen encoder's stored features."""

    def __init__(self, dimension: int):
        super().__init__()
        self.dimension = dimension

    def forward(self, x: Tensor) -> Tensor:
        """Return the features [n, dimension] unchanged."""
        return x

    def _will_go_back(self, output: Any) -> bool:
        """Count the head's backward pass, since the head is the whole model."""
        return torch.is_grad_enabled()


@contextlib.contextmanager
def seeded(seed: int, purpose: str) -> Iterator[None]:
    """Seed PyTorch's global generator from a run's seed and a purpose, and restore it afterwards.

    Layers that are made within this context get reproducible initial weights.
    """
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    number = int(generator(seed, purpose).integers(2**63))
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(number)
        if gpus:
            torch.cuda.manual_seed(number)
        yield


def unit(vectors: Tensor) -> Tensor:
    """Scale each row to length 1. 1e-5 is added to the length, so a row of zeros stays zero."""
    return vectors / (vectors.norm(dim=-1, keepdim=True) + 1e-5)
