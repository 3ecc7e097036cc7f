"""A pool of learned prompts for a frozen transformer (Wang et al., arXiv 2112.08654).

Any method can train it, through the settings `prompt_pool`, `prompt_length` and `prompt_count`.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.models.backbone import Backbone


class Prompted(Backbone):
    """A frozen ViT with `pool` prompts of `length` tokens each, of which an image gets `count`.

    `vit` is a `ViT` or a `Timm` backbone. Its `encode` places the prompts after the class token.
    """

    executions = ("eager", "compiled", "captured")

    def __init__(self, vit: Any, pool: int, length: int, count: int):
        super().__init__()
        self.vit = vit.requires_grad_(False)
        self.count, self.dimension = count, vit.dimension
        self.prompts = nn.Parameter(2 * torch.rand(pool, length, vit.dimension) - 1)
        self.keys = nn.Parameter(2 * torch.rand(pool, vit.dimension) - 1)

    def pretrained_network(self) -> nn.Module:
        """Return the transformer without the prompts."""
        return self.vit

    def forward(self, x: Tensor, with_cosines: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        """Return features [n, d]: the mean output at the prompts whose keys best match the image.

        With `with_cosines`, also return the cosines [n, count] between each image's query (its
        class token without prompts) and the chosen keys.
        """
        with torch.no_grad():
            queries = self.vit.encode(x)[:, 0]
        cosines = functional.normalize(queries) @ functional.normalize(self.keys).T
        chosen = cosines.topk(self.count).indices
        if self.training:  # the batch votes on one set of prompts; in testing, each image chooses
            votes = torch.zeros_like(cosines).scatter(1, chosen, 1).sum(0)
            chosen = votes.argsort(descending=True, stable=True)[: self.count].expand_as(chosen)
        prompts = self.prompts[chosen].flatten(1, 2)
        features = self.vit.encode(x, prompts=prompts)[:, 1 : 1 + prompts.shape[1]].mean(1)
        return (features, cosines.gather(1, chosen)) if with_cosines else features
