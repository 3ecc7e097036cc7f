"""Frozen encoders. Weights that cannot be had are an error: random ones are never used."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.config.model_inputs import TORCHVISION_ENCODER, model_input
from replaybench.errors import ReplaybenchError
from replaybench.models.precision import chosen_precision, gpu_arithmetic
from replaybench.models.pretrained import revision
from replaybench.models.products import WideProducts
from replaybench.models.weights_file import matching, read_tensors, without_prefix
from replaybench.models.zoo import loading, require_whole_patches, timm_model
from replaybench.settings.sizes import from_hub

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
        load = {"pixels": _pixels, TORCHVISION_ENCODER: _inception}.get(name)
        with loading("encoder", name, weights):
            model = (load or (_hub if from_hub(name) else _timm))(name, side, weights)
            own = model_input(name, weights)
        self.revision = None if weights else revision(name)
        self.model = model.eval().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.side, self.interpolation = side or own.side, own.interpolation
        if resize == "bilinear":
            self.interpolation = resize
        self.as_pillow, self.enlarged = resize != "pytorch", int(self.side / crop)
        moments = [[0.0] * 3, [1.0] * 3] if normalize == "unit" else [own.mean, own.std]
        self.mean, self.std = torch.tensor(moments, device=device)[..., None, None]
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
            with gpu_arithmetic(self.precision), halved, WideProducts():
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


def _pixels(name: str, side: int | None, weights: str | None) -> nn.Module:
    return nn.Flatten()


def _inception(name: str, side: int | None, weights: str | None) -> nn.Module:
    from torchvision import models

    if weights is None:
        model = models.inception_v3(weights=models.Inception_V3_Weights.IMAGENET1K_V1)
    else:
        model = models.inception_v3(transform_input=True, init_weights=False)
    model.fc, model.AuxLogits = nn.Identity(), None
    if weights:
        with matching(("fc.", "AuxLogits.")):
            model.load_state_dict(without_prefix(read_tensors(weights), model.state_dict().keys()))
    return model


def _timm(name: str, side: int | None, weights: str | None) -> nn.Module:
    return timm_model("encoder", name, side, weights)


def _hub(name: str, side: int | None, weights: str | None) -> nn.Module:
    """The class token."""
    from replaybench.models.hub import Checkpoint
    from replaybench.models.vit import ViT

    size, side = (
        (checkpoint := Checkpoint(name, weights)).size(),
        side or model_input(name, weights).side,
    )
    require_whole_patches("encoder", size.patch, side)
    checkpoint.fill(model := ViT(size, side, "class", decoder=False))
    return model
