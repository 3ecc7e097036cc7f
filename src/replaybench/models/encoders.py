"""Frozen encoders, which turn images into features. They never fall back on random weights."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.config.model_inputs import TORCHVISION_ENCODER, model_input
from replaybench.errors import ReplaybenchError
from replaybench.models.onednn import OneDnnLinear
from replaybench.models.precision import chosen_precision, gpu_arithmetic
from replaybench.models.pretrained import revision
from replaybench.models.weights_file import matching, read_tensors, without_prefix
from replaybench.models.zoo import loading, require_whole_patches, timm_model
from replaybench.settings.sizes import from_hub

PIXELS_PER_BATCH = 64 * 128**2


class Encoder:
    """A frozen pretrained network with its preprocessing.

    Args:
        name: "pixels", torchvision's "inception_v3", a timm model or a transformer on the hub.
        side: The side of the network's input, or None for the model's own.
        weights: A local file to load instead of downloading.
        device: "cpu" or "cuda".
        precision: A value of the setting `encoder_precision`.
        normalize: "own" for the model's mean and deviation, or "unit" for pixels from 0 to 1.
        resize: "own" for the model's interpolation or "bilinear", both as Pillow computes them; or
            "pytorch" for the model's interpolation as PyTorch computes it.
        crop: The central share of each side that is kept.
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
        with loading("encoder", name, weights):
            model = _network(name, side, weights)
            own = model_input(name, weights)
        self.revision = None if weights else revision(name)
        self.model = model.eval().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.side = side or own.side
        self.side_before_crop = int(self.side / crop)
        self.interpolation = "bilinear" if resize == "bilinear" else own.interpolation
        self.as_pillow = resize != "pytorch"
        moments = [[0.0] * 3, [1.0] * 3] if normalize == "unit" else [own.mean, own.std]
        self.mean, self.std = torch.tensor(moments, device=device)[..., None, None]
        self.batch = max(8, PIXELS_PER_BATCH // max(self.side, 128) ** 2)
        if device == "cuda":
            self.batch *= 8

    @torch.no_grad()
    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Encode uint8 images [n, height, width, 3] as float32 features [n, d]."""
        x = self.resized(torch.tensor(pixels, device=self.device).permute(0, 3, 1, 2))
        x = (x - self.mean) / self.std
        autocast = torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16")
        try:
            with gpu_arithmetic(self.precision), autocast, OneDnnLinear():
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
        """Resize and crop uint8 [n, 3, height, width] to floats [n, 3, side, side] in [0, 1]."""
        side, mode = self.side_before_crop, self.interpolation
        if self.as_pillow:  # which scales rows and then columns, and keeps whole grey levels
            for size in (x.shape[2], side), (side, side):
                x = functional.interpolate(x.float(), size, mode=mode, antialias=True)
                x = (x + 0.5).floor_().clamp_(0, 255)
            x = x / 255
        else:
            x = functional.interpolate(x / 255, side, mode=mode, antialias=x.shape[-1] > side)
        margin = round((side - self.side) / 2)
        middle = slice(margin, margin + self.side)
        return x[..., middle, middle].clamp(0, 1)


def _network(name: str, side: int | None, weights: str | None) -> nn.Module:
    if name == "pixels":
        return nn.Flatten()
    if name == TORCHVISION_ENCODER:
        return _inception(weights)
    if from_hub(name):
        return _hub_transformer(name, side, weights)
    return timm_model("encoder", name, side, weights)


def _inception(weights: str | None) -> nn.Module:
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


def _hub_transformer(name: str, side: int | None, weights: str | None) -> nn.Module:
    from replaybench.models.hub import Checkpoint
    from replaybench.models.vit import ViT

    checkpoint = Checkpoint(name, weights)
    size = checkpoint.size()
    side = side or model_input(name, weights).side
    require_whole_patches("encoder", size.patch, side)
    model = ViT(size, side, pooling="class", decoder=False)
    checkpoint.fill(model)
    return model
