"""How a stored image becomes the network's input."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt

from replaybench.settings import sizes
from replaybench.settings.field import Acts, Chosen, setting
from replaybench.settings.network import MASKS, ON_IMAGES
from replaybench.settings.options import BaseOptions

AUGMENTATIONS = "crop_flip", "simclr", "randaugment"
OWN = "own"
"""That of the pretrained backbone, which is looked up when a run starts."""
AUGMENTED = Acts(
    lambda s, chosen: s.augment or any(about.augments for about in chosen.all),
    "without 'augment: true'",
)
CROPS = Acts(
    lambda s, _: s.augmentation != "simclr", "with 'augmentation: simclr', which has its own crop"
)
RANDOM = Acts(lambda s, _: s.augmentation == "randaugment", "unless 'augmentation' is randaugment")
RESIZES = Acts(lambda s, _: s.input_size != s.image_size, "when it equals 'image_size'")
FILTERS = Acts(
    lambda s, _: (
        s.side < s.image_size or (s.is_pretrained and s.input_size not in (None, s.image_size))
    ),
    "unless images are shrunk, or scaled for a pretrained backbone",
)


class InputSettings(BaseOptions):
    augment: bool = setting(
        False, "Augment an image afresh each time that it is trained on.", "network", heading="Aug."
    )
    augmentation: str = setting(
        "crop_flip",
        "How: `crop_flip` pads with black, crops and flips; `simclr` is SimCLR's scaled crop, "
        "flip, colour jitter and grey; `randaugment` is a crop and flip followed by "
        "RandAugment. It may also be your own.",
        "network",
        AUGMENTED,
    )
    randaugment_count: int = setting(
        2, "RandAugment's operations on each image.", "network", AUGMENTED, RANDOM, ge=1, le=10
    )
    randaugment_magnitude: int = setting(
        9, "Their strength, from 0 to 30.", "network", AUGMENTED, RANDOM, ge=0, le=30
    )
    randaugment_version: Literal["torchvision", "imagenet"] = setting(
        "torchvision",
        "Their list: torchvision's 14, or the 16 that pytorch-randaugment has for ImageNet, whose "
        "shifts can blank a small image.",
        "network",
        AUGMENTED,
        RANDOM,
    )
    flip: bool = setting(
        True,
        "Whether augmentation mirrors images. By default, digits and MNIST are not mirrored.",
        "network",
        AUGMENTED,
    )
    crop_padding: NonNegativeInt = setting(
        4, "The black border from which the crop is taken, in pixels.", "network", AUGMENTED, CROPS
    )
    crop_area: float = setting(
        1.0,
        "Below 1, the crop is a random share of the area from this up, scaled back.",
        "tasks",
        AUGMENTED,
        CROPS,
        gt=0,
        le=1,
    )
    unlabelled_crop_area: float = setting(
        1.0, "The same, for images without a label.", "network", AUGMENTED, CROPS, MASKS, gt=0, le=1
    )
    center_crop: float = setting(
        1.0,
        "The middle share of an unaugmented image that the model sees.",
        "network",
        ON_IMAGES,
        gt=0,
        le=1,
    )
    input_size: Annotated[int, Field(ge=9, le=1024)] | Literal["own"] | None = setting(
        None,
        "The side that the model gets: by default a pretrained backbone's `own`, and otherwise "
        "`image_size`.",
        "network",
        ON_IMAGES,
        RESIZES,
    )
    resize: Literal["own", "bilinear", "bicubic", "sampled"] = setting(
        "own",
        "How images reach that side: as Pillow does it, by a pretrained backbone's `own` "
        "interpolation or else a `bilinear` one, or by a `bicubic` one. `sampled` reads only the "
        "four nearest pixels.",
        "network",
        ON_IMAGES,
        FILTERS,
        formerly="sampled",
    )
    normalize: Literal["symmetric", "dataset", "unit", "imagenet", "own"] = setting(
        "symmetric",
        "`symmetric` scales pixels to [-1, 1] and `unit` to [0, 1]; `dataset` and `imagenet` "
        "use those channels' mean and deviation. A pretrained backbone has its `own` by default.",
        "network",
        ON_IMAGES,
    )


def faults(s: Any, chosen: Chosen) -> Iterator[str]:
    if s.crop_padding >= s.image_size:
        yield f"'crop_padding' cannot be {s.crop_padding}: keep it below 'image_size'."
    if OWN in (s.input_size, s.normalize) and not sizes.is_downloaded(s.backbone):
        yield f"{s.backbone} has no input size or normalisation of its 'own'. Remove that."
    if s.backbone == sizes.CACHED and s.augment:
        yield "stored features cannot be augmented. Set 'augment: false', or another 'backbone'."
