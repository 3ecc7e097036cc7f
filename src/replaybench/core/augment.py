"""Augmentation policies.

A policy draws its numbers on the host, from the run's generator, and applies them to a whole batch
on the device, before normalising. So it is repeatable, and can be part of a captured step.
"""

import json
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from replaybench.core import randaugment
from replaybench.core.resampling import SAMPLED, resample
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plugins import registry
from replaybench.settings import Settings
from replaybench.settings.stream import REPEATS

CROP_TRIES = 10


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The base class of augmentations that draw on the host and then act on a whole batch."""

    capturable: ClassVar[bool] = True
    """Whether `apply` can be part of a CUDA graph."""
    stored: int
    """The side of the images in the dataset cache."""
    side: int
    """The side that the model takes."""
    flip: bool
    kernel: str = SAMPLED

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the random numbers `[k, count]` that decide how each image is augmented."""
        raise NotImplementedError

    def apply(self, source: Tensor, ids: Tensor, draws: Tensor) -> Tensor:
        """Augment rows `ids` of uint8 images. Return `[n, side, side, 3]`, from 0 to 255."""
        raise NotImplementedError

    def _flips(self, count: int, rng: np.random.Generator) -> np.ndarray:
        flips = rng.integers(2, size=count)
        return flips if self.flip else np.zeros_like(flips)


@dataclass(frozen=True, kw_only=True)
class CropFlip(Policy):
    """Pad with black, crop and flip. Below an `area` of 1, the crop is smaller and is scaled."""

    padding: int
    area: float

    @property
    def _scales(self) -> bool:
        return self.area < 1 or self.side != self.stored

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw each image's shifts down and right and its flip; if scaled, its height and width."""
        padded = self.stored + 2 * self.padding
        if self.area < 1:
            sizes = _crop_sizes(count, padded, self.area, rng)
            shifts = rng.integers(padded - sizes + 1) - self.padding
        else:
            sizes = np.full((2 if self._scales else 0, count), self.stored)
            shifts = rng.integers(-self.padding, self.padding + 1, (2, count))
        return np.vstack([shifts, self._flips(count, rng), sizes])

    def apply(self, source: Tensor, ids: Tensor, draws: Tensor) -> Tensor:
        """Crop and flip each image as drawn."""
        if self._scales:
            return resample(source.index_select(0, ids), self.side, self.kernel, *draws[:5].long())
        return _shifted(source, ids, *draws[:3].long())


@dataclass(frozen=True, kw_only=True)
class SimCLR(CropFlip):
    """A scaled crop and flip, colour jitter and grey (Chen et al., arXiv 2002.05709).

    Brightness, contrast, saturation and hue change in that order, where SimCLR shuffles them.
    """

    jitter: float
    """The probability of colour jitter."""
    strength: float
    hue: float
    grey: float
    """The probability of turning grey."""
    shared: bool
    """Whether one draw serves the whole batch."""
    times: int
    """How often all of this is applied, each time afresh."""

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw a crop and colour changes for each image, `times` over."""
        rounds = [self._draw_once(1 if self.shared else count, rng) for _ in range(self.times)]
        return np.vstack(rounds).repeat(count if self.shared else 1, 1)

    def apply(self, source: Tensor, ids: Tensor, draws: Tensor) -> Tensor:
        """Apply each round of crop and colour changes in turn."""
        first, *later = draws.chunk(self.times)
        pixels = self._apply_once(source, ids, first)
        for each in later:
            scale = self.side / self.stored  # the crop's box is now in a scaled image
            again = torch.cat([scale * each[:2], each[2:3], scale * each[3:5], each[5:]])
            pixels = self._apply_once(pixels, torch.arange(len(ids), device=ids.device), again)
        return pixels

    def _draw_once(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the crop's rows; then three factors, a turn of the hue and a flag for grey."""
        crop = super().draw(count, rng)
        jittered = rng.random(count) < self.jitter
        factors = rng.uniform(1 - self.strength, 1 + self.strength, (3, count))
        turns = rng.uniform(-self.hue, self.hue, count)
        factors = np.where(jittered, factors, 1)
        turns = np.where(jittered, 2 * math.pi * turns, 0)
        return np.vstack([crop, factors, turns, rng.random(count) < self.grey])

    def _apply_once(self, source: Tensor, ids: Tensor, draws: Tensor) -> Tensor:
        from kornia import color, enhance

        x = super().apply(source, ids, draws).movedim(3, 1).to(torch.get_default_dtype()) / 255
        brightness, contrast, saturation, hue, grey = draws[-5:].to(x.dtype)
        x = enhance.adjust_brightness_accumulative(x.contiguous(), brightness)
        x = enhance.adjust_contrast_with_mean_subtraction(x, contrast)
        x = enhance.adjust_hue(enhance.adjust_saturation_with_gray_subtraction(x, saturation), hue)
        x = torch.where(grey.bool()[:, None, None, None], color.rgb_to_grayscale(x), x)
        return 255 * x.movedim(1, 3).contiguous()


