"""X-DER (Boschini et al., arXiv 2201.00766), following its authors' code in Mammoth.

It extends DER++ in three ways. The stored logits of later classes are rewritten as those classes
are learned. New and replayed samples have separate softmaxes. The heads of future tasks are
prepared by a contrastive loss, and are kept below each sample's own head.

As in that code, only a pass that mixes replayed and new samples updates BatchNorm's running
statistics, and the past heads are not constrained unless `past_constraint` is set.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn
from torch.nn import functional

from replaybench.declare import PER_CLASS, About, BaseOptions, Settings
from replaybench.extend import Batch, Examples, Method, cross_entropy, supcon


def refuse(s: Settings, classes: int) -> str | None:
    """Return an error message if the buffer or the replay batch is too small."""
    if s.buffer < classes:
        return f"'buffer' cannot be {s.buffer}: {s.method} needs a sample per class, {classes}."
    if not s.replay_batch_size:
        return f"'replay_batch_size' cannot be 0 for {s.method}. Raise it."
    return None


ABOUT = About(
    "X-DER",
    defaults={"lr": 0.03, "augment": True, "buffer": 500, "predict_over": "seen"},
    fixed={"selector": "reservoir", "warm_first_task": False},
    needs_tasks=True,
    sees_segment=True,
    needs_images=True,
    within_task=True,
    augments=True,
    provides=(PER_CLASS,),
    refuse=refuse,
    tiny={"xder.views": 2, "xder.contrast_draw": 4},
    public_api=True,
    colour="#b2182b",
)


class Options(BaseOptions):
    """X-DER's hyperparameters."""

    alpha: float = Field(default=0.3, ge=0)
    """The weight of the stored logits."""
    beta: float = Field(default=0.8, ge=0)
    """The weight of the stored labels."""
    gamma: float = Field(default=0.85, gt=0, le=1)
    """Rewritten logits that exceed the true class's are scaled to this share of it."""
    contrast_weight: float = Field(default=0.05, ge=0)
    temperature: float = Field(default=5.0, gt=0)
    views: int = Field(default=4, ge=2)
    contrast_draw: NonNegativeInt = 64
    """Replayed samples that join the incoming ones in the contrastive loss."""
    similarity_weight: float = Field(default=0.0, ge=0)
    """The weight of matching those samples' similarities to their stored logits'."""
    constraint_weight: float = Field(default=0.1, ge=0)
    margin: float = Field(default=0.3, ge=0)
    past_constraint: bool = False


def rewritten(stored: Tensor, fresh: Tensor, labels: Tensor, span: slice, gamma: float) -> Tensor:
    """Return `stored` [n, K] with the columns `span` of `fresh`, scaled below the true class."""
    true, implant = stored.gather(1, labels[:, None]), fresh[:, span].to(stored)
    largest, result = implant.amax(1, keepdim=True), stored.clone()
    result[:, span] = torch.where(largest > true, implant * (gamma * true / largest), implant)
    return result


def mean_violation(gaps: Tensor) -> Tensor:
    """Return the mean of the positive values among `gaps` [n], or 0 if there is none."""
    return gaps.relu().sum() / (gaps > 0).sum().clamp(min=1)


def similarity_gap(views: Tensor, stored: Tensor) -> Tensor:
    """Return the mean squared difference of two Gram matrices, with rows of unit L1 norm.

    `views` is [views, n, d], and `stored` [n, d].
    """
    now, then = (functional.normalize(each @ each.mT, p=1, dim=-1) for each in (views, stored))
    return (now - then).square().mean()


@contextlib.contextmanager
def keeping_statistics(model: nn.Module) -> Iterator[None]:
    """Within this context, BatchNorm uses batch statistics but leaves its running ones alone."""
    kinds = nn.BatchNorm1d, nn.BatchNorm2d
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, kinds)}
    for layer in momenta:
        layer.momentum = 0.0
    try:
        yield
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum


