"""How a stream's segments become a method's batches, and after which of them it is scored.

A method's `About.schedule` picks one. Each is a pure function of the step's number, so a resumed
run needs only that number.
"""

import math
from collections.abc import Callable

import numpy as np

from replaybench.core.batches import NOTHING, Batch, Position, Segment
from replaybench.errors import ReplaybenchError
from replaybench.models.backbone import Meter
from replaybench.plugins.declarations import About
from replaybench.settings import Settings
from replaybench.streams.stream import Stream
from replaybench.util.randomness import generator


class Streamed:
    """The usual schedule: a segment's samples in batches, `epochs` times over.

    The first epoch has the stream's order, and a short last batch is kept. The first `inherited`
    segments were trained by another run, and have no steps.
    """

    budget_used: float | None = None
    """With a budget: the largest share of it that any segment has spent, in percent."""

    def __init__(self, stream: Stream, settings: Settings, about: About, inherited: int = 0):
        self.stream, self.settings = stream, settings
        self._shows_segment = about.sees_segment or settings.epochs > 1
        self.final_only = about.final_only or settings.anytime == "final"
        """Whether only the end of the stream is evaluated."""
        self.ends = stream.segment_ends.tolist()
        self.starts = [0, *self.ends[:-1]]
        segments = range(len(self.ends))
        self.per_pass = [math.ceil(self._pass_length(n) / settings.batch_size) for n in segments]
        """The steps in one epoch of each segment."""
        self.steps = [0 if n < inherited else self._count_steps(n) for n in segments]
        """The steps in each segment."""
        self._order: dict[tuple[int, int], np.ndarray] = {}

    def _pass_length(self, segment: int) -> int:
        return self.ends[segment] - self.starts[segment]

    def _count_steps(self, segment: int) -> int:
        steps = self.per_pass[segment] * self.settings.epochs
        return min(steps, self.settings.max_steps or steps)

    def segment(self, index: int) -> Segment:
        """Return what the method is told about a segment."""
        stream = self.stream
        span = slice(self.starts[index], self.ends[index])
        samples = Batch.arriving(stream.ids[span], stream.labels[span])
        classes = np.isin(np.arange(len(stream.class_order)), samples.labels)
        last = index == len(self.ends) - 1
        if not self._shows_segment:
            return Segment(index, classes, last, None)
        hidden = np.split(stream.unlabelled_ids, stream.unlabelled_ends)[index]
        unlabelled = Batch.arriving(hidden, np.full(len(hidden), -1))
        return Segment(index, classes, last, samples, unlabelled)

    def position(self, segment: int, step: int) -> Position:
        """Return the epoch and the batch number of a segment's step."""
        epoch, number = divmod(step, self.per_pass[segment])
        last_epoch = (self.steps[segment] - 1) // self.per_pass[segment]
        return Position(
            segment=segment,
            epoch=epoch,
            number=number,
            last_pass=epoch == last_epoch,
            step=step,
            steps=self.steps[segment],
        )

    def batch(
        self, segment: int, step: int, memory: Callable[[], Batch] = lambda: NOTHING
    ) -> Batch:
        """Return the incoming batch of a step. `memory` returns the method's stored samples."""
        return self._arriving(self._rows(segment, step))

    def _rows(self, segment: int, step: int) -> np.ndarray:
        """Return the positions in the stream of a step's samples."""
        epoch, number = divmod(step, self.per_pass[segment])
        if (segment, epoch) not in self._order:
            order = self.starts[segment] + np.arange(self._pass_length(segment))
            if self._shuffles(segment, epoch):
                generator(self.settings.seed, "epoch", segment, epoch).shuffle(order)
            self._order = {(segment, epoch): order}
        size = self.settings.batch_size
        return self._order[segment, epoch][number * size : (number + 1) * size]

    def _shuffles(self, segment: int, epoch: int) -> bool:
        return epoch > 0 and self.settings.reshuffle

    def _arriving(self, rows: np.ndarray) -> Batch:
        return Batch.arriving(self.stream.ids[rows], self.stream.labels[rows])

    def samples_in(self, batch: Batch) -> int:
        """Return what a step on this batch adds to the record's `samples_seen`."""
        return len(batch)

    def samples_at_end(self, segment: int) -> int:
        """Return what the end of a segment adds to the record's `samples_seen`."""
        return 0

    def begin_segment(self, meter: Meter) -> None:
        """Start counting a segment's work, if the schedule has a budget."""

    def check_spending(self, meter: Meter, segment: int) -> None:
        """Raise an error if the schedule has a budget and the method has exceeded it."""

    def arrived(self, segment: int, steps: int) -> int:
        """Return how far into the stream the run has come, after this many steps of a segment."""
        if not self.steps[segment]:
            return self.ends[segment]
        return min(self.starts[segment] + steps * self.settings.batch_size, self.ends[segment])

    def is_anytime_point(self, segment: int, steps: int) -> bool:
        """Return whether to evaluate after this many steps. A segment's end has its own point."""
        due = steps % self.settings.anytime_every == 0 and steps < self.steps[segment]
        return due and self.settings.scored_within_tasks


