"""The C kernels' structures in ctypes, their memory layout, and a convolution's calls to them.

The kernels store a feature map as [height, width, images, channels], and pad each pixel's row of
images x channels floats. Here such a *packed* map is a flat tensor: see `pack` and `unpack`.
"""

import contextlib
import ctypes
import functools
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

CHANNELS_LAST = torch.channels_last

Shape = tuple[int, ...]
"""Images, channels, height and width."""

FACTORS = 4
"""The rows that a BatchNorm saves: its mean, inverse deviation, scale and shift."""


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Conv(ctypes.Structure):
    """A convolution's shape, as `Conv` in `common.h`."""

    _fields_ = _fields(ctypes.c_ssize_t, "images height width inputs outputs size stride")


class Step(ctypes.Structure):
    """One layer of a chain, as `Step` in `chain.c`, with the fields of its `Norm` written out."""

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
    """Each Python thread's scratch memory, and its cache of transformed weights."""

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


def address(tensor: Tensor | None, offset: int = 0) -> int | None:
    """Return a pointer to a tensor's element number `offset`, or None for a null pointer."""
    return None if tensor is None else tensor.data_ptr() + offset * tensor.element_size()


def floats(count: int) -> Tensor:
    """Allocate uninitialised float32 memory."""
    return torch.empty(count, dtype=torch.float32, device="cpu")


def pack(kernels: ctypes.CDLL, x: Tensor, packed: Tensor | None = None) -> Tensor:
    """Copy [images, channels, height, width] to the kernels' layout, into `packed` if given."""
    images, channels, height, width = x.shape
    x = x.contiguous(memory_format=CHANNELS_LAST)
    if packed is None:
        packed = floats(height * width * kernels.row_floats(images, channels))
    kernels.rearrange(images, height * width, channels, address(x), address(packed), False)
    return packed


def unpack(kernels: ctypes.CDLL, packed: Tensor, shape: Shape) -> Tensor:
    """Copy from the kernels' layout to a channels-last tensor of this shape."""
    images, channels, height, width = shape
    x = torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=CHANNELS_LAST)
    kernels.rearrange(images, height * width, channels, address(x), address(packed), True)
    return x


class Convolution:
    """A square convolution of one shape, on packed maps. Its weights are channels last.

    Before each use the weights are *prepared*: transformed for the algorithm that the shape
    selects.
    """

    def __init__(self, kernels: ctypes.CDLL, x: Shape, weight: Shape, stride: int):
        images, inputs, height, width = x
        outputs, _, size, _ = weight
        if inputs != weight[1]:  # the kernels trust their pointers
            raise ValueError(f"cannot convolve {tuple(x)} with {tuple(weight)}")
        down, across = math.ceil(height / stride), math.ceil(width / stride)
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

    def cached_weights(self, weight: Tensor) -> int | None:
        """Return the address of the prepared weights within `constant_weights`, and else None."""
        cache = _state.prepared
        if cache is None or not isinstance(weight, torch.nn.Parameter):
            return None
        key = weight.data_ptr(), weight.shape, self._stride, self.kernels
        if key not in cache:
            prepared = floats(self.prepared_floats)
            cache[key] = prepared, weight  # while it is held, nothing else gets its address
            _, scratch = workspace([self])
            source = weight.detach().contiguous(memory_format=CHANNELS_LAST)
            self.kernels.prepare(self.conv, False, address(source), address(prepared), scratch)
        return cache[key][0].data_ptr()

    def convolve(self, x: Tensor, weight: Tensor, backward: bool = False) -> Tensor:
        """Convolve a packed map; or, with `backward`, turn the gradient at z into that at x."""
        prepared, scratch = workspace([self])
        y = floats(self.input_floats if backward else self.output_floats)
        self.kernels.prepare(self.conv, backward, address(weight), prepared, scratch)
        self.kernels.convolve(self.conv, backward, address(x), prepared, address(y), None, scratch)
        return y

    def weight_gradient(self, x: Tensor, dz: Tensor, weight: Tensor) -> Tensor:
        """Return the gradient at the weights, from the packed input and output gradient."""
        dweight = torch.empty_like(weight)
        _, scratch = workspace([self])
        self.kernels.weight_gradient(self.conv, address(x), address(dz), address(dweight), scratch)
        return dweight


def workspace(convolutions: Sequence[Convolution]) -> tuple[int, int]:
    """Return the addresses of memory for any of these layers' prepared weights and scratch."""
    prepared = max(each.prepared_floats for each in convolutions)
    scratch = torch.get_num_threads() * max(each.scratch_floats for each in convolutions)
    if _state.scratch.numel() < prepared + scratch:
        _state.scratch = floats(prepared + scratch)
    start = _state.scratch.data_ptr()
    return start, start + prepared * _state.scratch.element_size()


convolution = functools.lru_cache(maxsize=1024)(Convolution)
"""Return the `Convolution` for these shapes, made once."""
