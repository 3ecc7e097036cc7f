"""Samples as a method sees them: on the host to decide, on the device to learn."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Which samples, without their pixels. `Method.update` turns it into `Examples`."""

    ids: np.ndarray
    labels: np.ndarray
    slots: np.ndarray
    """Where each sits in the buffer, or -1."""
    augment: bool = True
    """Whether the run's augmentation, if it has any, applies."""

    @classmethod
    def arriving(cls, ids: np.ndarray, labels: np.ndarray) -> "Batch":
        return cls(ids, labels, np.full(len(ids), -1))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        return Batch(self.ids[rows], self.labels[rows], self.slots[rows], self.augment)

    def __add__(self, other: "Batch") -> "Batch":
        pairs = (self.ids, other.ids), (self.labels, other.labels), (self.slots, other.slots)
        ids, labels, slots = map(np.concatenate, pairs)
        return Batch(ids, labels, slots, self.augment)

    def plain(self) -> "Batch":
        """The same samples, never augmented."""
        return replace(self, augment=False)


NOTHING = Batch.arriving(*np.zeros((2, 0), np.int64))


class Examples(NamedTuple):
    x: Tensor
    """Normalised images, [n, 3, side, side]."""
    y: Tensor
    slots: Tensor

    def take(self, rows: slice | Tensor) -> "Examples":
        return Examples(self.x[rows], self.y[rows], self.slots[rows])


@dataclass(frozen=True)
class Segment:
    """The part of the stream that is about to arrive: a task, on the disjoint scenario."""

    index: int
    classes: np.ndarray
    """A mask over all classes: those of this segment."""
    last: bool
    samples: Batch | None
    """All its samples, where the schedule or the method's `About` allows several passes."""
    unlabelled: Batch = NOTHING
    """Likewise, those whose labels are hidden. They read -1."""


@dataclass(frozen=True)
class Turn:
    """Where a batch stands in its segment's schedule. All counts start at 0."""

    segment: int
    epoch: int
    number: int
    last_pass: bool
    step: int = 0
    steps: int = 1
    """How many the segment has."""
