"""Cut a stream into batches, and say after which of them the model is scored."""

import numpy as np

from replaybench.batches import Batch, Segment, Turn
from replaybench.plan.settings import Settings
from replaybench.randomness import generator
from replaybench.streams.stream import Stream


class Schedule:
    """A pure function of the step number, so a resumed run needs only that."""

    def __init__(self, stream: Stream, settings: Settings):
        self.stream, self.settings = stream, settings
        self.ends = stream.segment_ends.tolist()
        self.starts = [0, *self.ends[:-1]]
        self.per_pass = [
            -(-(end - start) // settings.batch_size)
            for start, end in zip(self.starts, self.ends, strict=True)
        ]
        self.steps = [min(n * settings.epochs, settings.max_steps or 2**62) for n in self.per_pass]
        self._order: dict[tuple[int, int], np.ndarray] = {}

    def segment(self, index: int, with_samples: bool) -> Segment:
        span = slice(self.starts[index], self.ends[index])
        samples = Batch.arriving(self.stream.ids[span], self.stream.labels[span])
        classes = np.isin(np.arange(len(self.stream.class_order)), samples.labels)
        visible = with_samples or self.settings.epochs > 1
        return Segment(index, classes, index == len(self.ends) - 1, samples if visible else None)

    def turn(self, segment: int, step: int) -> Turn:
        epoch, number = divmod(step, self.per_pass[segment])
        last = (self.steps[segment] - 1) // self.per_pass[segment]
        return Turn(segment, epoch, number, epoch == last)

    def batch(self, segment: int, step: int) -> Batch:
        """The first pass follows the stream; later ones may be reshuffled. A short end is kept."""
        epoch, number = divmod(step, self.per_pass[segment])
        if (segment, epoch) not in self._order:
            order = np.arange(self.starts[segment], self.ends[segment])
            if epoch and self.settings.reshuffle:
                generator(self.settings.seed, "epoch", segment, epoch).shuffle(order)
            self._order = {(segment, epoch): order}
        size = self.settings.batch_size
        rows = self._order[segment, epoch][number * size : (number + 1) * size]
        return Batch.arriving(self.stream.ids[rows], self.stream.labels[rows])

    def position(self, segment: int, steps: int) -> int:
        """How far into the stream the run has come after this many steps of a segment."""
        return min(self.starts[segment] + steps * self.settings.batch_size, self.ends[segment])

    def is_anytime_point(self, segment: int, steps: int) -> bool:
        """A segment's last step is not one: the end of the segment is scored instead."""
        due = steps % self.settings.anytime_every == 0 and steps < self.steps[segment]
        return due and self.settings.anytime != "none"
