"""The built-in backbones' dimensions. The planner reads these, so there is no torch here."""

from typing import NamedTuple

CACHED = "features"
"""The backbone that is no network: the model reads a frozen encoder's stored output."""
FLATTEN = "flatten"
"""Nor is this one: the features are the pixels."""


class ResNetSize(NamedTuple):
    width: int
    window: int | None
    blocks: int = 2
    """Per stage."""


class ViTSize(NamedTuple):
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
    """Whether the decoder predicts each patch less its mean and over its deviation."""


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
NARROW = (
    *("tiny_resnet18", "reduced_resnet18", "narrow_resnet10", "slim_resnet"),
    *("vit_nano", "pixels", CACHED, FLATTEN),
)
"""Backbones and encoders whose layers are too small to gain from bf16."""


def is_downloaded(name: str) -> bool:
    return "/" in name


def from_timm(name: str) -> bool:
    return name.startswith("timm/")


def from_hub(name: str) -> bool:
    """A vision transformer in the format of Hugging Face's `transformers`."""
    return "/" in name and not from_timm(name) and ":" not in name  # timm's own hub names have one


def is_vit(name: str) -> bool:
    return name in VITS or from_hub(name)
