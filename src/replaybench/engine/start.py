"""The weights that a run starts from: its own, a file's, or those of its parent run."""

from pathlib import Path

import torch

from replaybench.config.parents import has_host, inherited_segments
from replaybench.config.project import WEIGHTS, task_file
from replaybench.core.method import Method
from replaybench.data.features import Features
from replaybench.data.image_hashes import ImageHashes
from replaybench.engine.pretrained_tensors import Pretrained, read_weights
from replaybench.engine.weights import model_part, rebuilt
from replaybench.models.classifier import Classifier
from replaybench.plugins import registry
from replaybench.plugins.loader import PluginModules
from replaybench.settings import Settings, sizes


class AlreadyTrained(Method):
    """Stands in for the method in a run that reads all its models from its parent's files."""

    def begin_segment(self) -> None:
        """Mark the task's classes as seen."""
        self.seen |= self.segment.classes


class StartingWeights:
    """Makes a run's initial model.

    Args:
        settings: The run's settings.
        parent: The folder of the run that this one starts from, if it has one.
        segments: The number of segments in the stream.
    """

    def __init__(self, settings: Settings, parent: Path | None, segments: int):
        self.settings = settings
        self.parent = parent
        self.from_host = has_host(settings)
        """Whether the parent did all the training, and this run only adapts at test time."""
        self.pretrained: Pretrained | None = None
        self.trained_on: ImageHashes = {}
        """The images that the starting weights were trained on, where that is known."""
        self.inherited = inherited_segments(settings, segments)
        """How many of the first segments the parent has trained."""

    def model(self, classes: int, features: Features | None) -> Classifier:
        """Return the initial model: new, pretrained, or with a file's or the parent's weights."""
        s = self.settings
        file = self.parent / WEIGHTS if self.parent else None
        if file is None and s.backbone_weights and not sizes.is_downloaded(s.backbone):
            file = Path(s.backbone_weights)
        if file is None:
            if features and s.backbone == sizes.CACHED:
                return Classifier(s, classes, {"dimension": features.vectors.shape[1]})
            model = Classifier(s, classes)
            self.pretrained = Pretrained.of(s, model) if s.is_pretrained else None
            return model
        weights, about = read_weights(file)
        self.trained_on = about.get("trained_on", {})
        model = Classifier(s, classes, about.get("shape") if self.parent else None)
        if "pretrained" in about:
            self.pretrained = Pretrained.left_out_of(about["pretrained"])
        if self.from_host:
            return model
        model.start_from(weights, str(file))
        if self.inherited:
            with torch.no_grad():
                model.head.weight.copy_(weights["head.weight"])
        return model

    def begin_segment(self, model: Classifier, segment: int) -> None:
        """If the parent did all the training, load its weights from the end of this segment."""
        if self.from_host and self.parent:
            weights, about = read_weights(self.parent / task_file(segment))
            if "segment" not in about or not registry.method_of(self.settings).uses_public_api:
                model.load_state_dict(model_part(weights))
                return
            # A user's method may have changed the layers, so the whole model is replaced.
            device, meter = model.head.weight.device, model.meter
            changed = rebuilt(weights, about, PluginModules.active).export()
            vars(model).update(vars(changed.to(device)))
            model.backbone.meter = meter