class Budgeted(Streamed):
    """A schedule of `budget_steps` steps for each segment, in which the method draws its batches.

    It cannot overspend. Spending is counted in images: a forward pass costs a third of one, and its
    backward pass the rest.
    """

    def __init__(self, stream: Stream, settings: Settings, about: About, inherited: int = 0):
        super().__init__(stream, settings, about, inherited)
        self._shows_segment = True
        self.opening = 0  # the meter's passes when the segment began
        self.budget_used = None

    def _count_steps(self, segment: int) -> int:
        steps = self.settings.budget_steps or 0
        return min(steps, self.settings.max_steps or steps)

    def batch(
        self, segment: int, step: int, memory: Callable[[], Batch] = lambda: NOTHING
    ) -> Batch:
        """Return an empty batch, since the method draws its own."""
        return NOTHING

    def samples_in(self, batch: Batch) -> int:
        """Return the batch size that the budget assumes."""
        return self.settings.batch_size

    def begin_segment(self, meter: Meter) -> None:
        """Start counting a segment's work."""
        self.opening = meter.passes

    def check_spending(self, meter: Meter, segment: int) -> None:
        """Update `budget_used`, and raise an error if the budget is exceeded."""
        s = self.settings
        spent = (meter.passes - self.opening) / 3
        if not spent:
            return
        allowed = (s.budget_steps or 0) * s.batch_size
        self.budget_used = max(self.budget_used or 0, 100 * spent / allowed)
        if spent > allowed:
            raise ReplaybenchError(
                f"{s.method} has spent {spent:g} image passes on task {segment + 1}, and its "
                f"budget is {allowed}. It must forward fewer images."
            )


def slots_per_class(settings: Settings, classes: int) -> int:
    """Return the most samples of each class that a method on the `Joined` schedule keeps."""
    return settings.buffer_per_class or settings.buffer // max(1, classes)


class Joined(Streamed):
    """A schedule whose epochs shuffle the segment together with the method's stored samples."""

    def _stored(self, segment: int) -> int:
        """Return how many samples the method holds during a segment."""
        counts = np.unique(self.stream.labels[: self.starts[segment]], return_counts=True)[1]
        return int(counts.clip(max=slots_per_class(self.settings, len(counts))).sum())

    def _pass_length(self, segment: int) -> int:
        return super()._pass_length(segment) + self._stored(segment)

    def _shuffles(self, segment: int, epoch: int) -> bool:
        return super()._shuffles(segment, epoch) or self._stored(segment) > 0

    def batch(
        self, segment: int, step: int, memory: Callable[[], Batch] = lambda: NOTHING
    ) -> Batch:
        """Return a step's new samples, followed by its stored ones."""
        rows = self._rows(segment, step)
        end = self.ends[segment]  # rows from here on stand for the method's memory
        return self._arriving(rows[rows < end]) + memory()[rows[rows >= end] - end]


class PerTask(Streamed):
    """A schedule with no steps: the method learns the whole segment in `end_segment`."""

    def __init__(self, stream: Stream, settings: Settings, about: About, inherited: int = 0):
        super().__init__(stream, settings, about, inherited)
        self._shows_segment = True
        self._inherited = inherited

    def _count_steps(self, segment: int) -> int:
        return 0

    def samples_at_end(self, segment: int) -> int:
        """Return the segment's size, unless another run trained it."""
        return 0 if segment < self._inherited else self._pass_length(segment)


SCHEDULES = {"streamed": Streamed, "budgeted": Budgeted, "joined": Joined, "per_task": PerTask}
