"""RandAugment's operations (Cubuk et al., arXiv 1909.13719), in two common versions.

Each takes uint8 images [n, 3, side, side], and a point for each, [2, n], as shares of the side.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Operation = Callable[[Tensor, Tensor], Tensor]
CUTOUT_GREY = (125, 123, 114)


@functools.cache
def operations(version: str, level: float, side: int) -> list[Operation]:
    """Return a version's operations, at a signed level from -1 to 1."""
    return VERSIONS[version](level, side)


def _torchvision(level: float, side: int) -> list[Operation]:
    from torchvision.transforms.v2 import functional as tv

    return [
        _whole(torch.clone),
        *_warps(level, shift=int(150 / 331 * side * level)),
        *_enhancements(1 + 0.9 * level),
        _whole(tv.posterize, 8 - round(4 * abs(level))),
        _whole(tv.solarize, 255 * (1 - abs(level))),
        _whole(tv.autocontrast),
        _whole(tv.equalize),
    ]


def _imagenet(level: float, side: int) -> list[Operation]:
    """Return pytorch-randaugment's sixteen operations, whose lengths suit 224 px images."""
    from torchvision.transforms.v2 import functional as tv

    size = abs(level)
    return [
        *_warps(level, shift=round(100 * level)),
        *_enhancements(0.1 + 1.8 * size),
        _whole(tv.posterize, max(1, int(4 * size))),
        _whole(lambda x: _solarized(x, 256 * size)),
        _whole(lambda x: _solarized((x + 110 * size).clamp(max=255).byte(), 128)),
        _whole(tv.autocontrast),
        _whole(tv.equalize),
        _whole(tv.invert),
        functools.partial(_cut_out, length=40 * size),
    ]


VERSIONS = {"torchvision": _torchvision, "imagenet": _imagenet}


def _whole(change: Callable[..., Tensor], *arguments: Any, **options: Any) -> Operation:
    """Wrap a function as an operation that ignores the points."""
    return lambda x, points: change(x, *arguments, **options)


def _warps(level: float, shift: int) -> list[Operation]:
    """Return the two shears, the two shifts and the rotation."""
    from torchvision.transforms.v2 import functional as tv

    def warp(**changes: Any) -> Operation:
        still = {"angle": 0.0, "translate": [0, 0], "scale": 1.0, "shear": [0.0, 0.0]}
        return _whole(tv.affine, **still | changes)

    shear = math.degrees(math.atan(0.3 * level))
    return [
        warp(shear=[shear, 0.0], center=[0, 0]),
        warp(shear=[0.0, shear], center=[0, 0]),
        warp(translate=[shift, 0]),
        warp(translate=[0, shift]),
        _whole(tv.rotate, 30 * level),
    ]


def _enhancements(factor: float) -> list[Operation]:
    from torchvision.transforms.v2 import functional as tv

    changes = tv.adjust_brightness, tv.adjust_saturation, tv.adjust_contrast, tv.adjust_sharpness
    return [_whole(change, factor) for change in changes]


def _solarized(x: Tensor, threshold: float) -> Tensor:
    """Invert the values from `threshold` up, which unlike torchvision's may pass 255."""
    return torch.where(x.float() >= threshold, 255 - x, x)


def _cut_out(x: Tensor, points: Tensor, length: float) -> Tensor:
    """Paint a grey square about each point, moved inwards at the top and left edges."""
    side = x.shape[-1]
    starts = (points * side - length / 2).clamp(min=0).floor()[..., None]
    line = torch.arange(side, device=x.device)
    rows, columns = (line >= starts) & (line <= starts + length)
    inside = rows[:, None, :, None] & columns[:, None, None]
    return torch.where(inside, x.new_tensor(CUTOUT_GREY)[:, None, None], x)
