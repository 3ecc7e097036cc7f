"""Where the kernels find a tensor's elements."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

LAST = torch.channels_last


def at(tensor: Tensor | None, offset: int = 0) -> int | None:
    return None if tensor is None else tensor.data_ptr() + offset * tensor.element_size()


def groups(z: Tensor, sizes: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """For each group: its rows, its offset in z, and the offset of its statistics."""
    _, channels, height, width = z.shape
    start = 0
    for group, size in enumerate(sizes):
        yield size * height * width, start * height * width * channels, group * channels
        start += size
