"""The C kernels' structures, and a convolution's calls to them.

The kernels keep activations in a layout of their own, which `common.h` describes. Here such
activations are flat tensors, called *maps*.
"""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from replaybench.models.kernels.pointers import LAST, at

Shape = tuple[int, ...]
"""Images, channels, height and width."""

FACTORS = 4
"""The rows of a normalisation's factors. The first two are its mean and inverse deviation."""


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Conv(ctypes.Structure):
    """A convolution's shape."""

    _fields_ = _fields(ctypes.c_ssize_t, "images height width inputs outputs size stride")


class Step(ctypes.Structure):
    """One layer of a chain, as in `chain.c`, with the fields of its `Norm` written out."""

    _fields_ = [
        ("conv", ctypes.POINTER(Conv)),
        *_fields(ctypes.c_ssize_t, "training relu groups"),
        *_fields(ctypes.c_void_p, "sizes z y factors sums"),
        *_fields(ctypes.c_double, "eps momentum"),
        *_fields(ctypes.c_void_p, "gain bias running_mean running_variance batches shortcut"),
        *_fields(ctypes.c_void_p, "x weight prepared"),
        ("is_prepared", ctypes.c_ssize_t),
        *_fields(ctypes.c_void_p, "g dz dgain dbias dweight dx addend"),
        ("completes_below", ctypes.c_ssize_t),
    ]


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.scratch = torch.empty(0, dtype=torch.float32, device="cpu")
        self.prepared: dict[Any, tuple[Tensor, Tensor]] | None = None


_state = _ThreadState()


@contextlib.contextmanager
def constant_weights() -> Iterator[None]:
    """Promise that no weight changes within this block, so that each is transformed only once."""
    before, _state.prepared = _state.prepared, {}
    try:
        yield
    finally:
        _state.prepared = before


def floats(count: int) -> Tensor:
    """Uninitialised float32 memory."""
    return torch.empty(count, dtype=torch.float32, device="cpu")


def to_map(kernels: ctypes.CDLL, x: Tensor, room: Tensor | None = None) -> Tensor:
    """Copy [images, channels, height, width] to the kernels' layout."""
    images, channels, height, width = x.shape
    x = x.contiguous(memory_format=LAST)
    ours = floats(height * width * kernels.row_floats(images, channels)) if room is None else room
    kernels.rearrange(images, height * width, channels, at(x), at(ours), False)
    return ours


def from_map(kernels: ctypes.CDLL, ours: Tensor, shape: Shape) -> Tensor:
    """Copy from the kernels' layout to a channels-last tensor of this shape."""
    images, channels, height, width = shape
    x = torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=LAST)
    kernels.rearrange(images, height * width, channels, at(x), at(ours), True)
    return x


class Convolution:
    """A square convolution of one shape, on maps. Its weights are channels last."""

    def __init__(self, kernels: ctypes.CDLL, x: Shape, weight: Shape, stride: int):
        images, inputs, height, width = x
        outputs, _, size, _ = weight
        if inputs != weight[1]:  # the kernels trust their pointers
            raise ValueError(f"cannot convolve {tuple(x)} with {tuple(weight)}")
        down, across = -(-height // stride), -(-width // stride)
        self.kernels = kernels
        self.conv = ctypes.pointer(Conv(images, height, width, inputs, outputs, size, stride))
        self.output_shape = images, outputs, down, across
        self.multiply_adds = images * down * across * outputs * size * size * inputs
        self.row = kernels.row_floats(images, outputs)
        self.input_floats = height * width * kernels.row_floats(images, inputs)
        self.output_floats = down * across * self.row
        self.prepared_floats = kernels.prepared_floats(self.conv)
        self.scratch_floats = kernels.scratch_floats(self.conv)
        self._stride = stride

    def kept_weights(self, weight: Tensor) -> int | None:
        """Within `constant_weights`, the address of the weights as the forward pass wants them."""
        kept = _state.prepared
        if kept is None or not isinstance(weight, torch.nn.Parameter):
            return None
        key = weight.data_ptr(), weight.shape, self._stride, self.kernels
        if key not in kept:
            room = floats(self.prepared_floats)
            kept[key] = room, weight  # while it is held, nothing else gets its address
            _, scratch = workspace([self])
            self.kernels.prepare(self.conv, False, at(weight), at(room), scratch)
        return kept[key][0].data_ptr()

    def convolve(self, x: Tensor, weight: Tensor, backward: bool = False) -> Tensor:
        """Convolve a map; or, `backward`, take a gradient from the output to the input."""
        prepared, scratch = workspace([self])
        y = floats(self.input_floats if backward else self.output_floats)
        self.kernels.prepare(self.conv, backward, at(weight), prepared, scratch)
        self.kernels.convolve(self.conv, backward, at(x), prepared, at(y), None, scratch)
        return y

    def weight_gradient(self, x: Tensor, dz: Tensor, weight: Tensor) -> Tensor:
        """The gradient at the weights, from the gradient dz at the output."""
        dweight, (_, scratch) = torch.empty_like(weight), workspace([self])
        self.kernels.weight_gradient(self.conv, at(x), at(dz), at(dweight), scratch)
        return dweight


def workspace(convolutions: Sequence[Convolution]) -> tuple[int, int]:
    """The addresses of room for any of these layers' transformed weights, and for their scratch."""
    prepared = max(each.prepared_floats for each in convolutions)
    scratch = torch.get_num_threads() * max(each.scratch_floats for each in convolutions)
    if _state.scratch.numel() < prepared + scratch:
        _state.scratch = floats(prepared + scratch)
    start = _state.scratch.data_ptr()
    return start, start + prepared * _state.scratch.element_size()


convolution = functools.lru_cache(maxsize=1024)(Convolution)
"""Return the `Convolution` for these shapes, made once."""
