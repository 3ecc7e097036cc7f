"""Gradient self-adaptation (Guo et al., arXiv 2305.14657), following its code.

One batch separates the current task's classes among themselves. Another, balanced between old and
new, separates all classes, each weighted by how its gradients have pulled and pushed so far. The
code's head stops learning after the first task; `train_head` lets it go on.
"""

import copy

import torch
from torch import Tensor
from torch.nn import functional

from replaybench.declare import BaseOptions
from replaybench.extend import Batch, Examples, Method, cross_entropy
from replaybench.methods.online.wide import CURRENT_ITEMS, wide

ABOUT = wide(
    "GSA",
    work=lambda s, samples: 53 * samples,
    within_batch=True,
    public_api=True,
    colour="#44aa99",
)
VIEW = {"area": 0.6, "jitter": 0, "flip": False}
UNWEIGHTED_STEPS = 5  # at the start of each task


class Options(BaseOptions):
    """GSA's options."""

    train_head: bool = False
    """Go on training the head after the first task, which the authors' code does not."""


def pulls_and_pushes(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Return each class's summed logit gradient from its own samples and from others, [2, K]."""
    own = torch.zeros_like(probabilities).scatter(1, labels[:, None], 1)
    return torch.stack([(own * (1 - probabilities)).sum(0), ((1 - own) * probabilities).sum(0)])


def class_weights(sums: Tensor) -> Tensor:
    """Return loss weights [K], 2 sigmoid(pull / push - 1), from `pulls_and_pushes` sums."""
    return 2 * torch.sigmoid(sums[0] / sums[1].clamp(min=1e-12) - 1)


class GSA(Method):
    """A within-task loss, and a cross-task loss whose classes are weighted by their gradients."""

    options: Options
    executions = ("eager", "compiled")  # its loss adds to `sums`

    def setup(self) -> None:
        """Start the gradient sums, keep the initial head, and set Adam's betas as in the code."""
        self.sums = self.model.head.weight.new_zeros(2, len(self.seen))
        self._first_head = copy.deepcopy(self.model.head).requires_grad_(False)
        if self.settings.optimizer != "sgd":
            for group in self.optimizer.param_groups:
                group["betas"] = 0.9, 0.99

    @torch.no_grad()
    def begin_segment(self) -> None:
        """Restore the initial head rows of the new classes, which weight decay has shrunk."""
        self.seen |= self.segment.classes
        pairs = zip(self.model.head.parameters(), self._first_head.parameters(), strict=True)
        for now, first in pairs:
            now[self.segment.classes] = first[self.segment.classes]

    def learn(self, batch: Batch) -> None:
        """Build a batch of the current task and one that mixes old and new, and take a step."""
        task, size = self.segment.index, self.settings.replay_batch_size
        share = self.segment.classes.sum() / self.seen.sum()
        new = batch + self.buffer.draw_from(task, CURRENT_ITEMS)
        mixed = self.buffer.draw(int(size * (1 - share)), before=task) + new[: int(size * share)]
        if not len(self.buffer):
            mixed = mixed[:0]
        views = [new.view("simclr", times=2, **VIEW), mixed.view("simclr", **VIEW)]
        weighted = self.position.step >= UNWEIGHTED_STEPS
        self.update(self.loss, *views, *views, self.segment.classes, self.seen, weighted)

    def loss(
        self,
        new: Examples,
        mixed: Examples,
        new_again: Examples,
        mixed_again: Examples,
        current: Tensor,
        seen: Tensor,
        weighted: bool,
    ) -> Tensor:
        """Return CE(new, over `current`) + 2 * class-weighted CE(mixed, over `seen`).

        Each batch comes as two views. It also adds the mixed batch's gradients to `sums`.
        """
        new, mixed = self.both(new, new_again), self.both(mixed, mixed_again)
        within, across = map(self.logits, self.model.features_apart(new, mixed))
        loss = cross_entropy(within, new.y, current)
        if not len(mixed.y):
            return loss
        across = across.masked_fill(~seen, -torch.inf)
        self.sums += pulls_and_pushes(across.detach().softmax(1).to(self.sums), mixed.y)
        losses = functional.cross_entropy(across, mixed.y, reduction="none")
        if weighted:
            losses = losses * class_weights(self.sums)[mixed.y]
        return loss + 2 * losses.mean()

    def both(self, first: Examples, second: Examples) -> Examples:
        """Join two views into one batch, mirroring the second if `flip` is set."""
        return Examples.joined(first, second.mirrored() if self.settings.flip else second)

    def logits(self, features: Tensor) -> Tensor:
        """Apply the head. After the first task it gets no gradient, unless `train_head`."""
        head = self.model.head
        if self.options.train_head or self.segment.index == 0:
            return head(features)
        return functional.linear(features, head.weight.detach(), head.bias.detach())
