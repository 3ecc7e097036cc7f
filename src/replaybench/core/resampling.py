"""Crop and resize whole batches of images on the device."""

import torch
from torch import Tensor
from torch.nn import functional

SAMPLED = "sampled"
"""Bilinear from the four nearest pixels, which skips some when it shrinks an image."""


def resample(
    pixels: Tensor,
    side: int,
    kernel: str,
    top: Tensor,
    left: Tensor,
    flip: Tensor,
    height: Tensor,
    width: Tensor,
) -> Tensor:
    """Resize a box of each image `[n, stored, stored, 3]` to `[n, side, side, 3]`.

    `top`, `left`, `flip`, `height` and `width` are each `[n]`. Outside the image, a box is black.
    `kernel` is SAMPLED, or "bilinear" or "bicubic", which antialias as Pillow does.
    """
    kind, stored = torch.get_default_dtype(), pixels.shape[1]
    if len(pixels) == 0:
        return pixels.new_zeros(0, side, side, 3, dtype=kind)
    # Where each output pixel's centre lies in the box, from 0 to 1.
    down = (torch.arange(side, device=pixels.device, dtype=kind) + 0.5) / side
    across = torch.where(flip[:, None] == 1, 1 - down, down)
    if kernel != SAMPLED:
        with torch.autocast(pixels.device.type, enabled=False):
            columns = _weights(kernel, stored, left, width, across)
            narrow = torch.einsum("nxw,nhwc->nhxc", columns, pixels.to(kind))
            narrow = narrow if pixels.is_floating_point() else narrow.clamp(0, 255)
            rows = _weights(kernel, stored, top, height, down[None])
            scaled = (rows @ narrow.flatten(2)).unflatten(2, (side, 3))
        return scaled if pixels.is_floating_point() else scaled.clamp(0, 255)

    def coordinates(start: Tensor, length: Tensor, shares: Tensor) -> Tensor:
        places = (shares * length[:, None]).clamp(min=0.5).minimum(length[:, None] - 0.5)
        return 2 * (start[:, None] + places) / stored - 1

    x = coordinates(left, width, across)[:, None]
    y = coordinates(top, height, down)[..., None]
    grid = torch.stack(torch.broadcast_tensors(x, y), 3)
    scaled = functional.grid_sample(pixels.movedim(3, 1).to(kind), grid, align_corners=False)
    return scaled.movedim(1, 3).contiguous()


def _weights(kernel: str, stored: int, start: Tensor, length: Tensor, shares: Tensor) -> Tensor:
    """Return each input pixel's weight in each output along one axis, `[n, side, stored]`."""
    start, length = (each.to(shares)[:, None, None] for each in (start, length))
    places = torch.arange(-stored, 2 * stored, device=shares.device) + 0.5  # with any border
    distance = (places - start - shares[..., None] * length).abs()
    distance = distance / (length / shares.shape[1]).clamp(min=1)
    weights = (1 - distance).clamp(min=0)
    if kernel == "bicubic":
        near = (1.5 * distance - 2.5) * distance**2 + 1
        far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
        weights = torch.where(distance < 1, near, far * (distance < 2))
    weights = weights * ((places > start) & (places < start + length))
    return (weights / weights.sum(2, keepdim=True))[..., stored : 2 * stored]


def unaugmented(pixels: Tensor, side: int, kernel: str, center_crop: float) -> Tensor:
    """Centre-crop and resize images `[n, stored, stored, 3]` to `[n, side, side, 3]`."""
    stored = pixels.shape[1]
    margin = round(stored * (1 - center_crop) / 2)
    if not margin and side == stored:
        return pixels
    size = max(1, stored - 2 * margin)
    box = (
        torch.full([len(pixels)], n, device=pixels.device) for n in (margin, margin, 0, size, size)
    )
    return resample(pixels, side, kernel, *box)