class XDER(Method):
    """DER++ with rewritten logits, separate softmaxes and prepared future heads.

    The current task's classes are those from `first` up to `end`.
    """

    options: Options
    offers_batches = False

    def setup(self) -> None:
        """Start the table of each class's task."""
        self.task_of = np.full(len(self.seen), -1)

    def begin_segment(self) -> None:
        """Record the task's classes, and reset each buffer sample's count of draws."""
        self.first = int(self.seen.sum())
        self.task_of[self.segment.classes & ~self.seen] = self.segment.index
        self.seen |= self.segment.classes
        self.end = int(self.seen.sum())
        self.times_drawn = np.zeros(len(self.buffer))

    def learn(self, batch: Batch) -> Tensor | None:
        """Draw two replay batches and the contrastive views, and take one step."""
        own, size = self.options, self.settings.replay_batch_size
        for_logits, for_labels = self.buffer.draw(size), self.buffer.draw(size)
        replayed = for_logits + for_labels
        distinct = np.append(
            np.ones(len(for_logits), bool), ~np.isin(for_labels.ids, for_logits.ids)
        )
        # Every draw of a sample within a task is as likely to be the last that rewrites it.
        self.times_drawn[replayed.slots[distinct]] += 1
        lucky = self.rng.random(len(replayed)) * self.times_drawn[replayed.slots] < 1

        contrasted = batch[:0]
        if not self.seen.all():
            contrasted = self.buffer.draw(own.contrast_draw) + batch
        views = contrasted[np.tile(np.arange(len(contrasted)), own.views)].view("simclr")
        own_head = self.task_of[(batch + replayed).labels, None] == self.task_of
        masks = distinct, distinct & lucky, own_head
        return self.update(self.loss, batch, for_logits, for_labels, views, *masks)

    def loss(
        self,
        batch: Examples,
        for_logits: Examples,
        for_labels: Examples,
        views: Examples,
        distinct: Tensor,
        rewrite: Tensor,
        own_head: Tensor,
    ) -> Tensor:
        """Return CE(current task) + replay + the margin constraints + the future heads' loss.

        The masks `distinct` and `rewrite` cover both draws. `own_head` [n, K] marks the classes of
        each sample's task, for the batch and then both draws.
        """
        own, first, end = self.options, self.first, self.end
        with keeping_statistics(self.model) if first else contextlib.nullcontext():
            logits = self.model(batch.x)
        loss = cross_entropy(logits[:, first:end], batch.y - first)
        if first and own.past_constraint:
            shares = logits[:, :end].softmax(1)
            gaps = shares[:, :first].amax(1).detach() + own.margin - shares[:, first:].amax(1)
            loss = loss + own.constraint_weight * mean_violation(gaps)
        if first:
            replay_loss, replayed = self.replay(batch, for_logits, for_labels, rewrite)
            loss, logits = loss + replay_loss, torch.cat([logits, replayed])
        if not len(views.y):  # no future is left
            return loss
        best = logits.masked_fill(~own_head, -torch.inf).amax(1)
        gaps = logits[:, end:].amax(1) + own.margin - best
        gaps = torch.cat([gaps[: len(batch.y)], gaps[len(batch.y) :] * distinct])
        loss = loss + own.constraint_weight * mean_violation(gaps)
        return loss + self.prepare_future(views, len(batch.y))

    def replay(
        self, batch: Examples, for_logits: Examples, for_labels: Examples, rewrite: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return DER++'s two terms and the logits of both draws, and rewrite stored logits."""
        own, stored = self.options, self.buffer.tensors["logits"]
        company = batch.x[: self.settings.replay_batch_size // self.segment.index]
        matched = self.model(torch.cat([for_logits.x, company]))[: len(for_logits.y)]
        with keeping_statistics(self.model):
            classified = self.model(for_labels.x)
        loss = own.alpha * functional.mse_loss(matched, stored[for_logits.slots])
        loss = loss + own.beta * cross_entropy(classified[:, : self.first], for_labels.y)
        draws = zip((for_logits, for_labels), (matched, classified), rewrite.chunk(2), strict=True)
        for draw, logits, chosen in draws:
            before = stored[draw.slots]
            after = rewritten(before, logits.detach(), draw.y, slice(self.first, None), own.gamma)
            stored[draw.slots] = torch.where(chosen[:, None], after, before)
        return loss, torch.cat([matched, classified])

    def prepare_future(self, views: Examples, incoming: int) -> Tensor:
        """Return the future heads' mean contrastive loss, plus any similarity term.

        Each view holds replayed samples, and then `incoming` new ones.
        """
        own, heads = self.options, max(1, self.settings.tasks - self.segment.index - 1)
        with keeping_statistics(self.model):
            outputs = self.model(views.x)[:, self.end :].tensor_split(heads, 1)
        losses = [supcon(functional.normalize(each), views.y, own.temperature) for each in outputs]
        loss = own.contrast_weight * torch.stack(losses).mean()
        replayed = len(views.y) // own.views - incoming
        if not (own.similarity_weight and replayed):
            return loss
        stored = self.buffer.tensors["logits"][views.slots[:replayed], self.end :]
        gaps = [
            similarity_gap(now.unflatten(0, (own.views, -1))[:, :replayed], then)
            for now, then in zip(outputs, stored.tensor_split(heads, 1), strict=True)
        ]
        return loss + own.similarity_weight * torch.stack(gaps).mean()

    def end_segment(self) -> None:
        """Shrink the old classes to equal shares, add new samples, and rewrite old logits."""
        s, gamma, old = self.settings, self.options.gamma, self.buffer.contents()
        for label in np.unique(old.labels):
            self.buffer.remove(old[old.labels == label][s.buffer // self.end :])
        room = s.buffer - len(self.buffer)
        if s.buffer_per_class:
            room = s.buffer_per_class * (self.end - self.first)
        new = self.balanced_draw(room)
        logits, labels = self.logits_of(new)
        if self.first:
            logits = rewritten(logits, logits, labels, slice(self.first), gamma)
        self.buffer.add(new, logits=logits)
        if self.first:
            every, stored = self.buffer.draw(len(self.buffer)), self.buffer.tensors["logits"]
            logits, labels = self.logits_of(every)
            after = rewritten(stored[every.slots], logits, labels, slice(self.first, None), gamma)
            is_old = labels[:, None] < self.first
            stored[every.slots] = torch.where(is_old, after, stored[every.slots])

    def balanced_draw(self, count: int) -> Batch:
        """Draw samples of the task in random order, with the classes as even as possible."""
        samples = self.segment.samples[self.rng.permutation(len(self.segment.samples))]
        ranks = np.zeros(len(samples), int)
        for label in np.unique(samples.labels):
            ranks[samples.labels == label] = np.arange((samples.labels == label).sum())
        ranks = ranks * len(self.seen) + self.rng.permutation(len(self.seen))[samples.labels]
        return samples[self.rng.permutation(np.argsort(ranks)[:count])]

    def logits_of(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return logits [n, K] as training sees them, augmented and in batches; and labels."""
        with torch.no_grad(), keeping_statistics(self.model):
            chunks = self.chunks(batch, self.settings.batch_size, augmented=True)
            logits, labels = zip(*((self.model(each.x), each.y) for each in chunks), strict=True)
        return torch.cat(logits), torch.cat(labels)