@dataclass(frozen=True, kw_only=True)
class RandAugment(CropFlip):
    """A crop and flip, then `count` operations. Images that drew the same one go together."""

    capturable: ClassVar[bool] = False  # the groups' sizes follow the draws
    count: int
    magnitude: float
    """From 0 to 30."""
    version: str

    def __post_init__(self) -> None:
        if self.version not in randaugment.VERSIONS:
            raise unknown("version of RandAugment", self.version, randaugment.VERSIONS)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the crop's rows; then a point for each round; then an operation for each round.

        An operation is coded as twice its number, plus 1 if it is to be reversed.
        """
        crop = super().draw(count, rng)
        points = np.zeros((2 * self.count, count))
        if self.version == "imagenet":  # only its cutout has a place
            points = rng.random(points.shape)
        choices = 2 * len(randaugment.operations(self.version, 0, self.side))
        return np.vstack([crop, points, rng.integers(choices, size=(self.count, count))])

    def apply(self, source: Tensor, ids: Tensor, draws: Tensor) -> Tensor:
        """Crop and flip, and then apply each operation to the images that drew it."""
        x = super().apply(source, ids, draws).round().to(torch.uint8).movedim(3, 1).contiguous()
        places = draws[-3 * self.count : -self.count].chunk(self.count)
        for points, choices in zip(places, draws[-self.count :].long().cpu(), strict=True):
            for choice in choices.unique().tolist():
                number, reverse = divmod(choice, 2)
                level = -self.magnitude / 30 if reverse else self.magnitude / 30
                rows = (choices == choice).nonzero()[:, 0].to(x.device)
                operation = randaugment.operations(self.version, level, self.side)[number]
                x[rows] = operation(x[rows], points[:, rows])
        return x.movedim(1, 3).contiguous()


class Augmentation:
    """The base class of your own augmentation, which follows the usual crop and flip.

    Draw random numbers from torch, which is seeded at each step.
    """

    def __init__(self, settings: Settings, options: Any):
        self.settings = settings
        """The run's settings."""
        self.options = options
        """The augmentation's own options: an instance of its file's `Options`."""

    def apply(self, x: Tensor) -> Tensor:
        """Override this to augment a batch.

        Args:
            x: Images `[n, 3, side, side]` on the device, from 0 to 1 and not yet normalised.

        Returns:
            Images of the same shape and range.
        """
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class UserPolicy(Policy):
    """A built-in policy, followed by a user's `Augmentation`."""

    capturable: ClassVar[bool] = False
    first: Policy
    augmentation: Augmentation

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the numbers of the built-in policy."""
        return self.first.draw(count, rng)

    def apply(self, source: Tensor, ids: Tensor, draws: Tensor) -> Tensor:
        """Apply the built-in policy, and then the user's augmentation."""
        x = self.first.apply(source, ids, draws).movedim(3, 1).to(torch.get_default_dtype()) / 255
        changed = self.augmentation.apply(x)
        if changed.shape != x.shape:
            raise ReplaybenchError(
                f"{type(self.augmentation).__name__} turns images of {list(x.shape)} into "
                f"{list(changed.shape)}. It must keep their shape."
            )
        return 255 * changed.movedim(1, 3).contiguous()


