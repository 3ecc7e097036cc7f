"""Make the backbone that a run's settings name."""

from typing import Any

from replaybench.models.backbone import Backbone, Cached, Flatten, allow_single_values
from replaybench.models.resnet import ResNet
from replaybench.models.slim import DropoutSeeds, SlimResNet
from replaybench.models.zoo import Timm, loading, timm_model
from replaybench.plugins import registry
from replaybench.settings import Settings, sizes

Shape = dict[str, Any]
"""What the settings do not say of a backbone. With it, one is rebuilt with nothing fetched."""


def build_backbone(
    settings: Settings, shape: Shape | None, dropout_seeds: DropoutSeeds
) -> tuple[Backbone, Shape]:
    name, side, weights = settings.backbone, settings.side, settings.backbone_weights
    fetch = shape is None and settings.pretrained
    if name in sizes.RESNETS:
        return ResNet(sizes.RESNETS[name], side), {}
    if name == "slim_resnet":
        return SlimResNet(dropout_seeds), {}
    if name == sizes.CACHED:
        assert shape is not None
        return Cached(shape["dimension"]), shape
    if part := registry.every("backbone").get(name):
        own = part.load(Backbone)(side, part.options_for(settings))
        allow_single_values(own)
        return own, {}
    if name == sizes.FLATTEN:
        return Flatten(side), {}
    if sizes.is_vit(name):
        with loading("backbone", name, weights):
            return _transformer(settings, shape, fetch)
    with loading("backbone", name, weights):
        return Timm(timm_model("backbone", name, side, weights, fetch), name, side), {}


def _transformer(s: Settings, shape: Shape | None, fetch: bool) -> tuple[Backbone, Shape]:
    from replaybench.models.hub import Checkpoint  # these import timm, which takes seconds
    from replaybench.models.prompts import Prompted
    from replaybench.models.vit import ViT

    checkpoint = Checkpoint(s.backbone, s.backbone_weights)
    size = sizes.ViTSize(**shape) if shape else sizes.VITS.get(s.backbone) or checkpoint.size()
    vit = ViT(size, s.side, s.pooling, s.decoder)
    if fetch and sizes.from_hub(s.backbone):
        checkpoint.fill(vit)
    if s.prompt_pool:
        return Prompted(vit, s.prompt_pool, s.prompt_length, s.prompt_count), size._asdict()
    return vit, size._asdict()
