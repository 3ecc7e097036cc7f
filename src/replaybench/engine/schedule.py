"""Cut a stream into batches, and say after which of them the model is scored."""

import numpy as np

from replaybench.batches import NOTHING, Batch, Segment, Turn
from replaybench.plan.settings import Settings
from replaybench.randomness import generator
from replaybench.streams.stream import Stream


class Schedule:
    """A pure function of the step number, so a resumed run needs only that.

    The first `inherited` segments were trained by another run, and have no steps.
    """

    def __init__(
        self, stream: Stream, settings: Settings, inherited: int = 0, joins_memory: bool = False
    ):
        self.stream, self.settings = stream, settings
        self.ends = stream.segment_ends.tolist()
        self.starts = [0, *self.ends[:-1]]
        self.joined = [self._stored(start) if joins_memory else 0 for start in self.starts]
        self.per_pass = [
            -(-(end - start + joined) // settings.batch_size)
            for start, end, joined in zip(self.starts, self.ends, self.joined, strict=True)
        ]
        self.steps = [
            min(settings.budget_steps or n * settings.epochs, settings.max_steps or 2**62)
            * (segment >= inherited)
            for segment, n in enumerate(self.per_pass)
        ]
        self._order: dict[tuple[int, int], np.ndarray] = {}

    def _stored(self, position: int) -> int:
        counts = np.unique(self.stream.labels[:position], return_counts=True)[1]
        return int(counts.clip(max=self.settings.buffer // max(1, len(counts))).sum())

    def segment(self, index: int, with_samples: bool) -> Segment:
        stream, span = self.stream, slice(self.starts[index], self.ends[index])
        samples = Batch.arriving(stream.ids[span], stream.labels[span])
        classes = np.isin(np.arange(len(stream.class_order)), samples.labels)
        last = index == len(self.ends) - 1
        if not (with_samples or self.settings.epochs > 1 or self.settings.budget_steps):
            return Segment(index, classes, last, None)
        hidden = np.split(stream.unlabelled_ids, stream.unlabelled_ends)[index]
        return Segment(
            index, classes, last, samples, Batch.arriving(hidden, np.full(len(hidden), -1))
        )

    def turn(self, segment: int, step: int) -> Turn:
        epoch, number = divmod(step, self.per_pass[segment])
        last = (self.steps[segment] - 1) // self.per_pass[segment]
        return Turn(segment, epoch, number, epoch == last, step, self.steps[segment])

    def batch(self, segment: int, step: int, memory: Batch = NOTHING) -> Batch:
        """The first pass follows the stream; later ones may be reshuffled. A short end is kept.

        On a budget it is empty, since the method draws its own.
        """
        if self.settings.budget_steps:
            return NOTHING
        epoch, number = divmod(step, self.per_pass[segment])
        end, joined = self.ends[segment], self.joined[segment]
        if (segment, epoch) not in self._order:
            order = np.arange(self.starts[segment], end + joined)
            if (epoch and self.settings.reshuffle) or joined:
                generator(self.settings.seed, "epoch", segment, epoch).shuffle(order)
            self._order = {(segment, epoch): order}
        size = self.settings.batch_size
        rows = self._order[segment, epoch][number * size : (number + 1) * size]
        new = rows[rows < end]
        batch = Batch.arriving(self.stream.ids[new], self.stream.labels[new])
        return batch + memory[rows[rows >= end] - end] if joined else batch

    def position(self, segment: int, steps: int) -> int:
        """How far into the stream the run has come after this many steps of a segment."""
        if not self.steps[segment]:
            return self.ends[segment]
        return min(self.starts[segment] + steps * self.settings.batch_size, self.ends[segment])

    def is_anytime_point(self, segment: int, steps: int) -> bool:
        """A segment's last step is not one: the end of the segment is scored instead."""
        due = steps % self.settings.anytime_every == 0 and steps < self.steps[segment]
        return due and self.settings.scored_within_tasks
