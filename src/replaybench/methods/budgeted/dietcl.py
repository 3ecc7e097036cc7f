"""DietCL (Zhang et al., arXiv 2404.12766): few labels, a fixed budget, and unlabelled images.

A joint stage learns from unlabelled, current and stored images; what is left of the budget goes to
the buffer alone. Batches are shared 40:30:30, as in the code. Unlike the code, a stream split by
time gets the true mask, and a full buffer is trimmed at random rather than by class.
"""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from replaybench.core.batches import Batch
from replaybench.declare import BaseOptions, OnlyIf
from replaybench.methods.budgeted.budget import Budgeted
from replaybench.methods.budgeted.protocol import on_a_budget

ABOUT = on_a_budget(
    "DietCL",
    fixed={"decoder": True},
    colour="#c51b7d",
    tiny={"dietcl.threshold": 2, "dietcl.alpha": 1, "budget.mixing": True},
)


class Options(BaseOptions):
    """DietCL's hyperparameters, and the switches of its ablations."""

    alpha: float = Field(default=50.0, ge=0)
    """The weight of reconstruction, L_r."""
    threshold: Annotated[PositiveInt | None, OnlyIf(balanced=True)] = Field(400, title="Threshold")
    """The most steps of the joint stage. None is the code's rule: four fifths of the budget."""
    shares: Literal["code", "paper"] = "code"
    """Share a batch 40:30:30 as the code does, or in thirds as the paper does."""
    masked: bool = True
    """Restrict the current images' softmax to their own task's classes."""
    balanced: bool = True
    """Draw evenly from all tasks, this one included, and have a buffer stage."""


def shares(size: int, rule: str, unlabelled: bool, first: bool) -> tuple[int, int, int]:
    """Return how many unlabelled, current and stored images a batch of `size` has."""
    hidden = 0
    if unlabelled:
        hidden = 2 * size // 5 if rule == "code" else size // 3
    stored = 0 if first else (size - hidden) // 2
    return hidden, size - hidden - stored, stored


def joint_steps(steps: int, threshold: int | None) -> int:
    """Return how many of a task's steps the joint stage takes."""
    return min(steps, threshold or 4 * steps // 5)


class DietCL(Budgeted):
    """Joint training on three sources, and then fine-tuning on the buffer."""

    options: Options

    def learn(self, batch: Batch) -> None:
        """Take a joint step or, after the threshold, a buffer step at a tenth of the rate."""
        own, size, first = self.options, self.settings.batch_size, self.segment.index == 0
        joint = self.position.steps
        if own.balanced and not first:
            joint = joint_steps(joint, own.threshold)
        if self.position.step >= joint:
            self.follow_cosine(first=joint, peak=0.1)
            return self.train((self.draw_stored(size), self.seen))

        self.follow_cosine(end=joint)
        usable = own.alpha > 0 and len(self.segment.unlabelled) > 0
        hidden, current, stored = shares(size, own.shares, usable, first)
        self.train(
            (self.draw_current(current), self.segment.classes if own.masked else self.seen),
            (self.draw_stored(stored), self.seen),
            unlabelled=self.draw_unlabelled(hidden),
            alpha=own.alpha,
        )

    def draw_stored(self, count: int) -> Batch:
        """Draw evenly from all tasks or, without `balanced`, from earlier tasks' images."""
        if self.options.balanced:
            return self.draw_evenly(count, self.stored_tasks)
        return self.draw_earlier(count)
