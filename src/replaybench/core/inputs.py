"""A model's inputs on the device: gathering, augmenting and normalising whole batches."""

import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from replaybench.config.model_inputs import model_input
from replaybench.core.augment import Policy
from replaybench.core.resampling import unaugmented
from replaybench.data.cache import DatasetCache
from replaybench.data.features import Features
from replaybench.models.zoo import loading
from replaybench.settings import Settings
from replaybench.settings.datasets import IMAGENET_MEAN, IMAGENET_STD
from replaybench.settings.inputs import OWN
from replaybench.settings.sizes import CACHED
from replaybench.streams.build import pixel_sources

GPU_SHARE = 0.25  # for all stores together; beyond it, each batch is read from disk
View = tuple[Policy, Tensor]
"""A policy, and what it drew for these images."""


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work queued on it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


_shared: weakref.WeakValueDictionary[tuple[Path, str], Tensor] = weakref.WeakValueDictionary()


def _fits(store: DatasetCache, room: float) -> bool:
    """Both of its splits, beside the other stores that this process holds."""
    others = [pixels for (folder, _), pixels in _shared.items() if folder != store.folder]
    return sum(each.nbytes for each in (*store.images.values(), *others)) < room


def _on_gpu(store: DatasetCache, split: str, device: torch.device) -> Tensor:
    """One copy per process, for as long as some run uses it."""
    pixels = _shared.get((store.folder, split))
    if pixels is None:
        pixels = _shared[store.folder, split] = torch.from_numpy(store.images[split]).to(device)
    return pixels


class Inputs:
    _unsaved = True
    device: torch.device
    chunk: int
    """Inputs per forward pass where no gradient is needed."""
    moments: Sequence[Sequence[float]] = ()
    """The mean and the deviation by which each channel is normalised, from 0 to 1."""
    resident = True
    """They are on the device, so gathering them never waits for it."""

    def gather(self, ids: Tensor, view: View | None = None) -> Tensor:
        raise NotImplementedError


class Vectors(Inputs):
    """One split's stored features."""

    chunk = 1000

    def __init__(self, vectors: np.ndarray, device: torch.device):
        self.device, self.vectors = device, torch.from_numpy(vectors).to(device)

    def gather(self, ids: Tensor, view: View | None = None) -> Tensor:
        return self.vectors.index_select(0, ids).to(torch.get_default_dtype())


class Images(Inputs):
    """One split of a store."""

    processes = 1
    """That share the GPU. Each holds its own copy of the stores that it uses."""

    def __init__(self, store: DatasetCache, split: str, settings: Settings, device: torch.device):
        self.device, self.settings = device, settings
        self.pixels = torch.from_numpy(store.images[split])
        self.chunk = 40
        if device.type == "cuda":
            room = GPU_SHARE * torch.cuda.get_device_properties(device).total_memory
            self.resident = _fits(store, room / self.processes)
            self.chunk = 1000 if settings.side < 128 else 250
            if self.resident:
                self.pixels = _on_gpu(store, split, device)
        self.moments = _moments(settings, store)
        self.sources = None
        if (sources := pixel_sources(settings)) is not None:  # -1 is a black pixel after the last
            self.sources = torch.from_numpy(sources % (sources.shape[1] + 1)).long().to(device)
        by_channel = 255 * torch.tensor(self.moments, device=device)
        self.mean, self.std = by_channel.repeat(1, settings.side)  # whole rows are faster

    def gather(self, ids: Tensor, view: View | None = None) -> Tensor:
        """Float [n, 3, side, side], channels last. Augmentation precedes a task's permutation."""
        s, source, rows = self.settings, self.pixels, ids
        if not self.resident or self.sources is not None:
            source = source.index_select(0, (ids % len(source)).to(source.device)).to(self.device)
            rows = torch.arange(len(ids), device=ids.device)
        view = view if len(ids) else None
        pixels = view[0].apply(source, rows, view[1]) if view else source.index_select(0, rows)
        if self.sources is not None:
            pixels = _rearranged(pixels, self.sources.index_select(0, ids // len(self.pixels)))
        if not view or self.sources is not None:
            pixels = unaugmented(pixels, s.side, s.resize, s.center_crop)
        lines = (pixels.flatten(2) - self.mean).div_(self.std)
        return lines.view(pixels.shape).permute(0, 3, 1, 2)


def _rearranged(pixels: Tensor, sources: Tensor) -> Tensor:
    """Images [n, side, side, 3], with each pixel taken from its place in `sources` [n, side^2]."""
    padded = torch.nn.functional.pad(pixels.flatten(1, 2), (0, 0, 0, 1))
    starts = padded.shape[1] * torch.arange(len(pixels), device=pixels.device)
    places = sources + starts[:, None]
    return padded.flatten(0, 1).index_select(0, places.flatten()).view(pixels.shape)


def _moments(s: Settings, store: DatasetCache) -> tuple[Sequence[float], Sequence[float]]:
    if s.normalize == OWN:
        with loading("backbone", s.backbone, s.backbone_weights):
            return (own := model_input(s.backbone, s.backbone_weights)).mean, own.std
    return {
        "symmetric": ([0.5] * 3, [0.5] * 3),
        "unit": ([0.0] * 3, [1.0] * 3),
        "imagenet": (IMAGENET_MEAN, IMAGENET_STD),
        "dataset": (store.mean, [max(value, 1e-3) for value in store.std]),
    }[s.normalize]


def with_own_input(s: Settings) -> Settings:
    """The settings, with the size and the interpolation that `own` stands for."""
    found: dict[str, object] = {"resize": "bilinear"} if s.resize == OWN else {}
    if s.input_size == OWN or (s.resize == OWN and s.is_pretrained):
        with loading("backbone", s.backbone, s.backbone_weights):
            own = model_input(s.backbone, s.backbone_weights)
        found |= {"input_size": own.side} if s.input_size == OWN else {}
        found |= {"resize": "bicubic"} if (s.resize, own.interpolation) == (OWN, "bicubic") else {}
    return s.model_copy(update=found)


def inputs(
    store: DatasetCache,
    features: Features | None,
    split: str,
    settings: Settings,
    device: torch.device,
) -> Inputs:
    if settings.backbone != CACHED:
        return Images(store, split, settings, device)
    assert features
    train, test = np.split(features.vectors, [len(store.labels["train"])])
    return Vectors(train if split == "train" else test, device)
