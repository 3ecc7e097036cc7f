"""The base classes and losses that plugins are built from. See docs/extending.md."""

from replaybench.core.adapter import Adapter, Arrival, Outcome
from replaybench.core.augment import Augmentation
from replaybench.core.batches import Batch, Examples
from replaybench.core.buffer import Buffer
from replaybench.core.growing import Growing
from replaybench.core.losses import cross_entropy, distillation, supcon
from replaybench.core.method import Method
from replaybench.core.nearest_mean import NearestMean
from replaybench.core.probe import Probe
from replaybench.core.selector import Selector
from replaybench.core.staged import Staged
from replaybench.errors import ReplaybenchError
from replaybench.models.backbone import Backbone
from replaybench.streams.stream import Scenario

__all__ = [
    "Adapter",
    "Arrival",
    "Augmentation",
    "Backbone",
    "Batch",
    "Buffer",
    "Examples",
    "Growing",
    "Method",
    "NearestMean",
    "Outcome",
    "Probe",
    "ReplaybenchError",
    "Scenario",
    "Selector",
    "Staged",
    "cross_entropy",
    "distillation",
    "supcon",
]
