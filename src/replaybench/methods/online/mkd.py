"""Momentum knowledge distillation (Michel et al., arXiv 2309.02870), around any replay method.

A moving average of the model teaches it, and their mean predicts. As in the authors' code, the
teacher starts near zero and normalises by each batch. That code's ER and DER++ skip the run's first
batch, and we take that one step more. Its ER-ACE masks every unseen class whose number is not below
the batch size, and we keep the host's mask. Its DER++ is ours with `der_pp.draws: independent`.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from replaybench.declare import About, BaseOptions
from replaybench.extend import Batch, Examples, Method, cross_entropy

ABOUT = About("MKD", host="er", needs_images=True, augments=True, public_api=True, colour="#8c564b")
EARLY_BATCHES = 10  # the code's bias correction of the average advances once per this many batches


class Options(BaseOptions):
    """MKD's hyperparameters."""

    rate: float = Field(default=0.01, gt=0, lt=1)
    """The paper's alpha: how far the teacher moves towards the model in a step."""
    weight: float = Field(default=5.5, ge=0)
    """The weight of the distillation loss."""
    temperature: float = Field(default=4.0, gt=0)


def divergence(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Return T^2 KL(teacher || student) at temperature T, for logits [n, K]."""
    softened = (student / temperature).log_softmax(1), (teacher / temperature).softmax(1)
    return temperature**2 * functional.kl_div(*softened, reduction="batchmean")


class MKD(Method):
    """A wrapper that adds distillation from a moving average to its host method."""

    def setup(self) -> None:
        """Set up the host, and make the teacher."""
        super().setup()
        self.teacher, self.arrived, self.place = self.frozen_copy().train(), 0, (-1, -1)
        self.mean: Any = None
        self.move_teacher(keep=0)

    def learn(self, batch: Batch) -> Tensor | None:
        """Count the samples that have arrived, and let the host learn."""
        if self.place != (place := (self.segment.index, self.position.step)):  # it is no repeat
            self.place, self.arrived = place, self.arrived + len(batch)
        return super().learn(batch)

    def update(self, loss: Callable[..., Any], *arguments: Any, **named: Any) -> Tensor | None:
        """Take the host's step, adding MKD's loss on its last replay batch and the incoming one."""
        incoming, *replayed = (each for each in arguments if isinstance(each, Batch))
        both = replayed[-1] + incoming if replayed else incoming
        views = both.view("simclr"), both.plain()
        taught = functools.wraps(loss)(functools.partial(self.taught, loss))
        return super().update(taught, *views, *arguments, **named)

    def taught(self, loss: Any, view: Examples, plain: Examples, *arguments: Any) -> Any:
        """Return the host's `loss` + CE(view) + weight * the mean divergence of both views.

        The teacher sees the augmented `view`. If the host is ER, its own loss is left out.
        """
        if self.options.host == "er":
            result, (viewed, seen) = 0, self.model.logits_apart(view, plain)
        else:
            result, (seen, viewed) = loss(*arguments), self.model.logits_apart(plain, view)
        with torch.no_grad():
            target = self.teacher(view.x)
        gap = sum(divergence(each, target, self.options.temperature) for each in (viewed, seen)) / 2
        self.log(distillation=gap)
        own = cross_entropy(viewed, view.y) + self.options.weight * gap
        return (result[0] + own, result[1]) if isinstance(result, tuple) else result + own

    def after_update(self) -> None:
        """Move the teacher towards the model, and discard the cached mean of the two."""
        super().after_update()
        self.move_teacher(keep=1 - self.options.rate)
        self.mean = None

    @torch.no_grad()
    def move_teacher(self, keep: float) -> None:
        """Set teacher = keep * teacher + share * model, where share is the corrected rate."""
        rate = self.options.rate
        spans = self.arrived // (EARLY_BATCHES * self.settings.batch_size)
        share = rate / (1 - rate ** max(1, spans))
        networks = self.teacher, self.model
        moving = (each.head if self.settings.freeze_backbone else each for each in networks)
        teacher, student = (list[Tensor](each.parameters()) for each in moving)
        torch._foreach_mul_(teacher, keep)
        torch._foreach_add_(teacher, student, alpha=share)

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Within this context, `self.model` is the mean of the student's and teacher's weights."""
        if self.mean is None:
            self.mean = self.frozen_copy()
            for mean, taught in zip(self.mean.parameters(), self.teacher.parameters(), strict=True):
                mean.add_(taught).div_(2)
        student, self.model = self.model, self.mean
        try:
            yield
        finally:
            self.model = student

    def prepare_to_predict(self) -> None:
        """Let the host prepare, with the averaged model."""
        with self.averaged():
            super().prepare_to_predict()

    def predict(self, x: Tensor) -> Tensor:
        """Return the host's scores [n, K], from the averaged model."""
        with self.averaged():
            return super().predict(x)

    def export(self) -> Any:
        """Return what the host exports of the averaged model."""
        with self.averaged():
            return super().export()
