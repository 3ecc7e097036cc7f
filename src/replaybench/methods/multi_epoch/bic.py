"""BiC (Wu et al., arXiv 1905.13260): replay with distillation, then a correction of the bias.

A few samples of every class are never trained on, and count towards the memory. After each task
they fit one scale and one shift for the new classes' logits. As in the authors' code, only the
latest task is corrected, the teacher is the corrected model, and the student goes on uncorrected.

Their code approaches the best scale and shift by SGD on augmented images. The problem is convex,
so we solve it on unaugmented ones. The weight decay is the same in every task.
"""

import copy

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from replaybench.declare import GROWING, About, BaseOptions, Settings
from replaybench.extend import Batch, Examples, Growing, cross_entropy, distillation


def refuse(s: Settings, classes: int) -> str | None:
    """Return an error message if the buffer cannot hold two samples of each class."""
    if s.buffer < 2 * classes:
        return (
            f"{s.method} needs two samples of each class, to train on and to validate on. Raise "
            f"'buffer' to {2 * classes}, or 'buffer_per_class' to 2."
        )
    return None


ABOUT = About(
    "BiC",
    defaults={
        "augment": True,
        "buffer": 2000,
        "batch_size": 128,
        "epochs": 250,
        "momentum": 0.9,
        "weight_decay": 2e-4,
        "anytime": "none",
    },
    fixed={**GROWING, "head": "linear", "selector": "reservoir", "replay_batch_size": 0},
    needs_tasks=True,
    sees_segment=True,
    schedule="joined",
    refuse=refuse,
    public_api=True,
    colour="#1b7837",
)


class Options(BaseOptions):
    """BiC's hyperparameters."""

    temperature: float = Field(default=2.0, gt=0)
    validation: float = Field(default=0.1, gt=0, le=0.5)
    """The share of each class's memory that is held out. It is at least one sample."""
    shift_decay: float = Field(default=0.1, ge=0)
    """The weight of half the squared shift, in the correction's loss."""
    milestones: list[PositiveInt] = [100, 150, 200]
    """After each of these epochs the rate falls to a tenth."""


def fit_correction(logits: Tensor, labels: Tensor, old: int, shift_decay: float) -> list[float]:
    """Return the scale and shift of the new classes' logits that minimise the cross-entropy.

    `logits` is [n, classes seen], and the new classes are its columns from `old` on.
    """
    logits, labels = logits.cpu().double(), labels.cpu()
    fitted = torch.tensor([1.0, 0.0], dtype=torch.float64, requires_grad=True)
    solver = torch.optim.LBFGS([fitted], max_iter=100, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        scale, shift = fitted
        corrected = torch.cat([logits[:, :old], scale * logits[:, old:] + shift], 1)
        loss = cross_entropy(corrected, labels) + shift_decay * shift.square() / 2
        (fitted.grad,) = torch.autograd.grad(loss, fitted)
        return loss.detach()

    solver.step(objective)
    return fitted.tolist()


class BiC(Growing):
    """Replay with distillation and a bias correction.

    The correction is written into the head, and undone when the next task begins.
    """

    options: Options

    def setup(self) -> None:
        """Start with no exemplars, and make room for the uncorrected head."""
        super().setup()
        self.exemplars = self.held_out = self.buffer.contents()
        self.uncorrected = copy.deepcopy(self.model.head).requires_grad_(False)

    def memory(self) -> Batch:
        """Return the exemplars, including those that are held out."""
        return self.exemplars

    def shares(self, classes: int) -> tuple[int, int]:
        """Return how many samples each of `classes` classes stores, and how many are held out."""
        stored = self.settings.buffer_per_class or self.settings.buffer // classes
        return stored, max(1, int(self.options.validation * stored))

    def begin_segment(self) -> None:
        """Copy the teacher, undo the correction, and hold out samples of the new classes."""
        if self.segment.index:
            self.teacher = self.frozen_copy()
            self.model.head.load_state_dict(self.uncorrected.state_dict())
        super().begin_segment()
        _, count = self.shares(int(self.earlier.sum() or self.seen.sum()))
        shuffled = self.samples[self.rng.permutation(len(self.samples))]
        for label in np.unique(shuffled.labels):
            own = shuffled[shuffled.labels == label]
            self.held_out += own[: min(count, len(own) // 2)]

    def without_held_out(self, batch: Batch) -> Batch:
        """Return the samples of a batch that may be trained on."""
        return batch[~np.isin(batch.ids, self.held_out.ids)]

    def learn(self, batch: Batch) -> Tensor | None:
        """Replace the batch's held-out samples by others, and take one step."""
        self.scale_rates(0.1 ** sum(self.position.epoch >= n for n in self.options.milestones))
        usable = self.without_held_out(batch)
        if missing := len(batch) - len(usable):  # random others keep the batch full
            others = self.without_held_out(self.samples + self.exemplars)
            usable += others[self.rng.integers(len(others), size=missing)]
        return self.update(self.loss, usable, int(self.earlier.sum()), int(self.seen.sum()))

    def loss(self, batch: Examples, old: int, seen: int) -> Tensor:
        """Return lambda * distillation + (1 - lambda) * CE, where lambda = old / seen classes."""
        logits = self.model(batch.x)
        classified = cross_entropy(logits[:, :seen], batch.y)
        if not old:
            return classified
        with torch.no_grad():
            taught = self.teacher(batch.x)
        distilled = distillation(logits[:, :old], taught[:, :old], self.options.temperature)
        return old / seen * distilled + (1 - old / seen) * classified

    def end_segment(self) -> None:
        """Keep the uncorrected head, correct the bias, and choose the exemplars."""
        self.uncorrected.load_state_dict(self.model.head.state_dict())
        if self.earlier.any() and len(self.held_out):
            self.correct_bias(int(self.earlier.sum()), int(self.seen.sum()))
        self.renew_memory()

    def correct_bias(self, old: int, seen: int) -> None:
        """Fit the correction on the held-out samples, and apply it to the new head rows."""
        self.model.eval()
        with torch.no_grad():
            logits = torch.cat([self.model(chunk.x) for chunk in self.chunks(self.held_out)])
        self.model.train()
        labels = torch.from_numpy(self.held_out.labels)
        scale, shift = fit_correction(logits[:, :seen], labels, old, self.options.shift_decay)
        self.log(scale=scale, shift=shift)
        with torch.no_grad():
            self.model.head.weight[old:seen] *= scale
            self.model.head.bias[old:seen].mul_(scale).add_(shift)

    def renew_memory(self) -> None:
        """Keep each class's first held-out samples, and the start of its herding order."""
        stored, count = self.shares(int(self.seen.sum()))
        trained = self.without_held_out(self.exemplars)
        trained += self.herded(self.without_held_out(self.samples), stored)
        held_out = self.held_out
        self.exemplars = self.held_out = held_out[:0]
        for label in np.flatnonzero(self.seen):
            held = held_out[held_out.labels == label]
            ranked = held[:count] + trained[trained.labels == label] + held[count:]
            self.exemplars += ranked[:stored]
            self.held_out += held[:count]