POLICIES: dict[str, tuple[type[CropFlip], dict[str, Any]]] = {
    "crop_flip": (CropFlip, {}),
    "simclr": (
        SimCLR,
        {"padding": 0, "area": 0.2, "jitter": 0.8, "strength": 0.4, "hue": 0.1, "grey": 0.2}
        | {"shared": False, "times": 1},
    ),
    "randaugment": (RandAugment, {}),
}


def policy_of(settings: Settings, view: str | None = None, unlabelled: bool = False) -> Policy:
    """Return the run's augmentation policy, or the one that `Batch.view` has named in `view`."""
    name, options = json.loads(view) if view else (settings.augmentation, {})
    if name not in POLICIES and name not in registry.every("augmentation"):
        raise unknown("augmentation", name, [*POLICIES, *registry.every("augmentation")])
    kind, defaults = POLICIES.get(name, POLICIES["crop_flip"])
    values: dict[str, Any] = {
        "flip": settings.flip,
        "padding": settings.crop_padding,
        "area": settings.unlabelled_crop_area if unlabelled else settings.crop_area,
    } | defaults
    if kind is RandAugment:
        values["count"] = settings.randaugment_count
        values["magnitude"] = settings.randaugment_magnitude
        values["version"] = settings.randaugment_version
    if odd := sorted(options.keys() - values.keys()):
        raise ReplaybenchError(f"{name} has no option '{odd[0]}'. Use {', '.join(values)}.")
    # Pixels that a task permutes are scaled for the model only after that.
    permutes = REPEATS in registry.find("scenario", settings.scenario).about.provides
    side = settings.image_size if permutes else settings.side
    stored = settings.image_size
    policy = kind(stored=stored, side=side, kernel=settings.resize, **(values | options))
    if name in POLICIES and settings.augment:  # a user's augmentation follows a method's views too
        name = settings.augmentation
    if name in POLICIES:
        return policy
    plugin = registry.find("augmentation", name)
    augmentation = plugin.load(Augmentation)(settings, plugin.options_for(settings))
    return UserPolicy(
        stored=stored, side=side, flip=policy.flip, first=policy, augmentation=augmentation
    )


def _shifted(source: Tensor, ids: Tensor, down: Tensor, right: Tensor, flip: Tensor) -> Tensor:
    """Shift each image, filling with black, and mirror it where `flip` is 1."""
    side = source.shape[1]
    line = torch.arange(side, device=source.device)
    across = torch.where(flip[:, None] == 1, side - 1 - line, line)
    rows = (line + down[:, None])[:, :, None]  # [n, side, 1]
    columns = (across + right[:, None])[:, None]  # [n, 1, side]
    near_rows, near_columns = rows.clamp(0, side - 1), columns.clamp(0, side - 1)
    inside = (rows == near_rows) & (columns == near_columns)
    return source[ids[:, None, None], near_rows, near_columns] * inside[..., None]


def _crop_sizes(count: int, side: int, least: float, rng: np.random.Generator) -> np.ndarray:
    """Draw the heights and widths `[2, count]` of random resized crops.

    Each has a uniform share of the area, and sides within 3:4. The first try that fits is taken.
    """
    areas = side**2 * rng.uniform(least, 1, (CROP_TRIES, count))
    aspects = (4 / 3) ** rng.uniform(-1, 1, (CROP_TRIES, count))
    sizes = np.sqrt([areas / aspects, areas * aspects]).round().clip(min=1).astype(np.int64)
    sizes = np.concatenate([sizes, np.full((2, 1, count), side)], 1)
    first_fit = (sizes <= side).all(0).argmax(0)
    return sizes[:, first_fit, np.arange(count)]
