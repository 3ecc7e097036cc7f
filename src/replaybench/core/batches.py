"""What a method is given: samples as ids or as tensors, and its place in the stream."""

import json
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from replaybench.errors import ReplaybenchError


@dataclass(frozen=True)
class Batch:
    """The ids and labels of some samples, as NumPy arrays and without their images.

    `len(batch)` counts them, `batch[rows]` selects by a slice, indices or a mask, and `a + b` joins
    two, with the augmentation of `a`. `Method.examples` and `Method.update` load the images.
    """

    ids: np.ndarray
    """Each sample's index in the training set, `[n]`."""
    labels: np.ndarray
    """Each label, `[n]`, as the rank of its class in the run's class order; -1 if it is hidden."""
    slots: np.ndarray
    """Each sample's index in the buffer, `[n]`; -1 if it was not drawn from there."""
    augment: bool = True
    """Whether the run's augmentation, if it has any, applies."""
    policy: str | None = None
    """The augmentation that `view` has named, which applies instead of the run's."""

    @classmethod
    def arriving(cls, ids: np.ndarray, labels: np.ndarray) -> "Batch":
        """Make a batch of samples that do not come from the buffer.

        Args:
            ids: Their indices in the training set, `[n]`.
            labels: Their labels `[n]`.
        """
        return cls(ids, labels, np.full(len(ids), -1))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        return replace(self, ids=self.ids[rows], labels=self.labels[rows], slots=self.slots[rows])

    def __add__(self, other: "Batch") -> "Batch":
        ids = np.concatenate([self.ids, other.ids])
        labels = np.concatenate([self.labels, other.labels])
        slots = np.concatenate([self.slots, other.slots])
        return replace(self, ids=ids, labels=labels, slots=slots)

    def plain(self) -> "Batch":
        """Return the same samples, to be loaded without augmentation."""
        return replace(self, augment=False, policy=None)

    def view(self, policy: str, **options: Any) -> "Batch":
        """Return the same samples, to be loaded with another augmentation than the run's.

        It is drawn afresh each time that the batch is loaded.

        Args:
            policy: "crop_flip", "simclr", "randaugment", or the name of your own augmentation.
            **options: The policy's options, such as `padding`, `area` and `flip`.
        """
        return replace(self, augment=True, policy=json.dumps([policy, options]))


NOTHING = Batch.arriving(np.zeros(0, np.int64), np.zeros(0, np.int64))
"""The empty batch."""


class Examples(NamedTuple):
    """The images and labels of a `Batch`, as tensors on the device."""

    x: Tensor
    """Normalised images `[n, 3, side, side]`; or `[n, d]` if the run trains on stored features."""
    y: Tensor
    """Labels `[n]`."""
    slots: Tensor
    """Each sample's index in the buffer, `[n]`; -1 if it was not drawn from there."""

    @classmethod
    def joined(cls, *pieces: "Examples") -> "Examples":
        """Concatenate examples.

        Args:
            *pieces: The examples, in order.
        """
        return cls(*map(torch.cat, zip(*pieces, strict=True)))

    def mirrored(self) -> "Examples":
        """Return the same examples, with each image flipped from left to right."""
        return self._replace(x=self.x.flip(3))

    def take(self, rows: slice | Tensor) -> "Examples":
        """Return some of the examples.

        Args:
            rows: A slice, indices `[m]` or a mask `[n]`.
        """
        return Examples(self.x[rows], self.y[rows], self.slots[rows])


@dataclass(frozen=True)
class Segment:
    """A stretch of the stream, which on the class-incremental scenario is one task."""

    index: int
    classes: np.ndarray
    """A mask over all classes: those of this segment."""
    last: bool
    """Whether the stream ends with it."""
    given: Batch | None
    """All its samples, where the schedule or the method's `About` allows several passes."""
    unlabelled: Batch = NOTHING
    """Its samples whose labels are hidden, and read -1; empty if `given` is None."""

    @property
    def samples(self) -> Batch:
        """All the segment's labelled samples. It is an error if the method may not see them."""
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
    """The batch's number within its epoch."""
    last_pass: bool
    """Whether this is the segment's last epoch."""
    step: int = 0
    """The batch's number within its segment."""
    steps: int = 1
    """How many steps the segment has."""
