"""The input that a pretrained model was trained on, as the model itself says."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError, unknown
from replaybench.spec import sizes
from replaybench.spec.catalog import IMAGENET_MEAN, IMAGENET_STD

PINNED: dict[str, str | None] = {}
"""The hub's commit at which each model is to be loaded; without one, whichever is at hand."""
TORCHVISION_ENCODER = "inception_v3"
BICUBIC = 3  # Pillow's number


@dataclass(frozen=True)
class ModelInput:
    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str = "bilinear"


def hub_file(name: str, weights: str | None, file: str) -> Path:
    """A file of a model on the hub, or beside the user's copy of its weights."""
    if weights:
        return Path(weights).with_name(file)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, file, revision=PINNED.get(name))
    return Path(
        cached
        if isinstance(cached, str)
        else hf_hub_download(name, file, revision=PINNED.get(name))
    )


def model_input(name: str, weights: str | None = None) -> ModelInput:
    if name == "pixels":
        return ModelInput(8, (0.0,) * 3, (1.0,) * 3)
    if name == TORCHVISION_ENCODER:
        return ModelInput(299, IMAGENET_MEAN, IMAGENET_STD)
    if not sizes.from_hub(name):
        return _of_timm(name.removeprefix("timm/"))
    if not (file := hub_file(name, weights, "preprocessor_config.json")).exists():
        raise ReplaybenchError(f"{file} must say what input {name} takes. Copy it from the hub.")
    said = json.loads(file.read_bytes())
    size: Any = (said.get("do_center_crop") and said.get("crop_size")) or said.get("size", 224)
    interpolation = "bicubic" if said.get("resample") == BICUBIC else "bilinear"
    side = size if isinstance(size, int) else min(size.values())
    return ModelInput(side, tuple(said["image_mean"]), tuple(said["image_std"]), interpolation)


@functools.cache
def _of_timm(name: str) -> ModelInput:
    import timm

    if not timm.is_model(name) or not (said := timm.get_pretrained_cfg(name)):
        raise unknown("timm model", name, timm.list_models())
    return ModelInput(said.input_size[-1], tuple(said.mean), tuple(said.std), said.interpolation)
