"""The weights that a run starts from: its own, a file's, or those of its parent run."""

from pathlib import Path

import torch

from replaybench.data.features import Features
from replaybench.engine import state
from replaybench.methods.base import Method
from replaybench.models.classifier import Classifier
from replaybench.models.sizes import CACHED
from replaybench.plan.parents import parent_role
from replaybench.plan.project import WEIGHTS, task_file
from replaybench.plan.settings import Settings


class Finished(Method):
    """Stands for a host, all of whose training is read from its checkpoints."""

    def begin_segment(self) -> None:
        self.seen |= self.segment.classes


class Origin:
    def __init__(self, settings: Settings, parent: Path | None):
        self.settings, self.parent, self.role = settings, parent, parent_role(settings)
        self.is_host = self.role == "host"

    def segments(self, count: int) -> int:
        """How many of the stream's segments the parent has trained."""
        return count if self.is_host else int(self.role == "first_task")

    def model(self, classes: int, features: Features | None) -> Classifier:
        s, file = self.settings, self.parent / WEIGHTS if self.parent else None
        if file is None and s.backbone_weights and "/" not in s.backbone:
            file = Path(s.backbone_weights)
        if file is None:
            width = {"dimension": features.vectors.shape[1]} if features else None
            return Classifier(s, classes, width if s.backbone == CACHED else None)
        weights, about = state.load_weights(file)
        model = Classifier(s, classes, about.get("shape") if self.parent else None)
        if not self.is_host:
            model.start_from(weights, str(file))
        if self.role == "first_task":
            with torch.no_grad():
                model.head.weight.copy_(weights["head.weight"])
        return model

    def begin_segment(self, model: Classifier, segment: int) -> None:
        if self.is_host and self.parent:
            model.load_state_dict(state.load_weights(self.parent / task_file(segment))[0])
