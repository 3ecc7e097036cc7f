"""The masked autoencoder's loss (He et al., arXiv 2111.06377), and its optimiser's groups."""

from typing import Any

import numpy as np
from torch import Tensor

from replaybench.declare import Settings
from replaybench.models.classifier import Classifier

BETAS = (0.9, 0.95)


def standardised(patches: Tensor) -> Tensor:
    """Give each patch's pixels, along the last axis, zero mean and unit variance."""
    return (patches - patches.mean(-1, True)) / (patches.var(-1, keepdim=True) + 1e-6).sqrt()


def draw_patches(count: int, model: Classifier, rng: np.random.Generator) -> np.ndarray:
    """Draw an order [count, N] of each image's N patches, of which the first stay visible."""
    vit: Any = model.backbone
    return rng.random((count, vit.across**2)).argsort(1)


def reconstruction_loss(model: Classifier, settings: Settings, x: Tensor, order: Tensor) -> Tensor:
    """Return the mean squared error over the patches that `order` hides."""
    vit: Any = model.backbone
    visible, hidden = order.tensor_split([settings.visible(order.shape[1])], 1)
    target = vit.patches(x).take_along_dim(hidden[..., None], 1)
    target = standardised(target) if vit.size.standardised else target
    return (vit(x, visible, hidden) - target).square().mean()


def layer_groups(model: Classifier, settings: Settings, decay: float) -> list[dict[str, Any]]:
    """Return optimiser groups whose rates fall by `decay` with each layer below the head.

    Vectors, such as biases and tokens, have no weight decay.
    """
    groups: dict[tuple[int, bool], list[Tensor]] = {}
    for name, weight in model.named_parameters():
        depth = model.backbone.depth_below_head(name.removeprefix("backbone.")) if decay < 1 else 0
        groups.setdefault((depth, weight.ndim > 1), []).append(weight)
    return [
        {
            "params": own,
            "lr": settings.lr * decay**depth,
            "weight_decay": settings.weight_decay if wide else 0.0,
        }
        for (depth, wide), own in groups.items()
    ]
