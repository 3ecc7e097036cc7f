"""CoTTA (Wang et al., arXiv 2203.13591), in its ImageNet version, with the run's augmentation."""

import copy

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from replaybench.adapters.tent import normalise_by_batch
from replaybench.core.adapter import Adapter, Arrival, Outcome
from replaybench.declare import About, BaseOptions

ABOUT = About(
    "CoTTA",
    needs_images=True,
    augments=True,
    passes=5,
    tiny={"cotta.confidence": 0.2, "cotta.views": 2, "stop_after_task": 3},
)


class Options(BaseOptions):
    """CoTTA's hyperparameters."""

    average: float = Field(default=0.999, ge=0, le=1)
    """What the teacher keeps of itself at each step."""
    confidence: float = Field(default=0.1, ge=0, le=1)
    """Below this mean confidence of the original model, the teacher sees augmentations."""
    views: PositiveInt = 32
    """The number of those augmentations."""
    restore: float = Field(default=0.001, ge=0, le=1)
    """The probability that a weight is reset to the original model's at each step."""


def symmetric_cross_entropy(first: Tensor, second: Tensor) -> Tensor:
    """Return the mean of the two cross-entropies between two sets of logits [n, K]."""
    one = functional.cross_entropy(first, second.softmax(1))
    return (one + functional.cross_entropy(second, first.softmax(1))) / 2


class CoTTA(Adapter):
    """Continual test-time adaptation towards a moving-average teacher."""

    options: Options

    def setup(self) -> None:
        """Switch to batch statistics, copy the teacher and the original, and train all weights."""
        normalise_by_batch(self.model)
        self.teacher, self.original = copy.deepcopy(self.model), copy.deepcopy(self.model)
        self.move(self.model.parameters())

    def predict(self, batch: Arrival) -> Outcome:
        """Return the teacher's scores, after a step of the student towards them."""
        own = self.options
        with torch.no_grad():
            unsure = self.logits(batch.x, self.original).softmax(1).amax(1).mean() < own.confidence
            views = (batch.augmented() for _ in range(own.views)) if unsure else [batch.x]
            taught = torch.stack([self.logits(x, self.teacher) for x in views]).mean(0)
        if torch.is_grad_enabled():
            self.descend(symmetric_cross_entropy(self.logits(batch.x), taught))
            self.follow()
        return Outcome(taught)

    @torch.no_grad()
    def follow(self) -> None:
        """Move the teacher towards the student, and restore random weights of the student."""
        models = self.model, self.teacher, self.original
        for student, teacher, original in zip(*(m.parameters() for m in models), strict=True):
            teacher.lerp_(student, 1 - self.options.average)
            student.copy_(
                torch.where(torch.rand_like(student) < self.options.restore, original, student)
            )
