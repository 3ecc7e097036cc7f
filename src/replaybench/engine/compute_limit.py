"""Keep a method's work within the setting `compute`."""

from collections.abc import Iterator

from replaybench.core.batches import Position
from replaybench.engine.cost import Ledger
from replaybench.errors import ReplaybenchError
from replaybench.settings import Settings

TOLERATED = 1.02  # times the allowance, since no update's cost is known before it is taken
ROUNDING = 1e-6


class Allowance:
    """A budget to which each incoming sample adds `compute` forward passes, for any work."""

    def __init__(self, settings: Settings, ledger: Ledger):
        self._settings = settings
        self._ledger = ledger
        self.earned = 0.0
        self.largest_update = 0.0
        self.task_ends: list[float] = []
        """What the end of each task has cost."""
        self.spent_in_steps = 0.0

    def earn(self, samples: int) -> None:
        """Add the share of a batch that has just arrived."""
        self.earned += (self._settings.compute or 0) * samples

    def updates(self, position: Position) -> Iterator[None]:
        """Yield for each update that the method can afford, however expensive it turns out."""
        reserved = self._expected_task_end() * (position.step + 1) / position.steps
        spent = self._ledger.passes
        while spent + self.largest_update + reserved < self.earned + ROUNDING:
            yield
            before, spent = spent, self._ledger.passes
            self.largest_update = max(self.largest_update, spent - before)
            if spent == before:  # it has nothing to do yet
                break
        self.spent_in_steps = spent

    def _expected_task_end(self) -> float:
        """Estimate the next task end's cost: the largest so far, plus the latest rise."""
        latest = self.task_ends[-2:] or [0.0]
        return max(self.task_ends, default=0.0) + max(0.0, latest[-1] - latest[0])

    def end_task(self, last: bool) -> None:
        """Note what the task's end has cost. After the last, refuse a run that has overspent."""
        s = self._settings
        spent = self._ledger.passes
        self.task_ends.append(spent - self.spent_in_steps)
        if last and s.compute and spent > TOLERATED * self.earned:
            raise ReplaybenchError(
                f"{s.method} spent {s.compute * spent / self.earned:.3g} forward passes for each "
                f"sample, and 'compute' allows {s.compute:g}: its work came in a burst that "
                "skipping later updates could not make up for. Raise 'compute', or remove it."
            )
