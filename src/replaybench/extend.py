"""What a project's own method, selector or backbone is built from. See docs/extending.md."""

from replaybench.core.batches import Batch, Examples
from replaybench.core.buffer import Buffer
from replaybench.core.growing import Growing
from replaybench.core.losses import cross_entropy, supcon
from replaybench.core.method import Method
from replaybench.core.nearest_mean import NearestMean
from replaybench.core.staged import Staged
from replaybench.models.backbone import Backbone

__all__ = [
    "Backbone",
    "Batch",
    "Buffer",
    "Examples",
    "Growing",
    "Method",
    "NearestMean",
    "Staged",
    "cross_entropy",
    "supcon",
]
