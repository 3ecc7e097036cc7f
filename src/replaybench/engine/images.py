"""A model's inputs on the device: gathering, augmenting and normalising whole batches."""

import weakref
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from replaybench.data.catalog import IMAGENET_MEAN, IMAGENET_STD
from replaybench.data.features import Features
from replaybench.data.store import Store
from replaybench.models.sizes import CACHED
from replaybench.plan.settings import Settings

GPU_SHARE = 0.25  # a larger store stays on disk, and each batch is read from there
CROP_TRIES = 10


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work queued on it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


_shared: weakref.WeakValueDictionary[tuple[Path, str], Tensor] = weakref.WeakValueDictionary()


def _on_gpu(store: Store, split: str, device: torch.device) -> Tensor:
    """One copy per process, for as long as some run uses it."""
    pixels = _shared.get((store.folder, split))
    if pixels is None:
        pixels = _shared[store.folder, split] = torch.from_numpy(store.images[split]).to(device)
    return pixels


class Inputs:
    device: torch.device
    chunk: int
    """Inputs per forward pass where no gradient is needed."""
    resident = True
    """They are on the device, so gathering them never waits for it."""

    def gather(self, ids: Tensor, moves: Tensor | None = None) -> Tensor:
        raise NotImplementedError


class Vectors(Inputs):
    """One split's stored features."""

    chunk = 1000

    def __init__(self, vectors: np.ndarray, device: torch.device):
        self.device, self.vectors = device, torch.from_numpy(vectors).to(device)

    def gather(self, ids: Tensor, moves: Tensor | None = None) -> Tensor:
        return self.vectors.index_select(0, ids).to(torch.get_default_dtype())


class Images(Inputs):
    """One split of a store."""

    def __init__(self, store: Store, split: str, settings: Settings, device: torch.device):
        self.device, self.settings = device, settings
        self.pixels = torch.from_numpy(store.images[split])
        self.chunk = 40
        if device.type == "cuda":
            room = GPU_SHARE * torch.cuda.get_device_properties(device).total_memory
            self.resident, self.chunk = (
                self.pixels.nbytes < room,
                1000 if settings.side < 128 else 250,
            )
            if self.resident:
                self.pixels = _on_gpu(store, split, device)
        mean, std = {
            "symmetric": ([0.5] * 3, [0.5] * 3),
            "unit": ([0.0] * 3, [1.0] * 3),
            "imagenet": (IMAGENET_MEAN, IMAGENET_STD),
            "dataset": (store.mean, [max(value, 1e-3) for value in store.std]),
        }[settings.normalize]
        self.mean, self.std = 255 * torch.tensor([mean, std], device=device)

    def gather(self, ids: Tensor, moves: Tensor | None = None) -> Tensor:
        """Float [n, 3, side, side], channels last. `moves` is as `draw_moves` gives it."""
        s, source = self.settings, self.pixels
        if not self.resident:
            source, ids = source[ids.cpu()].to(self.device), torch.arange(len(ids)).to(ids)
        if moves is None:
            pixels = source.index_select(0, ids)
            margin = round(s.image_size * (1 - s.center_crop) / 2)
            if margin or s.input_size:
                size = max(1, s.image_size - 2 * margin)
                box = [ids.new_full(ids.shape, value) for value in (margin, margin, 0, size, size)]
                pixels = resample(pixels, s.side, *box)
        elif len(moves) == 3:
            pixels = _shifted(source, ids, *moves)
        else:
            pixels = resample(source.index_select(0, ids), s.side, *moves)
        return ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)


def inputs(
    store: Store, features: Features | None, split: str, settings: Settings, device: torch.device
) -> Inputs:
    if settings.backbone != CACHED:
        return Images(store, split, settings, device)
    assert features
    train, test = np.split(features.vectors, [len(store.labels["train"])])
    return Vectors(train if split == "train" else test, device)


def _shifted(source: Tensor, ids: Tensor, down: Tensor, right: Tensor, flip: Tensor) -> Tensor:
    """A crop of the image padded with black, mirrored where `flip` is 1."""
    side = source.shape[1]
    line = torch.arange(side, device=source.device)
    rows = (line + down[:, None])[:, :, None]
    columns = (torch.where(flip[:, None] == 1, side - 1 - line, line) + right[:, None])[:, None]
    near_rows, near_columns = rows.clamp(0, side - 1), columns.clamp(0, side - 1)
    inside = (rows == near_rows) & (columns == near_columns)
    return source[ids[:, None, None], near_rows, near_columns] * inside[..., None]


def resample(
    pixels: Tensor,
    side: int,
    top: Tensor,
    left: Tensor,
    flip: Tensor,
    height: Tensor,
    width: Tensor,
) -> Tensor:
    """Each image's box, padded with black, scaled bilinearly to [side, side, 3]."""
    kind = torch.get_default_dtype()
    if len(pixels) == 0:
        return pixels.new_zeros(0, side, side, 3, dtype=kind)
    middles = (torch.arange(side, device=pixels.device, dtype=kind) + 0.5) / side

    def along(start: Tensor, length: Tensor, shares: Tensor) -> Tensor:
        places = (shares * length[:, None]).clamp(min=0.5).minimum(length[:, None] - 0.5)
        return 2 * (start[:, None] + places) / pixels.shape[1] - 1

    x = along(left, width, torch.where(flip[:, None] == 1, 1 - middles, middles))
    grid = torch.stack(
        torch.broadcast_tensors(x[:, None], along(top, height, middles)[..., None]), 3
    )
    scaled = functional.grid_sample(pixels.movedim(3, 1).to(kind), grid, align_corners=False)
    return scaled.movedim(1, 3).contiguous()


def draw_moves(
    count: int, settings: Settings, rng: np.random.Generator, unlabelled: bool = False
) -> np.ndarray:
    """[3, n]: down, right and flip. Where the crop is scaled, [5, n], with its height and width."""
    side, padding = settings.image_size, settings.crop_padding
    area = settings.unlabelled_crop_area if unlabelled else settings.crop_area
    if area < 1:
        sizes = _crop_sizes(count, side + 2 * padding, area, rng)
        shifts = rng.integers(side + 2 * padding - sizes + 1) - padding
    else:
        sizes = np.full((2 * bool(settings.input_size), count), side)
        shifts = rng.integers(-padding, padding + 1, (2, count))
    return np.vstack([shifts, rng.integers(2, size=count) * settings.flip, sizes])


def _crop_sizes(count: int, side: int, least: float, rng: np.random.Generator) -> np.ndarray:
    """[2, n]: a uniform share of the area, with sides within 3:4. The first try that fits wins."""
    areas = side**2 * rng.uniform(least, 1, (CROP_TRIES, count))
    aspects = (4 / 3) ** rng.uniform(-1, 1, (CROP_TRIES, count))
    sizes = np.sqrt([areas / aspects, areas * aspects]).round().clip(min=1).astype(np.int64)
    sizes = np.concatenate([sizes, np.full((2, 1, count), side)], 1)
    return sizes[:, (sizes <= side).all(0).argmax(0), np.arange(count)]
