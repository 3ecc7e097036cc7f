"""What a project's own method, selector or backbone is built from. See docs/own-method.md."""

from replaybench.batches import Batch, Examples
from replaybench.memory.buffer import Buffer
from replaybench.memory.staged import Staged
from replaybench.methods.base import Method
from replaybench.methods.losses import cross_entropy
from replaybench.models.backbone import Backbone

__all__ = ["Backbone", "Batch", "Buffer", "Examples", "Method", "Staged", "cross_entropy"]
