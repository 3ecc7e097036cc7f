"""Frozen encoders. Weights that cannot be had are an error: random ones are never used."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.errors import ReplaybenchError
from replaybench.models.precision import chosen_precision, gpu_arithmetic
from replaybench.models.pretrained import revision
from replaybench.models.zoo import loading, timm_model
from replaybench.spec.catalog import IMAGENET_MEAN, IMAGENET_STD
from replaybench.spec.sizes import from_hub

IMAGENET = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
PIXELS_PER_BATCH = 64 * 128**2


class Encoder:
    """`name` is "pixels", torchvision's "inception_v3", a timm model or a hub's transformer.

    By default, whole images are resized to `side`, with the model's own interpolation, mean and
    deviation. The arguments are the settings that start with `encoder`.
    """

    def __init__(
        self,
        name: str,
        side: int | None,
        weights: str | None,
        device: str,
        precision: str = "fp32",
        normalize: str = "own",
        resize: str = "own",
        crop: float = 1.0,
    ):
        self.name, self.device = name, torch.device(device)
        self.precision = chosen_precision(precision, name, device)
        load = {"pixels": _pixels, "inception_v3": _inception}.get(name)
        with loading("encoder", name, weights):
            model, config = (load or (_hub if from_hub(name) else _timm))(name, side, weights)
        if normalize == "unit":
            config = config | {"mean": [0.0] * 3, "std": [1.0] * 3}
        self.revision = None if weights else revision(name)
        self.model = model.eval().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.side, self.interpolation = side or config["input_size"][-1], config["interpolation"]
        if resize == "bilinear":
            self.interpolation = resize
        self.as_pillow, self.enlarged = resize != "pytorch", int(self.side / crop)
        self.mean, self.std = torch.tensor([config["mean"], config["std"]], device=device)[
            ..., None, None
        ]
        self.batch = max(8, PIXELS_PER_BATCH // max(self.side, 128) ** 2) * (
            8 if device == "cuda" else 1
        )

    @torch.no_grad()
    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 [n, height, width, 3] to float32 [n, d]."""
        x = self.resized(torch.tensor(pixels, device=self.device).permute(0, 3, 1, 2))
        x = (x - self.mean) / self.std
        halved = torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16")
        try:
            with gpu_arithmetic(self.precision), halved:
                features = self.model(x).float().cpu().numpy()
        except (RuntimeError, AssertionError) as error:
            raise ReplaybenchError(
                f"the encoder {self.name} failed on images of {self.side} px: {error!s:.200}. "
                "Try another 'encoder_size'."
            ) from error
        if not np.isfinite(features).all():
            raise ReplaybenchError(
                f"the encoder {self.name} gave values that are not finite. Check its weights."
            )
        return features

    def resized(self, x: Tensor) -> Tensor:
        """uint8 [n, 3, height, width] to [n, 3, side, side], from 0 to 1."""
        side, mode = self.enlarged, self.interpolation
        if self.as_pillow:  # which scales rows and then columns, and keeps whole grey levels
            for size in (x.shape[2], side), (side, side):
                x = functional.interpolate(x.float(), size, mode=mode, antialias=True)
                x = (x + 0.5).floor_().clamp_(0, 255)
            x = x / 255
        else:
            x = functional.interpolate(x / 255, side, mode=mode, antialias=x.shape[-1] > side)
        middle = slice(margin := round((side - self.side) / 2), margin + self.side)
        return x[..., middle, middle].clamp(0, 1)


Loaded = tuple[nn.Module, dict[str, Any]]


def _pixels(name: str, side: int | None, weights: str | None) -> Loaded:
    return nn.Flatten(), {
        "input_size": [8],
        "interpolation": "bilinear",
        "mean": [0.0] * 3,
        "std": [1.0] * 3,
    }


def _inception(name: str, side: int | None, weights: str | None) -> Loaded:
    from torchvision import models

    if weights is None:
        model = models.inception_v3(weights=models.Inception_V3_Weights.IMAGENET1K_V1)
    else:
        model = models.inception_v3(transform_input=True, init_weights=False)
        plain = Path(weights).suffix == ".safetensors"
        model.load_state_dict(
            safetensors.torch.load_file(weights)
            if plain
            else torch.load(weights, "cpu", weights_only=True)
        )
    model.fc = nn.Identity()
    return model, {"input_size": [299], "interpolation": "bilinear", **IMAGENET}


def _timm(name: str, side: int | None, weights: str | None) -> Loaded:
    import timm

    model = timm_model("encoder", name, side, weights)
    return model, timm.data.resolve_model_data_config(model)


def _hub(name: str, side: int | None, weights: str | None) -> Loaded:
    """The class token."""
    from replaybench.models.hub import Checkpoint
    from replaybench.models.vit import ViT

    checkpoint = Checkpoint(name, weights)
    checkpoint.fill(model := ViT(checkpoint.size(), side or 224, "class", decoder=False))
    inputs = checkpoint.read("preprocessor_config.json")
    return model, {
        "input_size": [224],
        "interpolation": "bicubic" if inputs.get("resample") == 3 else "bilinear",
        "mean": inputs["image_mean"],
        "std": inputs["image_std"],
    }
