"""Build the backbone that a run's settings name."""

from typing import Any

from replaybench.models.backbone import Backbone, Cached, Flatten, allow_single_values
from replaybench.models.prompts import Prompted
from replaybench.models.resnet import ResNet
from replaybench.models.slim import DropoutSeeds, SlimResNet
from replaybench.models.zoo import Timm, loading, timm_model
from replaybench.plugins import registry
from replaybench.settings import Settings, sizes
from replaybench.util.randomness import generator

Shape = dict[str, Any]
"""A backbone's dimensions, where the settings do not give them. It is saved with the weights."""


def build_backbone(settings: Settings, shape: Shape | None) -> tuple[Backbone, Shape]:
    """Return the backbone and its shape. Given a `shape`, nothing is downloaded or loaded."""
    backbone, shape = _network(settings, shape)
    if settings.prompt_pool:
        backbone = Prompted(
            backbone, settings.prompt_pool, settings.prompt_length, settings.prompt_count
        )
    return backbone, shape


def _network(settings: Settings, shape: Shape | None) -> tuple[Backbone, Shape]:
    name, side, weights = settings.backbone, settings.side, settings.backbone_weights
    load_weights = shape is None and settings.pretrained
    if name in sizes.RESNETS:
        return ResNet(sizes.RESNETS[name], side), {}
    if name == "slim_resnet":
        seed = int(generator(settings.seed, "dropout").integers(2**62))
        return SlimResNet(DropoutSeeds(seed)), {}
    if name == sizes.CACHED:
        assert shape is not None
        return Cached(shape["dimension"]), shape
    if plugin := registry.every("backbone").get(name):
        backbone = plugin.load(Backbone)(side, plugin.options_for(settings))
        allow_single_values(backbone)
        return backbone, {}
    if name == sizes.FLATTEN:
        return Flatten(side), {}
    with loading("backbone", name, weights):
        if sizes.is_vit(name):
            return _transformer(settings, shape, load_weights)
        return Timm(timm_model("backbone", name, side, weights, load_weights), name, side), {}


def _transformer(s: Settings, shape: Shape | None, load_weights: bool) -> tuple[Backbone, Shape]:
    from replaybench.models.hub import Checkpoint  # these import timm, which takes seconds
    from replaybench.models.vit import ViT

    checkpoint = Checkpoint(s.backbone, s.backbone_weights)
    if shape:
        size = sizes.ViTSize(**shape)
    else:
        size = sizes.VITS.get(s.backbone) or checkpoint.size()
    vit = ViT(size, s.side, s.pooling, s.decoder)
    if load_weights and sizes.from_hub(s.backbone):
        checkpoint.fill(vit)
    return vit, size._asdict()
