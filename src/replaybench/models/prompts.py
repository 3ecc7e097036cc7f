"""L2P's pool of prompts before a frozen transformer (Wang et al., arXiv 2112.08654)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.models.backbone import Backbone
from replaybench.models.vit import ViT


class Prompted(Backbone):
    """The feature is the mean output at the prompts whose keys are nearest the image's query."""

    executions = ("eager", "compiled", "captured")

    def __init__(self, vit: ViT, pool: int, length: int, count: int):
        super().__init__()
        self.vit, self.count, self.dimension = vit.requires_grad_(False), count, vit.dimension
        self.prompts = nn.Parameter(2 * torch.rand(pool, length, vit.dimension) - 1)
        self.keys = nn.Parameter(2 * torch.rand(pool, vit.dimension) - 1)

    def forward(self, x: Tensor, with_cosines: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        with torch.no_grad():
            queries = self.vit.encode(x)[:, 0]
        cosines = functional.normalize(queries) @ functional.normalize(self.keys).T
        chosen = cosines.topk(self.count).indices
        if self.training:  # a batch shares its favourites; in testing, each image keeps its own
            votes = torch.zeros_like(cosines).scatter(1, chosen, 1).sum(0)
            chosen = votes.argsort(descending=True, stable=True)[: self.count].expand_as(chosen)
        prompts = self.prompts[chosen].flatten(1, 2)
        features = self.vit.encode(x, prompts=prompts)[:, 1 : 1 + prompts.shape[1]].mean(1)
        return (features, cosines.gather(1, chosen)) if with_cosines else features
