"""The C kernels' structures, and a convolution's calls to them.

The kernels keep activations in a layout of their own, which `common.h` describes. Here such
activations are flat tensors, called *maps*.
"""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from replaybench.models.kernels.pointers import LAST, at

Shape = tuple[int, ...]
"""Images, channels, height and width."""

GRADIENT = 3  # an epilogue's job
FACTORS = 4  # rows


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Conv(ctypes.Structure):
    """A convolution's shape."""

    _fields_ = _fields(ctypes.c_ssize_t, "images height width inputs outputs size stride")


class Norm(ctypes.Structure):
    """A batch normalisation's settings and the addresses of its tensors."""

    _fields_ = [
        *_fields(ctypes.c_ssize_t, "training relu groups"),
        ("sizes", ctypes.POINTER(ctypes.c_ssize_t)),
        *_fields(ctypes.c_void_p, "z y factors sums"),
        *_fields(ctypes.c_double, "eps momentum"),
        *_fields(ctypes.c_void_p, "gain bias running_mean running_variance batches"),
        *_fields(ctypes.c_void_p, "shortcut"),
    ]


class Epilogue(ctypes.Structure):
    """What is done to each tile of a convolution's output while it is in cache."""

    _fields_ = [("job", ctypes.c_int), ("norm", ctypes.POINTER(Norm)), ("addend", ctypes.c_void_p)]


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


def to_map(kernels: ctypes.CDLL, x: Tensor) -> Tensor:
    """Copy [images, channels, height, width] to the kernels' layout."""
    images, channels, height, width = x.shape
    x = x.contiguous(memory_format=LAST)
    ours = floats(height * width * kernels.row_floats(images, channels))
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
        self._prepared_floats = kernels.prepared_floats(self.conv)
        self._scratch_floats = kernels.scratch_floats(self.conv)

    def scratch(self) -> int:
        """The address of working memory, with room for prepared weights before it."""
        needed = self._prepared_floats + torch.get_num_threads() * self._scratch_floats
        if _state.scratch.numel() < needed:
            _state.scratch = floats(needed)
        return _state.scratch.data_ptr() + 4 * self._prepared_floats

    def prepare(self, weight: Tensor, backward: bool = False) -> int:
        """Transform the weights, and return their address, which holds until the next call."""
        scratch, kept = self.scratch(), _state.prepared
        if kept is None or not isinstance(weight, torch.nn.Parameter):
            address = scratch - 4 * self._prepared_floats
        else:
            key = weight.data_ptr(), weight.shape, self.conv.contents.stride, self.kernels, backward
            if key in kept:
                return kept[key][0].data_ptr()
            kept[key] = floats(self._prepared_floats), weight  # nothing else may get its address
            address = kept[key][0].data_ptr()
        self.kernels.prepare(self.conv, backward, at(weight), address, scratch)
        return address

    def output(self, x: Tensor, weight: Tensor) -> Tensor:
        """Convolve the map x."""
        z, prepared = floats(self.output_floats), self.prepare(weight)
        self.kernels.convolve(self.conv, False, at(x), prepared, at(z), None, self.scratch())
        return z

    def input_gradient(self, dz: Tensor, weight: Tensor, then: Epilogue | None = None) -> Tensor:
        """The gradient at the input, from the gradient dz at the output."""
        dx, prepared = floats(self.input_floats), self.prepare(weight, backward=True)
        epilogue = None if then is None else ctypes.byref(then)
        self.kernels.convolve(self.conv, True, at(dz), prepared, at(dx), epilogue, self.scratch())
        return dx

    def weight_gradient(self, x: Tensor, dz: Tensor, weight: Tensor) -> Tensor:
        """The gradient at the weights, from the gradient dz at the output."""
        dweight = torch.empty_like(weight, memory_format=LAST)
        self.kernels.weight_gradient(self.conv, at(x), at(dz), at(dweight), self.scratch())
        return dweight


convolution = functools.lru_cache(maxsize=1024)(Convolution)
"""Return the `Convolution` for these shapes, made once."""
