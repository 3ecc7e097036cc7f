"""The built-in backbones' dimensions. The planner reads these, so there is no torch here."""

from typing import NamedTuple

CACHED = "features"
"""The backbone whose features are a frozen encoder's cached output."""
FLATTEN = "flatten"
"""The backbone whose features are the pixels."""


class ResNetSize(NamedTuple):
    """The dimensions of a ResNet. `width` is the channels of its first stage."""

    width: int
    window: int | None
    """The side of the last average pooling; None for global pooling."""
    blocks: int = 2
    """Residual blocks per stage."""


class ViTSize(NamedTuple):
    """The dimensions of a vision transformer, and of its decoder for masked reconstruction."""

    patch: int
    width: int
    blocks: int
    heads: int
    decoder_width: int
    decoder_blocks: int
    decoder_heads: int
    mlp_ratio: float = 4
    eps: float = 1e-6
    layer_scale: bool = False
    learned_positions: bool = False
    standardised: bool = True
    """Whether the decoder predicts normalised patches, as MAE's `norm_pix_loss`."""


RESNETS = {
    "tiny_resnet18": ResNetSize(8, 4),
    "reduced_resnet18": ResNetSize(20, 4),
    "resnet18": ResNetSize(64, None),
    "narrow_resnet10": ResNetSize(16, None, 1),
}
VITS = {
    "vit_nano": ViTSize(
        patch=4, width=32, blocks=2, heads=2, decoder_width=16, decoder_blocks=1, decoder_heads=2
    ),
    "vit_micro": ViTSize(
        patch=8, width=128, blocks=4, heads=4, decoder_width=64, decoder_blocks=1, decoder_heads=2
    ),
    "vit_mini": ViTSize(
        patch=4, width=192, blocks=6, heads=3, decoder_width=96, decoder_blocks=2, decoder_heads=3
    ),
    "vit_base": ViTSize(
        patch=16,
        width=768,
        blocks=12,
        heads=12,
        decoder_width=512,
        decoder_blocks=8,
        decoder_heads=16,
    ),
}
BUILT_IN = (*RESNETS, "slim_resnet", *VITS, CACHED, FLATTEN)
NARROW_RESNETS = "tiny_resnet18", "reduced_resnet18", "narrow_resnet10", "slim_resnet"
NARROW = (*NARROW_RESNETS, "vit_nano", "pixels", CACHED, FLATTEN)
"""Backbones and encoders whose layers are too small to gain from bf16."""


def is_downloaded(name: str) -> bool:
    """Return whether a backbone comes from timm or from Hugging Face's hub."""
    return "/" in name


def from_timm(name: str) -> bool:
    """Return whether a backbone is a timm model."""
    return name.startswith("timm/")


def from_hub(name: str) -> bool:
    """Return whether a backbone is a ViT in the format of Hugging Face's `transformers`."""
    return "/" in name and not from_timm(name) and ":" not in name  # timm's own hub names have one


def is_vit(name: str) -> bool:
    """Return whether a backbone is a built-in vision transformer, or one from the hub."""
    return name in VITS or from_hub(name)
