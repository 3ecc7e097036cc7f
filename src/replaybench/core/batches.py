"""Samples as a method sees them: on the host to decide, on the device to learn."""

import json
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from replaybench.errors import ReplaybenchError


@dataclass(frozen=True)
class Batch:
    """Which samples, without their pixels. `Method.update` turns it into `Examples`."""

    ids: np.ndarray
    labels: np.ndarray
    slots: np.ndarray
    """Where each sits in the buffer, or -1."""
    augment: bool = True
    """Whether the run's augmentation, if it has any, applies."""
    policy: str | None = None
    """Set by `view`, and then it applies instead."""

    @classmethod
    def arriving(cls, ids: np.ndarray, labels: np.ndarray) -> "Batch":
        return cls(ids, labels, np.full(len(ids), -1))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        return replace(self, ids=self.ids[rows], labels=self.labels[rows], slots=self.slots[rows])

    def __add__(self, other: "Batch") -> "Batch":
        pairs = (self.ids, other.ids), (self.labels, other.labels), (self.slots, other.slots)
        ids, labels, slots = map(np.concatenate, pairs)
        return replace(self, ids=ids, labels=labels, slots=slots)

    def plain(self) -> "Batch":
        """The same samples, never augmented."""
        return replace(self, augment=False, policy=None)

    def view(self, policy: str, **options: Any) -> "Batch":
        """The same samples under "crop_flip", "simclr" or "randaugment", whatever the run's own
        augmentation is. Each use of the batch gets a fresh draw."""
        return replace(self, augment=True, policy=json.dumps([policy, options]))


NOTHING = Batch.arriving(*np.zeros((2, 0), np.int64))


class Examples(NamedTuple):
    x: Tensor
    """Normalised images, [n, 3, side, side]."""
    y: Tensor
    slots: Tensor

    @classmethod
    def joined(cls, *pieces: "Examples") -> "Examples":
        return cls(*map(torch.cat, zip(*pieces, strict=True)))

    def mirrored(self) -> "Examples":
        return self._replace(x=self.x.flip(3))

    def take(self, rows: slice | Tensor) -> "Examples":
        return Examples(self.x[rows], self.y[rows], self.slots[rows])


@dataclass(frozen=True)
class Segment:
    """The part of the stream that is about to arrive: a task, on the disjoint scenario."""

    index: int
    classes: np.ndarray
    """A mask over all classes: those of this segment."""
    last: bool
    given: Batch | None
    """All its samples, where the schedule or the method's `About` allows several passes."""
    unlabelled: Batch = NOTHING
    """Likewise, those whose labels are hidden. They read -1."""

    @property
    def samples(self) -> Batch:
        if self.given is None:
            raise ReplaybenchError(
                "in a single pass, a method is not shown its segment's samples. If yours needs "
                "them, say so: About(..., sees_segment=True)."
            )
        return self.given


@dataclass(frozen=True, kw_only=True)
class Position:
    """Where a batch stands in its segment's schedule. All counts start at 0."""

    segment: int
    epoch: int
    number: int
    last_pass: bool
    step: int = 0
    steps: int = 1
    """How many the segment has."""
