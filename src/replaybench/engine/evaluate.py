"""Score a method on held-out images. Counts stay on the device until they are asked for."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.engine.images import Images, upload
from replaybench.engine.stepper import autocast
from replaybench.methods.base import Method
from replaybench.plan.settings import Settings
from replaybench.randomness import generator
from replaybench.streams.stream import Stream


class Evaluator:
    def __init__(self, images: Images, stream: Stream, settings: Settings):
        self._images, self._stream, self.settings = images, stream, settings
        self._tasks = stream.class_tasks[stream.scored_labels]
        rng = generator(settings.seed, "evaluation")
        count = len(stream.task_starts)
        self._rows = [rng.permutation(np.flatnonzero(self._tasks == j)) for j in range(count)]
        self._pending: list[Tensor] = []
        self.cursors = np.zeros(count, np.int64)
        self.points: list[dict[str, Any]] = []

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
        self._pending.append(self._count_correct(method, rows))
        images = np.bincount(self._tasks[rows], minlength=len(begun))
        sampled = images < [len(rows) for rows in self._rows]
        counts = {"images": images.tolist(), "begun": begun.tolist(), "sampled": sampled.tolist()}
        self.points.append({**labels, **counts, "task_end": task_end})

    def settle(self) -> list[dict[str, Any]]:
        """Read back the counts so far."""
        if self._pending:
            counts = torch.stack(self._pending).tolist()
            for point, both in zip(self.points[-len(counts) :], counts, strict=True):
                point["correct"], point["correct_within"] = both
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

    def _count_correct(self, method: Method, rows: np.ndarray) -> Tensor:
        """[2, tasks]: right as `predict_over` asks, and right among the image's own task."""
        device, stream, over = self._images.device, self._stream, self.settings.predict_over
        table = np.stack([stream.scored_ids[rows], stream.scored_labels[rows], self._tasks[rows]])
        ids, labels, tasks = upload(table, device)
        with method.observed(), autocast(self.settings, device):
            method.prepare_to_predict()
            chunks = ids.split(self._chunk_sizes(method, rows))
            scores = torch.cat([method.predict(self._images.gather(chunk)) for chunk in chunks])
        foreign = upload(stream.class_tasks, device) != tasks[:, None]
        barred = foreign if over == "task" else upload(~method.seen & (over == "seen"), device)
        guesses = [scores.masked_fill(mask, -torch.inf).argmax(1) for mask in (barred, foreign)]
        correct = torch.zeros(2, len(self._rows), dtype=torch.int64, device=device)
        return correct.index_add_(1, tasks, (torch.stack(guesses) == labels).long())
