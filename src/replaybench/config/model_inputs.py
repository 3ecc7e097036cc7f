"""Which checkpoint a pretrained model's name stands for, and the input that it was trained on."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError, unknown
from replaybench.settings import sizes
from replaybench.settings.datasets import IMAGENET_MEAN, IMAGENET_STD

SHIPPED_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/vit-mae-base": "25b184bea5538bf5c4c852c79d221195fdd2778d",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "timm/inception_v3.tv_in1k": "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vit_base_patch16_224.augreg_in21k": "bb70896cd6bffdd579c3d4f7284f39d0c4ab46c3",
    "timm/vit_base_patch16_224.augreg_in21k_ft_in1k": "2ec9fb3d7bb664aac471ac44582c94d18de33780",
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k": "7d3afdd0cf93ad84d986eb2d6bcc5812ebd0b106",
}
"""The hub's commit for each repository that a built-in method or a shipped study loads."""
PINNED: dict[str, str | None] = {}
"""The commit that the project has pinned for each model. It overrides the shipped one."""
TORCHVISION_ENCODER = "inception_v3"
BICUBIC = 3  # Pillow's number


@dataclass(frozen=True)
class ModelInput:
    """The image side, channel statistics and interpolation that a model was trained with."""

    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str = "bilinear"


@functools.cache
def timm_name(name: str) -> str:
    """Return `architecture.tag` for the checkpoint that timm loads under this name.

    The name may start with `timm/`, lack its tag, or be one that timm has deprecated.
    """
    import timm

    name = name.removeprefix("timm/")
    renamed = timm.models.get_deprecated_models()
    name = renamed.get(name.partition(".")[0]) or name
    architecture = name.partition(".")[0]
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:
        raise unknown("timm checkpoint", name, timm.list_pretrained(f"{architecture}.*")) from None
    return f"{architecture}.{config.tag}" if config and config.tag else name


def checkpoint_name(name: str) -> str:
    """Return the full name of the checkpoint that a backbone's or an encoder's name stands for."""
    return f"timm/{timm_name(name)}" if _is_timms(name) else name


def repository(name: str) -> str | None:
    """Return the repository on the hub from which the model is loaded, if there is one."""
    if not _is_timms(name):
        return name if sizes.from_hub(name) else None
    import timm

    config = timm.get_pretrained_cfg(timm_name(name))
    return config.hf_hub_id if config else None


def wanted_revision(name: str) -> str | None:
    """Return the hub's commit at which to load the model, or None if any will do."""
    return PINNED.get(name) or SHIPPED_REVISIONS.get(repository(name) or "")


def _is_timms(name: str) -> bool:
    others = (*sizes.BUILT_IN, "pixels", TORCHVISION_ENCODER)
    return name not in others and not sizes.from_hub(name)


def hub_file(name: str, weights: str | None, file: str) -> Path:
    """Return a file of a hub model: beside the user's `weights`, from the cache, or downloaded."""
    if weights:
        return Path(weights).with_name(file)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    revision = wanted_revision(name)
    cached = try_to_load_from_cache(name, file, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    return Path(hf_hub_download(name, file, revision=revision))


def model_input(name: str, weights: str | None = None) -> ModelInput:
    """Return the input that a model was trained on, as the model's own configuration states it."""
    if name == "pixels":
        return ModelInput(8, (0.0,) * 3, (1.0,) * 3)
    if name == TORCHVISION_ENCODER:
        return ModelInput(299, IMAGENET_MEAN, IMAGENET_STD)
    if not sizes.from_hub(name):
        return _of_timm(timm_name(name))
    file = hub_file(name, weights, "preprocessor_config.json")
    if not file.exists():
        raise ReplaybenchError(f"{file} must say what input {name} takes. Copy it from the hub.")
    config = json.loads(file.read_bytes())
    size: Any = (config.get("do_center_crop") and config.get("crop_size")) or config.get(
        "size", 224
    )
    interpolation = "bicubic" if config.get("resample") == BICUBIC else "bilinear"
    side = size if isinstance(size, int) else min(size.values())
    return ModelInput(side, tuple(config["image_mean"]), tuple(config["image_std"]), interpolation)


def _of_timm(name: str) -> ModelInput:
    import timm

    config = timm.get_pretrained_cfg(name)
    if not config:
        raise unknown(
            "timm model", name, [*timm.list_models(), *timm.models.get_deprecated_models()]
        )
    side = config.input_size[-1]
    return ModelInput(side, tuple(config.mean), tuple(config.std), config.interpolation)
