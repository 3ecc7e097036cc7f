"""Score a method on held-out images. Counts stay on the device until they are asked for."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.core.inputs import Inputs, upload
from replaybench.core.method import Method
from replaybench.core.stepper import Stepper, autocast
from replaybench.engine.predictions import predictions
from replaybench.models.kernels.native import constant_weights
from replaybench.settings import Settings
from replaybench.streams.stream import Stream
from replaybench.util.randomness import generator


class Evaluator:
    def __init__(self, images: Inputs, stream: Stream, settings: Settings, stepper: Stepper):
        self._stepper = stepper
        self._images, self._stream, self.settings = images, stream, settings
        self._tasks, self._by_class = stream.scored_tasks, stream.by_class
        rng = generator(settings.seed, "evaluation")
        count = len(stream.task_starts)
        self._rows = [rng.permutation(np.flatnonzero(self._tasks == j)) for j in range(count)]
        self._pending: list[Tensor] = []
        self.cursors = np.zeros(count, np.int64)
        self.points: list[dict[str, Any]] = []
        self.predictions: dict[str, np.ndarray] = {}  # at the end of the run

    def score(self, method: Method, position: int, task_end: bool, **labels: Any) -> None:
        """Add a point. A task end uses every image of its tasks; other points follow `anytime`."""
        begun = self._stream.task_starts < position
        ahead = task_end and self.settings.predict_over != "task"
        scored = begun | (ahead or self.settings.anytime_scope == "all")
        whole = task_end or self.settings.anytime == "exact"
        share = max(2, self.settings.anytime_images // scored.sum())
        rows = np.concatenate(
            [self._next(j, None if whole else share) for j in np.flatnonzero(scored).tolist()]
        )
        shown = rows
        if self.settings.predict_over == "seen" and self._by_class:  # the rest cannot be right
            shown = rows[begun[self._tasks[rows]]]
        sizes = self._chunk_sizes(method, shown)

        def count(facts: Tensor) -> Tensor:
            scores = self._predict(method, facts[: len(shown)].split(sizes))
            if task_end:
                self._keep(method, shown, begun, facts, scores)
            return self._count(facts, scores)

        facts = self._facts(method, shown)
        if task_end or not method.predicts_plainly:
            counts = count(upload(facts, self._images.device))
        else:
            counts = self._stepper.score(repr(sizes), count, facts)
        self._add(rows, counts, begun, task_end, labels)

    def _keep(
        self, method: Method, rows: np.ndarray, begun: np.ndarray, facts: Tensor, scores: Tensor
    ) -> None:
        if method.segment.last:
            met = begun[self._tasks[rows]]
            allowed = scores.masked_fill(self._barred(facts, scores)[0], -torch.inf)
            self.predictions = predictions(self._stream, rows[met], allowed.cpu()[met])

    def _add(
        self,
        rows: np.ndarray,
        counts: Tensor,
        begun: np.ndarray,
        task_end: bool,
        labels: dict[str, Any],
    ) -> None:
        self._pending.append(counts)
        images = np.bincount(self._tasks[rows], minlength=len(begun))
        sampled = images < [len(rows) for rows in self._rows]
        about = {"images": images.tolist(), "begun": begun.tolist(), "sampled": sampled.tolist()}
        self.points.append({**labels, **about, "task_end": task_end})

    def settle(self) -> list[dict[str, Any]]:
        """Read back the counts so far."""
        if self._pending:
            counts = torch.stack(self._pending).tolist()
            for point, three in zip(self.points[-len(counts) :], counts, strict=True):
                point["correct"], point["correct_within"], point["into_newest"] = three
            self._pending.clear()
        return self.points

    def _next(self, task: int, count: int | None) -> np.ndarray:
        rows = self._rows[task]
        if count is None or count >= len(rows):
            return rows
        self.cursors[task] += count
        return rows.take(np.arange(self.cursors[task] - count, self.cursors[task]), mode="wrap")

    def _chunk_sizes(self, method: Method, rows: np.ndarray) -> list[int]:
        """A model with batch statistics is tested as it was trained: on batches of one task."""
        size, counts = self._images.chunk, [len(rows)]
        if method.model.backbone.batch_statistics:
            size, counts = self.settings.batch_size, np.bincount(self._tasks[rows]).tolist()
        return [min(size, count - start) for count in counts for start in range(0, count, size)]

    def _predict(self, method: Method, chunks: Sequence[Tensor]) -> Tensor:
        with method.observed(), autocast(self.settings, self._images.device):
            method.prepare_to_predict()
            # A method's own `predict` may change weights as it goes.
            with constant_weights() if method.predicts_plainly else contextlib.nullcontext():
                return torch.cat([method.predict(self._images.gather(chunk)) for chunk in chunks])

    def _facts(self, method: Method, rows: np.ndarray) -> np.ndarray:
        """All that scoring these rows reads from the host, as one vector. `_count` unpacks it."""
        stream = self._stream
        unseen = ~method.seen & (self.settings.predict_over == "seen")
        newest = stream.class_tasks[method.seen].max(initial=0)
        by_row = stream.scored_ids[rows], stream.scored_labels[rows], self._tasks[rows]
        return np.concatenate([*by_row, stream.class_tasks, unseen, [newest]], dtype=np.int64)

    def _count(self, facts: Tensor, scores: Tensor) -> Tensor:
        """[3, tasks]: right as `predict_over` asks; right within the image's task; and given a
        class of the newest task."""
        rows, classes = scores.shape
        _, labels, tasks, class_tasks, _, newest = facts.split(
            [rows, rows, rows, classes, classes, 1]
        )
        masks = self._barred(facts, scores)
        guess, within = (scores.masked_fill(mask, -torch.inf).argmax(1) for mask in masks)
        marks = torch.stack([guess == labels, within == labels, class_tasks[guess] == newest])
        return facts.new_zeros(3, len(self._rows)).index_add_(1, tasks, marks.long())

    def _barred(self, facts: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The classes that `predict_over` rules out, and those of other tasks than each image's."""
        rows, classes = scores.shape
        _, tasks, class_tasks, unseen, _ = facts.split([2 * rows, rows, classes, classes, 1])
        foreign = class_tasks != tasks[:, None]
        return foreign if self.settings.predict_over == "task" else unseen.bool(), foreign
