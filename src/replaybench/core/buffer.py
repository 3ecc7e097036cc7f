"""The replay buffer. It holds sample ids and labels; the images stay in the dataset cache."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from replaybench.core.batches import Batch
from replaybench.errors import ReplaybenchError
from replaybench.settings import Settings


class SelectionPolicy(Protocol):
    """What a buffer needs of its selector. `Selector` implements and documents it."""

    settings: Settings
    model_view: Any
    staged: bool
    weighs: bool

    def place(self, batch: Batch, buffer: "Buffer") -> np.ndarray:
        """Return the buffer index for each new sample, or -1 to drop it."""

    def replayable(self, buffer: "Buffer") -> int:
        """Return how many of the buffer's first samples may be replayed."""

    def draw(self, buffer: "Buffer", count: int) -> np.ndarray:
        """Return up to `count` distinct buffer indices to replay."""


def _first_of_each(batch: Batch) -> np.ndarray:
    """Return the batch's rows, without those that repeat an earlier row's sample."""
    return np.sort(np.unique(batch.ids, return_index=True)[1])


class Buffer:
    """The replay buffer, which a method has as `self.buffer`. It never holds a sample twice.

    A *slot* is a sample's index in the buffer's arrays. A drawn batch has them as `slots`, so
    `buffer.tensors[name][batch.slots]` is what was stored with it.

    `len(buffer)`, `contents` and `draw` cover the samples that may be replayed. That leaves out
    the candidates that a `Staged` selector has yet to choose from, unless `replay_pool` is set.
    """

    def __init__(
        self,
        capacity: int,
        selector: SelectionPolicy,
        rng: np.random.Generator,
        clock: Callable[[], float] = time.perf_counter,
        uncounted: Callable[[], Any] = contextlib.nullcontext,
    ):
        self.selector = selector
        """The `Selector` that decides what is kept."""
        self.rng = rng
        """The generator for replay draws."""
        self.filled = 0
        """How many samples are held. They are the first rows of each array."""
        self.ids = np.zeros(capacity, np.int64)
        """Each sample's id, `[capacity]`."""
        self.labels = np.zeros(capacity, np.int64)
        """Each sample's label, `[capacity]`."""
        self.segments = np.zeros(capacity, np.int64)
        """The task in which each sample was stored, `[capacity]`."""
        self.weights = np.ones(capacity)
        """Each sample's weight in a replay loss, `[capacity]`, for a selector to set."""
        self.logits: Tensor | None = None
        """After `keep_logits`, each sample's stored logits, `[capacity, classes]`."""
        self.tensors: dict[str, Tensor] = {}
        """What the method stores with the samples, by name, each `[capacity, ...]`."""
        self.offers = np.zeros(0, np.int32)
        """By sample id: how often it was offered with tensors, and at least 1 if offered at all."""
        self.segment = 0
        """The index of the present task."""
        self.is_offered_batches = True
        """The method's `offers_batches`."""
        self.selection_seconds = 0.0
        """The time spent within `selecting`."""
        self._clock = clock
        self._uncounted = uncounted

    def __len__(self) -> int:
        return self.selector.replayable(self)

    def keep_logits(self, classes: int, device: torch.device) -> None:
        """Store, with each sample, the logits that `Method.learn` returns. Call this in `setup`.

        Args:
            classes: The number of logits for each sample.
            device: Where to keep them.
        """
        self.logits = torch.zeros(len(self.ids), classes, device=device)

    @contextlib.contextmanager
    def selecting(self) -> Iterator[Any]:
        """Return a context that gives the selector, and whose work counts as selection time."""
        start = self._clock()
        with self._uncounted():
            yield self.selector
        self.selection_seconds += self._clock() - start

    def offer(
        self, batch: Batch, segment: int | None = None, logits: Tensor | None = None, **more: Tensor
    ) -> None:
        """Let the selector keep some of these samples, with the tensors that belong to them.

        A sample is a candidate only the first time. If it is held and is offered again, its tensors
        are replaced at random, so that each offer is equally likely to be their source.

        Args:
            batch: The `n` samples.
            segment: The task to file them under; by default the present one.
            logits: Their logits `[n, classes]`. They go to `self.logits` after `keep_logits`, and
                otherwise to `self.tensors["logits"]`.
            **more: Other tensors `[n, ...]`, which go to `self.tensors` under their names.
        """
        given = self._checked(batch, {"logits": logits, **more})
        rows = _first_of_each(batch)
        earlier = self._note_offers(batch.ids[rows], with_tensors=bool(given))
        if given and earlier.any():
            for row, slot, times in zip(rows, self._slots_of(batch)[rows], earlier, strict=True):
                if slot >= 0 and self.rng.integers(times + 1) == 0:
                    self._write_tensors(int(slot), row, given)
        new = rows[earlier == 0]
        if len(new):
            with self.selecting() as selector:
                slots = selector.place(batch[new], self)
            for row, slot in zip(new, slots, strict=True):  # a later one may take the same slot
                if slot >= 0:
                    self._write(min(int(slot), self.filled), batch, row, segment, given)

    def add(self, batch: Batch, **tensors: Tensor) -> None:
        """Store all of these samples, without asking the selector.

        Args:
            batch: The `n` samples. For one that is held already, only the tensors are replaced.
            **tensors: Tensors `[n, ...]`, which go to `self.tensors` under their names.

        Raises:
            ReplaybenchError: If they do not fit, the selector is `Staged`, or the method has not
                set `offers_batches = False`.
        """
        if self.is_offered_batches or self.selector.staged:
            raise ReplaybenchError(
                "the selector is filling the buffer too. To call `buffer.add`, set "
                "`offers_batches = False` in your class, and leave 'selector' as it is."
            )
        given = self._checked(batch, tensors)
        wanted = len(np.union1d(self.ids[: self.filled], batch.ids))
        if wanted > self.selector.settings.buffer:
            raise ReplaybenchError(
                f"the buffer would hold {wanted} samples, and 'buffer' is "
                f"{self.selector.settings.buffer}. First make room with `buffer.remove`."
            )
        slots = self._slots_of(batch)
        self._note_offers(batch.ids, with_tensors=False)
        for row in _first_of_each(batch):
            if slots[row] < 0:
                self._write(self.filled, batch, row, None, given)
            else:
                self._write_tensors(int(slots[row]), row, given)

    def remove(self, batch: Batch) -> None:
        """Drop samples from the buffer. The others' slots change, so draw again afterwards.

        Args:
            batch: The samples to drop. Any that is not held is ignored.
        """
        if self.selector.staged:
            raise ReplaybenchError("a staged selector decides what is dropped. Use another.")
        self.keep(np.flatnonzero(~np.isin(self.ids[: self.filled], batch.ids)))

    def _note_offers(self, ids: np.ndarray, with_tensors: bool) -> np.ndarray:
        """Count an offer of these samples, and return their counts from before it."""
        if len(ids) and ids.max() >= len(self.offers):
            self.offers = np.pad(self.offers, (0, 2 * int(ids.max()) + 1 - len(self.offers)))
        earlier = self.offers[ids]
        self.offers[ids] += (earlier == 0) | with_tensors
        return earlier

    def _checked(self, batch: Batch, tensors: Mapping[str, Tensor | None]) -> dict[str, Tensor]:
        """Return the tensors that are not None, detached, and make storage for any new name."""
        given = {name: value.detach() for name, value in tensors.items() if value is not None}
        for name, value in given.items():
            if value.shape[:1] != (len(batch),):
                raise ReplaybenchError(
                    f"'{name}' has the shape {list(value.shape)}. To be stored with {len(batch)} "
                    "samples, it needs a row for each."
                )
            if name not in self._columns():
                self.tensors[name] = value.new_zeros(len(self.ids), *value.shape[1:])
        return given

    def _columns(self) -> dict[str, Tensor]:
        return self.tensors if self.logits is None else self.tensors | {"logits": self.logits}

    def _write(
        self, slot: int, batch: Batch, row: int, segment: int | None, given: dict[str, Tensor]
    ) -> None:
        self.ids[slot] = batch.ids[row]
        self.labels[slot] = batch.labels[row]
        self.segments[slot] = self.segment if segment is None else segment
        self.weights[slot] = 1
        self.filled = max(self.filled, slot + 1)
        for name in self.tensors.keys() - given.keys():
            self.tensors[name][slot] = 0
        self._write_tensors(slot, row, given)

    def _write_tensors(self, slot: int, row: int, given: dict[str, Tensor]) -> None:
        for name, value in given.items():
            self._columns()[name][slot] = value[row]

    def _slots_of(self, batch: Batch) -> np.ndarray:
        """Return the slot that holds each sample, or -1."""
        slots = np.full(len(batch), -1)
        for slot in np.flatnonzero(np.isin(self.ids[: self.filled], batch.ids)):
            slots[batch.ids == self.ids[slot]] = slot
        return slots

    def keep(self, slots: np.ndarray) -> None:
        """Keep only these samples, and move them to the front in this order.

        Args:
            slots: Distinct buffer indices `[n]`.
        """
        if len(np.unique(slots)) < len(slots):
            raise ReplaybenchError(
                f"{type(self.selector).__name__} chose a sample twice. Return distinct rows."
            )
        self.filled = len(slots)
        for column in self.ids, self.labels, self.segments, self.weights:
            column[: self.filled] = column[slots]
        for tensor in self._columns().values():
            tensor[: self.filled] = tensor[slots]

    def draw(self, count: int, before: int | None = None) -> Batch:
        """Draw distinct samples to replay, in random order.

        Args:
            count: How many. The batch is smaller, or empty, if the buffer has too few.
            before: If given, draw uniformly from the tasks before the one with this index.
        """
        if before is None:
            return self.at(self.selector.draw(self, count))
        return self._draw_among(self._before(before), count)

    def draw_from(self, segment: int, count: int) -> Batch:
        """Draw distinct samples of one task, uniformly and in random order.

        Args:
            segment: The task's index.
            count: How many. The batch is smaller, or empty, if the buffer has too few.
        """
        return self._draw_among(np.flatnonzero(self.segments[: len(self)] == segment), count)

    def _draw_among(self, eligible: np.ndarray, count: int) -> Batch:
        return self.at(self.rng.choice(eligible, min(count, len(eligible)), replace=False))

    def contents(self, before: int | None = None) -> Batch:
        """Return all samples that may be replayed, in the order of their slots.

        Args:
            before: If given, only those of the tasks before the one with this index.
        """
        return self.at(np.arange(len(self)) if before is None else self._before(before))

    def at(self, slots: np.ndarray) -> Batch:
        """Return the samples at these positions.

        Args:
            slots: Buffer indices `[n]`.
        """
        return Batch(self.ids[slots], self.labels[slots], slots)

    def _before(self, segment: int) -> np.ndarray:
        return np.flatnonzero(self.segments[: len(self)] < segment)
