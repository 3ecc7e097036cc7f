"""Dual view consistency (Gu et al., CVPR 2022, who call it DVC), following its code.

A plain and an augmented view must agree with a small network that sees the logits of both. Replay
takes the candidates whose gradient at the head the coming update would enlarge most.
"""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from replaybench.declare import About, BaseOptions
from replaybench.extend import Batch, Examples, Method, cross_entropy

ABOUT = About(
    "Dual view",
    defaults={"normalize": "unit"},
    fixed={"augment": True, "augmentation": "simclr"},
    needs_images=True,
    work=lambda s, samples: samples * (12 + 4 * s.options["dual_view.candidates"] / s.batch_size),
    tiny={"dual_view.candidates": 12},
    scratch=("_ahead",),
    public_api=True,
    colour="#332288",
)


class Options(BaseOptions):
    """Dual view consistency's hyperparameters."""

    weight: float = Field(default=2.0, ge=0)
    """The weight of the agreement term. The authors use 4 on CIFAR-100."""
    candidates: PositiveInt = 50
    """The number of buffer samples that are scored for replay at each step."""


def consistency_loss(views: Tensor, joint: Tensor, labels: Tensor, weight: float) -> Tensor:
    """Return cross-entropy - entropy of the mean predictions + `weight` * L1 disagreement.

    `views` [2, n, K] holds the two views' logits, and `joint` [n, K] the small network's.
    """
    p, q = views.softmax(2), joint.softmax(1)
    means = torch.cat([p, q[None]]).mean(1)
    diversity = -(means * (means + 1e-12).log()).sum(1).mean()
    fit = cross_entropy(views.flatten(0, 1), labels.repeat(2))
    return fit - diversity + weight * (q - p).abs().mean()


def gradient_size(features: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """Return the L1 norm of each sample's gradient at the head's weights, [n]."""
    errors = logits.softmax(1) - torch.zeros_like(logits).scatter(1, labels[:, None], 1)
    return errors.abs().sum(1) * features.abs().sum(1)


class DualView(Method):
    """Consistency between two views, with replay of the most interfered samples."""

    options: Options

    def setup(self) -> None:
        """Make the small joint network, and a model copy for the look-ahead step."""
        classes = len(self.seen)
        self.joint = nn.Sequential(nn.Linear(2 * classes, 128), nn.ReLU(), nn.Linear(128, classes))
        self._ahead = self.frozen_copy().train()  # overwritten at every step

    def learn(self, batch: Batch) -> None:
        """Draw replay candidates, and take one step on two views of each image."""
        candidates = self.buffer.draw(self.options.candidates)
        views = [(b.plain(), b.view("simclr", jitter=1, shared=True)) for b in (batch, candidates)]
        self.update(self.loss, *views[0], *views[1])

    def loss(self, plain: Examples, strong: Examples, *candidates: Examples) -> Tensor:
        """Backpropagate the incoming loss, then return that of the most interfered candidates."""
        incoming = self.pair_loss(plain, strong)
        if not len(candidates[0].y) or not self.settings.replay_batch_size:
            return incoming
        incoming.backward()  # the replay gradient is added to this one
        ranking = self.interference(*candidates).argsort(descending=True, stable=True)
        chosen = ranking[: self.settings.replay_batch_size]
        return self.pair_loss(*(view.take(chosen) for view in candidates))

    def pair_loss(self, plain: Examples, strong: Examples) -> Tensor:
        """Return the consistency loss of a plain and a strongly augmented view."""
        views = self.model(torch.cat([plain.x, strong.x])).unflatten(0, (2, -1))
        joint = self.joint(torch.cat(views.unbind(), 1))
        return consistency_loss(views, joint, plain.y, self.options.weight)

    @torch.no_grad()
    def interference(self, plain: Examples, strong: Examples) -> Tensor:
        """Return how much each candidate's head gradient would grow after the step, [n]."""
        for ahead, now in zip(self._ahead.parameters(), self.model.parameters(), strict=True):
            ahead.copy_(now if now.grad is None else now - self.settings.lr * now.grad)
        sizes = []
        for model in self.model, self._ahead:
            features = model.features(torch.cat([plain.x, strong.x]))[: len(plain.y)]
            sizes.append(gradient_size(features, model.head(features), plain.y))
        return sizes[1] - sizes[0]
