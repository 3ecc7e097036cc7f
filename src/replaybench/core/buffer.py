"""The replay buffer. It keeps sample ids: pixels stay in the store, unaugmented."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.core.batches import Batch
from replaybench.core.selector import Selector
from replaybench.errors import ReplaybenchError


def _first_of_each(batch: Batch) -> np.ndarray:
    """The batch's rows, without those that repeat an earlier row's sample."""
    return np.sort(np.unique(batch.ids, return_index=True)[1])


class Buffer:
    """Its length, `contents` and `draw` cover what may be replayed, which a pool may not be."""

    def __init__(
        self,
        slots: int,
        selector: Selector,
        rng: np.random.Generator,
        clock: Callable[[], float] = time.perf_counter,
        uncounted: Callable[[], Any] = contextlib.nullcontext,
    ):
        self.selector = selector
        self.rng = rng
        self.filled = 0
        self.ids, self.labels, self.segments = np.zeros((3, slots), np.int64)
        self.weights = np.ones(slots)
        self.logits: Tensor | None = None
        self.tensors: dict[str, Tensor] = {}
        """What a method stores with each sample, by name. Index them by a batch's `slots`."""
        self.offers = np.zeros(0, np.int32)
        """By sample id: how often it has been offered with tensors, and at least 1 if at all."""
        self.segment, self.is_offered_batches = 0, True
        self.selection_seconds = 0.0
        self._clock, self._uncounted = clock, uncounted

    def __len__(self) -> int:
        return self.selector.replayable(self)

    def keep_logits(self, classes: int, device: torch.device) -> None:
        self.logits = torch.zeros(len(self.ids), classes, device=device)

    @contextlib.contextmanager
    def selecting(self) -> Iterator[Selector]:
        """Count this time as selection, not training."""
        start = self._clock()
        with self._uncounted():
            yield self.selector
        self.selection_seconds += self._clock() - start

    def offer(
        self, batch: Batch, segment: int | None = None, logits: Tensor | None = None, **more: Tensor
    ) -> None:
        """Let the selector keep some of these samples, each with its row of every tensor [n, ...].

        A sample is a candidate only the first time. If it is held and comes again, its tensors are
        replaced by chance, so that each time is as likely to be their source, as in DER.
        """
        given = self._checked(batch, {"logits": logits, **more})
        rows = _first_of_each(batch)
        earlier = self._note_offers(batch.ids[rows], with_tensors=bool(given))
        if given and earlier.any():
            for row, slot, times in zip(rows, self._slots_of(batch)[rows], earlier, strict=True):
                if slot >= 0 and self.rng.integers(times + 1) == 0:
                    self._write_tensors(int(slot), row, given)
        if len(new := rows[earlier == 0]):
            with self.selecting() as selector:
                slots = selector.place(batch[new], self)
            for row, slot in zip(new, slots, strict=True):  # a later one may take the same slot
                if slot >= 0:
                    self._write(min(int(slot), self.filled), batch, row, segment, given)

    def add(self, batch: Batch, **tensors: Tensor) -> None:
        """Store all of these samples, each with its row of `tensors`, whatever the selector."""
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
        """Drop those of these samples that are held. The others' slots change."""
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
        """Those that are given, detached. Storage is made for any that is new."""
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
        self.ids[slot], self.labels[slot] = batch.ids[row], batch.labels[row]
        self.segments[slot], self.weights[slot] = self.segment if segment is None else segment, 1
        self.filled = max(self.filled, slot + 1)
        for name in self.tensors.keys() - given.keys():
            self.tensors[name][slot] = 0
        self._write_tensors(slot, row, given)

    def _write_tensors(self, slot: int, row: int, given: dict[str, Tensor]) -> None:
        for name, value in given.items():
            self._columns()[name][slot] = value[row]

    def _slots_of(self, batch: Batch) -> np.ndarray:
        """The slot that holds each sample, or -1."""
        slots = np.full(len(batch), -1)
        for slot in np.flatnonzero(np.isin(self.ids[: self.filled], batch.ids)):
            slots[batch.ids == self.ids[slot]] = slot
        return slots

    def keep(self, slots: np.ndarray) -> None:
        """Drop all other items, and move these to the front."""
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
        """Up to `count` distinct items in random order; from segments `before` this, if given."""
        if before is None:
            return self.at(self.selector.draw(self, count))
        eligible = self._before(before)
        return self.at(self.rng.choice(eligible, min(count, len(eligible)), replace=False))

    def draw_from(self, segment: int, count: int) -> Batch:
        """Likewise, from one segment alone."""
        eligible = np.flatnonzero(self.segments[: len(self)] == segment)
        return self.at(self.rng.choice(eligible, min(count, len(eligible)), replace=False))

    def contents(self, before: int | None = None) -> Batch:
        return self.at(np.arange(len(self)) if before is None else self._before(before))

    def at(self, slots: np.ndarray) -> Batch:
        return Batch(self.ids[slots], self.labels[slots], slots)

    def _before(self, segment: int) -> np.ndarray:
        return np.flatnonzero(self.segments[: len(self)] < segment)
