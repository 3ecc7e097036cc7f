"""Images on the device: gathering, augmenting and normalising whole batches."""

import functools
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from replaybench.data.store import Store
from replaybench.plan.settings import Settings


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work queued on it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


@functools.lru_cache(maxsize=2)
def _on_gpu(folder: Path, split: str, device: torch.device) -> Tensor:
    """One copy per process, shared by every run of a pack."""
    return torch.from_numpy(Store(folder).images[split]).to(device)


class Images:
    """One split of a store."""

    def __init__(self, store: Store, split: str, settings: Settings, device: torch.device):
        self.device = device
        self.pixels = torch.from_numpy(store.images[split])
        if device.type == "cuda":
            self.pixels = _on_gpu(store.folder, split, device)
        self.chunk = 1000 if device.type == "cuda" else 40
        """Images per forward pass where no gradient is needed."""
        mean, std = {
            "symmetric": ([0.5] * 3, [0.5] * 3),
            "unit": ([0.0] * 3, [1.0] * 3),
            "dataset": (store.mean, [max(value, 1e-3) for value in store.std]),
        }[settings.normalize]
        self.mean, self.std = 255 * torch.tensor([mean, std], device=device)

    def gather(self, ids: Tensor, moves: Tensor | None = None) -> Tensor:
        """Float [n, 3, side, side], channels last. `moves` is [3, n]: down, right and flip."""
        pixels = self.pixels.index_select(0, ids) if moves is None else self._moved(ids, *moves)
        return ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)

    def _moved(self, ids: Tensor, down: Tensor, right: Tensor, flip: Tensor) -> Tensor:
        """A crop of the image padded with black, mirrored where `flip` is 1."""
        side = self.pixels.shape[1]
        line = torch.arange(side, device=self.device)
        rows = (line + down[:, None])[:, :, None]
        columns = (torch.where(flip[:, None] == 1, side - 1 - line, line) + right[:, None])[:, None]
        near_rows, near_columns = rows.clamp(0, side - 1), columns.clamp(0, side - 1)
        inside = (rows == near_rows) & (columns == near_columns)
        return self.pixels[ids[:, None, None], near_rows, near_columns] * inside[..., None]


def draw_moves(count: int, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    shifts = rng.integers(-settings.crop_padding, settings.crop_padding + 1, (2, count))
    return np.vstack([shifts, rng.integers(2, size=count) * settings.flip])
