"""Adaptive Retention and Correction (Chen et al., arXiv 2405.14318).

Confident guesses of old classes retrain the head; doubtful guesses of the newest task are handed
to an earlier one. The paper retains only old classes and moves only the head; its code does
neither, which the options offer. Unlike that code, we use the real task boundaries.
"""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from replaybench.core.adapter import Adapter, Arrival, Outcome
from replaybench.core.losses import entropy
from replaybench.declare import About, BaseOptions, OnlyIf, Settings
from replaybench.plugins.registry import method_of


def refuse(settings: Settings, classes: int) -> str | None:
    """Return an error message if prompts should adapt and the model has none."""
    prompted = settings.prompt_pool or "prompts" in method_of(settings).about.provides
    if settings.options["arc.adapt_prompts"] and not prompted:
        return "'arc.adapt_prompts' needs a host with prompts. Use a method with a 'prompt_pool'."
    return None


ABOUT = About("ARC", refuse=refuse, tiny={"arc.beta": 0.3})


class Options(BaseOptions):
    """ARC's hyperparameters, and the switches of its ablations."""

    beta: float = Field(default=0.8, ge=0, le=1, title="Beta")
    """The confidence above which a prediction is retained."""
    gamma: float = Field(default=1.0, ge=0, title="Gamma")
    """The relative confidence below which a prediction of the newest task is corrected."""
    tau: float = Field(default=1.1, ge=1)
    """The temperature that is applied once for each task of a task's age."""
    retain_on: Literal["past", "all"] = "past"
    loss: Literal["both", "cross_entropy", "entropy"] = "both"
    soften: bool = False
    """Smooth the pseudo-label, to 0.9 on the prediction."""
    relative: bool = True
    """Compare gamma with the confidence over that among old classes, not with the confidence."""
    adapt_prompts: bool = False
    prompt_lr: Annotated[float, OnlyIf(adapt_prompts=True)] = Field(default=5e-4, gt=0)


def detect(z: Tensor, ends: list[int], options: Options) -> tuple[Tensor, Tensor]:
    """Return masks [n] of the images to retain and of those to correct.

    z holds logits [n, classes seen]. `ends` has the number of classes seen after each task.
    """
    old = [0, *ends][-2]
    confidence, guess = z.softmax(1).max(1)
    retained = (confidence > options.beta) & ((guess < old) | (options.retain_on == "all"))
    if old == 0:
        return retained, torch.zeros_like(retained)
    ratio = confidence / z[:, :old].softmax(1).amax(1) if options.relative else confidence
    return retained, (guess >= old) & (ratio < options.gamma)


def task_scores(z: Tensor, ends: list[int], tau: float) -> Tensor:
    """Return each task's score [n, tasks]: its best softmax among itself and earlier tasks.

    The logits are divided by `tau` to the power of the task's age.
    """
    spans = enumerate(zip([0, *ends], ends, strict=False), 1)
    odds = [
        (z[:, :end] / tau ** (len(ends) - task)).softmax(1)[:, start:]
        for task, (start, end) in spans
    ]
    return torch.stack([own.amax(1) for own in odds], 1)


def corrected(z: Tensor, ends: list[int], tau: float) -> Tensor:
    """Mask the logits of the classes after the best-scoring task. A tie goes to the later one."""
    best = len(ends) - 1 - task_scores(z, ends, tau).flip(1).argmax(1)
    limits = torch.tensor(ends, device=z.device)[best]
    return z.masked_fill(torch.arange(z.shape[1], device=z.device) >= limits[:, None], -torch.inf)


def retention_loss(z: Tensor, options: Options) -> Tensor:
    """Return the cross-entropy with the predicted labels, the mean entropy, or their sum."""
    classes = z.shape[1]
    smoothing = 0.1 * classes / (classes - 1) if options.soften else 0.0  # 0.9 on the guess
    sharpen = functional.cross_entropy(z, z.argmax(1), label_smoothing=smoothing)
    if options.loss == "both":
        return sharpen + entropy(z).mean()
    return sharpen if options.loss == "cross_entropy" else entropy(z).mean()


class ARC(Adapter):
    """Test-time retention of old classes, and correction of the bias towards the newest task."""

    options: Options
    detectors = {  # a retained image should be rightly classified, and a corrected one be old
        "retention": lambda scores, labels, ends: scores.argmax(1) == labels,
        "correction": lambda scores, labels, ends: labels < [0, *ends][-2],
    }

    def setup(self) -> None:
        """Make the optimiser for the head and, with `adapt_prompts`, for the prompts."""
        self.move(self.model.head.parameters(), adam=hasattr(self.model.backbone, "prompts"))
        if self.options.adapt_prompts:
            prompts = self.model.get_parameter("backbone.prompts").requires_grad_()
            self.optimizer.add_param_group({"params": [prompts], "lr": self.options.prompt_lr})

    def predict(self, batch: Arrival) -> Outcome:
        """Score the batch, take a step on the retained images, and correct the doubtful ones."""
        z = self.logits(batch.x)
        scores = z.detach()
        retained, doubtful = detect(scores, self.ends, self.options)
        if retained.any():
            self.descend(retention_loss(z[retained], self.options))
        if doubtful.any():
            scores = torch.where(
                doubtful[:, None], corrected(scores, self.ends, self.options.tau), scores
            )
        return Outcome(scores, {"retention": retained, "correction": doubtful})
