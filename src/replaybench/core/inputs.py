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

GPU_SHARE = 0.25  # of its memory, for all datasets; beyond it, each batch is read from disk
View = tuple[Policy, Tensor]
"""An augmentation policy, and the random numbers that it drew for a batch."""


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work queued on it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


_shared: weakref.WeakValueDictionary[tuple[Path, str], Tensor] = weakref.WeakValueDictionary()


def _fits(cache: DatasetCache, room: float) -> bool:
    """Return whether a dataset fits in `room` bytes, beside the others that this process holds."""
    others = [pixels for (folder, _), pixels in _shared.items() if folder != cache.folder]
    return sum(each.nbytes for each in (*cache.images.values(), *others)) < room


def _on_gpu(cache: DatasetCache, split: str, device: torch.device) -> Tensor:
    """Return the split's images on the GPU. All runs of a process share one copy."""
    pixels = _shared.get((cache.folder, split))
    if pixels is None:
        pixels = torch.from_numpy(cache.images[split]).to(device)
        _shared[cache.folder, split] = pixels
    return pixels


class Inputs:
    """The base class of one split's inputs to the model."""

    _unsaved = True  # checkpoints leave it out
    device: torch.device
    chunk: int
    """Inputs per forward pass where no gradient is needed."""
    moments: Sequence[Sequence[float]] = ()
    """The mean and the deviation by which each channel is normalised, from 0 to 1."""
    resident = True
    """Whether they are held on the device, so that gathering them never waits for it."""

    def gather(self, ids: Tensor, view: View | None = None) -> Tensor:
        """Return the inputs with these ids, ready for the model and augmented by any `view`."""
        raise NotImplementedError


class Vectors(Inputs):
    """One split's stored features."""

    chunk = 1000

    def __init__(self, vectors: np.ndarray, device: torch.device):
        self.device, self.vectors = device, torch.from_numpy(vectors).to(device)

    def gather(self, ids: Tensor, view: View | None = None) -> Tensor:
        """Return the features `[n, d]` with these ids. They are never augmented."""
        return self.vectors.index_select(0, ids).to(torch.get_default_dtype())


class Images(Inputs):
    """One split's images, from the dataset cache."""

    processes = 1
    """How many processes share the GPU. Each holds its own copy of the datasets that it uses."""

    def __init__(self, cache: DatasetCache, split: str, settings: Settings, device: torch.device):
        self.device, self.settings = device, settings
        self.pixels = torch.from_numpy(cache.images[split])
        self.chunk = 40
        if device.type == "cuda":
            room = GPU_SHARE * torch.cuda.get_device_properties(device).total_memory
            self.resident = _fits(cache, room / self.processes)
            self.chunk = 1000 if settings.side < 128 else 250
            if self.resident:
                self.pixels = _on_gpu(cache, split, device)
        self.moments = _moments(settings, cache)
        self.sources = None
        """If tasks permute or rotate the images: where each pixel comes from, `[tasks, pixels]`."""
        sources = pixel_sources(settings)
        if sources is not None:  # -1 becomes the index of a black pixel after the last
            self.sources = torch.from_numpy(sources % (sources.shape[1] + 1)).long().to(device)
        by_channel = 255 * torch.tensor(self.moments, device=device)
        self.mean, self.std = by_channel.repeat(1, settings.side)  # whole rows are faster

    def gather(self, ids: Tensor, view: View | None = None) -> Tensor:
        """Return normalised images `[n, 3, side, side]`, in channels-last memory format.

        Augmentation comes before any task's permutation of the pixels.
        """
        s = self.settings
        source, rows = self.pixels, ids
        permuted = self.sources is not None
        if permuted or not self.resident:
            # With permuted tasks, an id is its task times the split's size, plus its row.
            source = source.index_select(0, (ids % len(source)).to(source.device)).to(self.device)
            rows = torch.arange(len(ids), device=ids.device)
        if view and len(ids):
            policy, draws = view
            pixels = policy.apply(source, rows, draws)
        else:
            pixels = source.index_select(0, rows)
        if self.sources is not None:
            pixels = _rearranged(pixels, self.sources.index_select(0, ids // len(self.pixels)))
        if permuted or not (view and len(ids)):  # otherwise the policy has resized them
            pixels = unaugmented(pixels, s.side, s.resize, s.center_crop)
        lines = (pixels.flatten(2) - self.mean).div_(self.std)
        return lines.view(pixels.shape).permute(0, 3, 1, 2)


def _rearranged(pixels: Tensor, sources: Tensor) -> Tensor:
    """Take each pixel of images `[n, side, side, 3]` from its place in `sources` `[n, side^2]`."""
    padded = torch.nn.functional.pad(pixels.flatten(1, 2), (0, 0, 0, 1))
    starts = padded.shape[1] * torch.arange(len(pixels), device=pixels.device)
    places = sources + starts[:, None]
    return padded.flatten(0, 1).index_select(0, places.flatten()).view(pixels.shape)


def _moments(s: Settings, cache: DatasetCache) -> tuple[Sequence[float], Sequence[float]]:
    if s.normalize == OWN:
        with loading("backbone", s.backbone, s.backbone_weights):
            expected = model_input(s.backbone, s.backbone_weights)
        return expected.mean, expected.std
    return {
        "symmetric": ([0.5] * 3, [0.5] * 3),
        "unit": ([0.0] * 3, [1.0] * 3),
        "imagenet": (IMAGENET_MEAN, IMAGENET_STD),
        "dataset": (cache.mean, [max(value, 1e-3) for value in cache.std]),
    }[s.normalize]


def with_own_input(s: Settings) -> Settings:
    """Return the settings with `input_size: own` and `resize: own` looked up for the backbone."""
    found: dict[str, object] = {}
    if s.resize == OWN:
        found["resize"] = "bilinear"
    if s.input_size == OWN or (s.resize == OWN and s.is_pretrained):
        with loading("backbone", s.backbone, s.backbone_weights):
            expected = model_input(s.backbone, s.backbone_weights)
        if s.input_size == OWN:
            found["input_size"] = expected.side
        if s.resize == OWN and expected.interpolation == "bicubic":
            found["resize"] = "bicubic"
    return s.model_copy(update=found)


def inputs(
    cache: DatasetCache,
    features: Features | None,
    split: str,
    settings: Settings,
    device: torch.device,
) -> Inputs:
    """Return a split's inputs: its images, or its stored features if the run trains on those."""
    if settings.backbone != CACHED:
        return Images(cache, split, settings, device)
    assert features
    train, test = np.split(features.vectors, [len(cache.labels["train"])])
    return Vectors(train if split == "train" else test, device)
