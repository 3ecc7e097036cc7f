"""Measure how far a run has come, for its log and for estimates of other runs' times."""

import time
from typing import NamedTuple

from replaybench.engine.loop import Training
from replaybench.util.console import duration

FEWEST_TIMED_STEPS = 50


class Timing(NamedTuple):
    """The share of a run that is done, and the share that took `seconds` since it last started."""

    share_done: float = 0
    share_timed: float = 0
    seconds: float = 0


class ProgressMeter:
    """Follows a `Training` from where it starts or resumes.

    `steps_are_even` says that its steps are a fair measure of its work.
    """

    def __init__(self, training: Training, steps_are_even: bool):
        self._training, self._steps_are_even = training, steps_are_even
        self._takes_steps = any(training.schedule.steps)
        self.unit = "step" if self._takes_steps else "task"
        steps = training.schedule.steps
        self.total = sum(steps) if self._takes_steps else len(steps)
        self._done_at_start = self.done
        self.began = time.monotonic()
        self.busy_seconds = 0.0

    @property
    def done(self) -> int:
        """The number of steps done; or of tasks, in a run that takes no steps."""
        progress = self._training.progress
        return progress.steps if self._takes_steps else progress.segment

    def timing(self, has_ended: bool) -> Timing:
        """Return the run's timing. Its `share_timed` is 0 if it says too little about speed."""
        done_here, share_timed = self.done - self._done_at_start, 0.0
        if has_ended and self._done_at_start == 0:
            share_timed = 1
        elif self._takes_steps and self._steps_are_even and done_here >= FEWEST_TIMED_STEPS:
            share_timed = done_here / self.total
        return Timing(self.done / self.total, share_timed, self.busy_seconds)

    def describe(self) -> str:
        """Return a phrase such as "step 40 of 500, 2 min left"."""
        rate = (self.done - self._done_at_start) / (time.monotonic() - self.began)
        left = "finishing"
        if rate and self.done < self.total:
            left = f"{duration((self.total - self.done) / rate)} left"
        return f"{self.unit} {self.done} of {self.total}, {left}"
