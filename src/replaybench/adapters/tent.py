"""TENT (Wang et al., arXiv 2006.10726): minimise entropy through the normalisation layers alone."""

from torch import nn

from replaybench.adapters.entropy_head import EntropyHead
from replaybench.declare import About
from replaybench.errors import ReplaybenchError
from replaybench.models.classifier import Classifier

ABOUT = About("TENT", needs_images=True, passes=2)
NORMS = nn.BatchNorm2d, nn.LayerNorm, nn.GroupNorm


def normalise_by_batch(model: Classifier) -> None:
    """Make BatchNorm use each test batch's statistics, and leave its running ones alone."""
    model.backbone.use_kernels(False)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().track_running_stats = False


class TENT(EntropyHead):
    """Test-time entropy minimisation by the normalisation layers' scales and shifts."""

    def setup(self) -> None:
        """Switch to batch statistics, and make the optimiser for the normalisation layers."""
        layers = [layer for layer in self.model.modules() if isinstance(layer, NORMS)]
        if not (weights := [weight for layer in layers for weight in layer.parameters()]):
            raise ReplaybenchError(
                f"{self.settings.backbone} has no normalisation layer for TENT to move. "
                "Use 'adapter: entropy_head'."
            )
        normalise_by_batch(self.model)
        self.move(weights)
