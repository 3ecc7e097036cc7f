"""Evaluate a method on held-out images, without waiting for the device."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.core.inputs import Inputs, upload
from replaybench.core.method import Method
from replaybench.core.stepper import Stepper, autocast
from replaybench.engine import predictions
from replaybench.errors import ReplaybenchError
from replaybench.models.kernels.native import constant_weights
from replaybench.settings import Settings
from replaybench.streams.stream import Stream
from replaybench.util.randomness import generator


class Evaluator:
    """Counts a method's right answers by task, and keeps each evaluation's counts in `points`.

    A *row* is a position among the stream's held-out images.
    """

    def __init__(self, images: Inputs, stream: Stream, settings: Settings, stepper: Stepper):
        self._stepper = stepper
        self._images = images
        self._stream = stream
        self.settings = settings
        self._tasks = stream.scored_tasks
        rng = generator(settings.seed, "evaluation")
        count = len(stream.task_starts)
        self._rows = [rng.permutation(np.flatnonzero(self._tasks == j)) for j in range(count)]
        self._pending: list[Tensor] = []
        self.cursors = np.zeros(count, np.int64)
        """For each task, where in its shuffled rows the next sample of images starts."""
        self.points: list[dict[str, Any]] = []
        self.predictions: dict[str, np.ndarray] = {}  # at the end of the run

    def score(self, method: Method, position: int, task_end: bool, **labels: Any) -> None:
        """Evaluate the method once, and add the point.

        Args:
            method: The method.
            position: How many of the stream's samples have arrived, and so which tasks have begun.
            task_end: Whether to use every image of the tasks. Otherwise `anytime` decides.
            **labels: Further values to store in the point, such as its step.
        """
        begun = self._stream.task_starts < position
        ahead = task_end and self.settings.predict_over != "task"
        scored = begun | (ahead or self.settings.anytime_scope == "all")  # a mask of tasks
        whole = task_end or self.settings.anytime == "exact"
        share = max(2, self.settings.anytime_images // scored.sum())
        rows = np.concatenate(
            [self._next_rows(j, None if whole else share) for j in np.flatnonzero(scored).tolist()]
        )
        shown = rows
        if (
            self.settings.predict_over == "seen" and self._stream.by_class
        ):  # the rest cannot be right
            shown = rows[begun[self._tasks[rows]]]
        sizes = self._chunk_sizes(method, shown)

        def count(packed: Tensor) -> Tensor:
            scores = self._predict(method, packed[: len(shown)].split(sizes))
            if task_end:
                self._keep_predictions(method, shown, begun, packed, scores)
            return self._count(packed, scores)

        packed = self._pack(method, shown)
        if task_end or not method.predicts_plainly:
            counts = count(upload(packed, self._images.device))
        else:
            counts = self._stepper.score(repr(sizes), count, packed)
        self._add_point(rows, counts, begun, task_end, labels)

    def _keep_predictions(
        self, method: Method, rows: np.ndarray, begun: np.ndarray, packed: Tensor, scores: Tensor
    ) -> None:
        """After the last segment, keep each image's prediction."""
        if method.segment.last:
            reached = begun[self._tasks[rows]]
            allowed = scores.masked_fill(self._barred(packed, scores)[0], -torch.inf)
            self.predictions = predictions.from_scores(
                self._stream, rows[reached], allowed.cpu()[reached]
            )

    def _add_point(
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
        """Read the new counts back from the device, and return all points."""
        if self._pending:
            counts = torch.stack(self._pending).tolist()
            for point, counted in zip(self.points[-len(counts) :], counts, strict=True):
                point["correct"], point["correct_within"], point["into_newest"] = counted
            self._pending.clear()
        return self.points

    def _next_rows(self, task: int, count: int | None) -> np.ndarray:
        """Return the next `count` of a task's rows, going round; or all, if it is None."""
        rows = self._rows[task]
        if count is None or count >= len(rows):
            return rows
        self.cursors[task] += count
        return rows.take(np.arange(self.cursors[task] - count, self.cursors[task]), mode="wrap")

    def _chunk_sizes(self, method: Method, rows: np.ndarray) -> list[int]:
        """Split rows into batches. A model that normalises by the batch gets one task in each."""
        size, counts = self._images.chunk, [len(rows)]
        if method.model.backbone.batch_statistics:
            size, counts = self.settings.batch_size, np.bincount(self._tasks[rows]).tolist()
        sizes = []
        for count in counts:
            sizes += [min(size, count - start) for start in range(0, count, size)]
        return sizes

    def _predict(self, method: Method, chunks: Sequence[Tensor]) -> Tensor:
        with method.observed(), autocast(self.settings, self._images.device):
            method.prepare_to_predict()
            # A method's own `predict` may change weights as it goes.
            with constant_weights() if method.predicts_plainly else contextlib.nullcontext():
                scores = torch.cat([method.predict(self._images.gather(each)) for each in chunks])
        if scores.shape[1:] != method.seen.shape:
            raise ReplaybenchError(
                f"{self.settings.method} gives scores of shape {list(scores.shape)}, and the run "
                f"has {len(method.seen)} classes. Keep a column for every class from the start; "
                "'predict_over: seen' leaves out those that have not arrived."
            )
        return scores

    def _pack(self, method: Method, rows: np.ndarray) -> np.ndarray:
        """Put all that scoring reads from the host into one vector, so that it can be a graph.

        That is each row's id, label and task; each class's task and whether it is barred as unseen;
        and the newest task.
        """
        stream = self._stream
        unseen = ~method.seen & (self.settings.predict_over == "seen")
        newest = stream.class_tasks[method.seen].max(initial=0)
        by_row = stream.scored_ids[rows], stream.scored_labels[rows], self._tasks[rows]
        return np.concatenate([*by_row, stream.class_tasks, unseen, [newest]], dtype=np.int64)

    def _count(self, packed: Tensor, scores: Tensor) -> Tensor:
        """Return three counts of images for each task, `[3, tasks]`.

        They are those that are right as `predict_over` asks, those that are right within their own
        task, and those that are given a class of the newest task.
        """
        _, labels, tasks, class_tasks, _, newest = _unpack(packed, scores)
        masks = self._barred(packed, scores)
        guess, within = (scores.masked_fill(mask, -torch.inf).argmax(1) for mask in masks)
        hits = torch.stack([guess == labels, within == labels, class_tasks[guess] == newest])
        return packed.new_zeros(3, len(self._rows)).index_add_(1, tasks, hits.long())

    def _barred(self, packed: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return masks of the classes that `predict_over` rules out, and of other tasks' ones."""
        _, _, tasks, class_tasks, unseen, _ = _unpack(packed, scores)
        other_tasks = class_tasks != tasks[:, None]
        if self.settings.predict_over == "task":
            return other_tasks, other_tasks
        return unseen.bool(), other_tasks


def _unpack(packed: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
    """Split the vector of `Evaluator._pack` into its six pieces."""
    rows, classes = scores.shape
    return packed.split([rows, rows, rows, classes, classes, 1])
