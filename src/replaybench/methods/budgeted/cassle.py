"""CaSSLe (Fini et al., arXiv 2112.04215) on a budget, as DietCL's paper describes its baseline.

Four fifths of each task's steps train Barlow Twins on the task's images, without their labels.
From the second task on, a predictor must also map the projections to those of the last task's
network. The other steps train one linear head for all classes, on the stored labelled images.

The losses and the extra layers are those of CaSSLe's code. DietCL's code has no CaSSLe, so the rest
is our reading: the optimiser is that of the other methods on a budget, the backbone is frozen while
the head learns, and the views are neither blurred nor solarised. Each step spends one batch of the
budget, with the second view and the teacher's passes charged. With `budget.micro_batch`, each
micro-batch has its own correlations, as in any gradient accumulation.
"""

import copy

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from replaybench.declare import About, BaseOptions, Settings
from replaybench.extend import Batch, Examples
from replaybench.methods.budgeted.diet_er import BalancedReplay


def refuse(s: Settings, classes: int) -> str | None:
    """Return an error message if a batch or micro-batch would have too few images to correlate."""
    if s.batch_size < 6:
        return (
            f"'batch_size' cannot be {s.batch_size}: {s.method} needs at least 6, for two images."
        )
    if s.options["budget.micro_batch"] == 1:
        return f"'budget.micro_batch' cannot be 1: {s.method} correlates images. Raise it."
    return None


ABOUT = About(
    "CaSSLe",
    needs_images=True,
    augments=True,
    refuse=refuse,
    tiny={"cassle.width": 16},
    public_api=True,
    colour="#bf812d",
)


class Options(BaseOptions):
    """CaSSLe's hyperparameters."""

    width: PositiveInt = 2048
    """The width of every layer of the projector and the predictor."""
    redundancy: float = Field(default=5e-3, ge=0)
    """The weight of the correlations between different units."""
    scale: float = Field(default=0.1, gt=0)
    """The factor on the whole self-supervised loss."""
    distillation: float = Field(default=1.0, ge=0)
    """The weight of predicting the last task's projections."""
    head_rate: float = Field(default=5.0, gt=0)
    """The head's peak learning rate, as a multiple of `lr`."""


def barlow_twins(first: Tensor, second: Tensor, redundancy: float) -> Tensor:
    """Return how far the cross-correlation of two projections [n, d] is from the identity."""
    first, second = (functional.batch_norm(z, None, None, training=True) for z in (first, second))
    correlation = first.T @ second / len(first)
    same = correlation.diagonal()
    return (same - 1).square().sum() + redundancy * (
        correlation.square().sum() - same.square().sum()
    )


def perceptron(inputs: int, width: int, hidden_layers: int) -> nn.Sequential:
    """Build linear layers of one width, with BatchNorm and ReLU between them."""
    layers = nn.Sequential(nn.Linear(inputs, width))
    for _ in range(hidden_layers):
        norm = nn.BatchNorm1d(width, track_running_stats=False)
        layers.extend([norm, nn.ReLU(), nn.Linear(width, width)])
    return layers


class CaSSLe(BalancedReplay):
    """Self-supervised learning with distillation, and then a linear probe."""

    options: Options

    def setup(self) -> None:
        """Make the projector and the predictor."""
        super().setup()
        self.projector = perceptron(self.model.backbone.dimension, self.options.width, 2)
        self.predictor = perceptron(self.options.width, self.options.width, 1)

    def begin_segment(self) -> None:
        """After the first task, copy the network and the projector as the teacher."""
        super().begin_segment()
        if self.segment.index:
            self.teacher = self.frozen_copy()
            self.teacher_projector = copy.deepcopy(self.projector).requires_grad_(False)

    def learn(self, batch: Batch) -> None:
        """Take a self-supervised step or, in the task's last fifth, a step of the head."""
        size, switch = self.settings.batch_size, 4 * self.position.steps // 5
        if self.position.step >= switch:
            self.follow_cosine(first=switch, peak=self.options.head_rate)
            stored = self.draw_evenly(3 * size, self.stored.labels)  # forward passes cost a third
            return self.train((stored, self.seen))
        self.follow_cosine(end=switch)
        distils = bool(self.segment.index and self.options.distillation)
        count = 3 * size // 8 if distils else size // 2
        if self.budget.micro_batch and count % self.budget.micro_batch == 1:
            count -= 1  # a last micro-batch of one image would have no correlations
        images = self.unlabelled.take(count, self.segment.unlabelled + self.samples, self.rng)
        view = images.view("simclr", area=0.08)
        self.update(self.self_supervised, view, view, distils)

    def self_supervised(self, first: Examples, second: Examples, distils: bool) -> Tensor:
        """Return `twins_loss` of two views, averaged over any micro-batches."""

        def share(*views: Tensor) -> Tensor:
            return len(views[0]) / len(first.x) * self.twins_loss(views, distils)

        return self.in_pieces(share, first.x, second.x)

    def twins_loss(self, views: tuple[Tensor, ...], distils: bool) -> Tensor:
        """Return the Barlow Twins loss between the views, and from each to the teacher's."""
        own = self.options
        projections = [self.projector(self.model.features(x)) for x in views]
        loss = barlow_twins(projections[0], projections[1], own.redundancy)
        for x, projection in zip(views, projections, strict=True) if distils else ():
            with torch.no_grad():
                before = self.teacher_projector(self.teacher.features(x))
            gap = barlow_twins(self.predictor(projection), before, own.redundancy)
            loss = loss + own.distillation * gap / 2
        return own.scale * loss

    def classified(self, x: Tensor, targets: Tensor, classes: Tensor) -> Tensor:
        """Return the head's summed masked cross-entropy, with the backbone frozen."""
        self.model.eval()
        with torch.no_grad():
            features = self.model.features(x)
        self.model.train()
        logits = self.model.head(features).to(targets).masked_fill(~classes, -1e9)
        return functional.cross_entropy(logits, targets * classes, reduction="sum")
