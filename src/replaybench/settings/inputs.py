"""How a cached image becomes the network's input."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt

from replaybench.settings import sizes
from replaybench.settings.field import Condition, Declarations, setting
from replaybench.settings.network import ON_IMAGES, RECONSTRUCTS
from replaybench.settings.options import BaseOptions

AUGMENTATIONS = "crop_flip", "simclr", "randaugment"
OWN = "own"
"""Stands for the pretrained backbone's own value, which is looked up when a run starts."""
AUGMENTED = Condition(
    lambda s, declared: s.augment or any(about.augments for about in declared.all),
    "without 'augment: true'",
)
CROPS = Condition(
    lambda s, _: s.augmentation != "simclr", "with 'augmentation: simclr', which has its own crop"
)
USES_RANDAUGMENT = Condition(
    lambda s, _: s.augmentation == "randaugment", "unless 'augmentation' is randaugment"
)
RESIZES = Condition(lambda s, _: s.input_size != s.image_size, "when it equals 'image_size'")
INTERPOLATES = Condition(
    lambda s, _: (
        s.side < s.image_size or (s.is_pretrained and s.input_size not in (None, s.image_size))
    ),
    "unless images are shrunk, or scaled for a pretrained backbone",
)


class InputSettings(BaseOptions):
    """The settings of augmentation, resizing and normalisation."""

    augment: bool = setting(
        False, "Augment training images, afresh at each use.", "network", heading="Aug."
    )
    augmentation: str = setting(
        "crop_flip",
        "`crop_flip` (zero padding, random crop and flip); `simclr` (resized crop, flip, colour "
        "jitter, greyscale); `randaugment` (`crop_flip`, then RandAugment); or your own.",
        "network",
        AUGMENTED,
    )
    randaugment_count: int = setting(
        2,
        "RandAugment's N, the operations per image.",
        "network",
        AUGMENTED,
        USES_RANDAUGMENT,
        ge=1,
        le=10,
    )
    randaugment_magnitude: int = setting(
        9, "RandAugment's M, from 0 to 30.", "network", AUGMENTED, USES_RANDAUGMENT, ge=0, le=30
    )
    randaugment_version: Literal["torchvision", "imagenet"] = setting(
        "torchvision",
        "torchvision's 14 operations, or pytorch-randaugment's 16 for `imagenet`, whose shifts "
        "can blank a small image.",
        "network",
        AUGMENTED,
        USES_RANDAUGMENT,
    )
    flip: bool = setting(
        True,
        "Random horizontal flips. Off by default for digits and MNIST.",
        "network",
        AUGMENTED,
    )
    crop_padding: NonNegativeInt = setting(
        4, "Zero padding for the random crop, in pixels.", "network", AUGMENTED, CROPS
    )
    crop_area: float = setting(
        1.0,
        "Below 1: a random resized crop, of at least this fraction of the area.",
        "tasks",
        AUGMENTED,
        CROPS,
        gt=0,
        le=1,
    )
    unlabelled_crop_area: float = setting(
        1.0,
        "`crop_area` for unlabelled images.",
        "network",
        AUGMENTED,
        CROPS,
        RECONSTRUCTS,
        gt=0,
        le=1,
    )
    center_crop: float = setting(
        1.0,
        "The centre crop of unaugmented images, as a fraction.",
        "network",
        ON_IMAGES,
        gt=0,
        le=1,
    )
    input_size: Annotated[int, Field(ge=9, le=1024)] | Literal["own"] | None = setting(
        None,
        "The model's input size: by default a pretrained backbone's `own`, or else `image_size`.",
        "network",
        ON_IMAGES,
        RESIZES,
    )
    resize: Literal["own", "bilinear", "bicubic", "sampled"] = setting(
        "own",
        "The interpolation, as in Pillow: a pretrained backbone's `own` (else bilinear), "
        "`bilinear` or `bicubic`. `sampled` reads only the four nearest pixels.",
        "network",
        ON_IMAGES,
        INTERPOLATES,
        formerly="sampled",
    )
    normalize: Literal["symmetric", "dataset", "unit", "imagenet", "own"] = setting(
        "symmetric",
        "`symmetric` is [-1, 1] and `unit` [0, 1]; `dataset` and `imagenet` standardise each "
        "channel. A pretrained backbone has its `own` by default.",
        "network",
        ON_IMAGES,
    )


def conflicts(s: Any, declared: Declarations) -> Iterator[str]:
    """Yield an error message for each conflict in the settings `s` that concerns this topic."""
    if s.crop_padding >= s.image_size:
        yield f"'crop_padding' cannot be {s.crop_padding}: keep it below 'image_size'."
    if OWN in (s.input_size, s.normalize) and not sizes.is_downloaded(s.backbone):
        yield f"{s.backbone} has no input size or normalisation of its 'own'. Remove that."
    if s.backbone == sizes.CACHED and s.augment:
        yield "cached features cannot be augmented. Set 'augment: false', or another 'backbone'."
