"""The compute budget, which no method can overspend."""

from replaybench.errors import ReplaybenchError
from replaybench.models.backbone import Meter
from replaybench.plan.settings import Settings


class Ledger:
    """It counts images: a forward pass costs a third of one, and its backward pass the rest."""

    def __init__(self, meter: Meter, settings: Settings):
        self._meter, self.settings = meter, settings
        self.opening = 0
        self.most_used: float | None = None
        """The largest share of a segment's budget that was spent, in percent."""

    def open(self) -> None:
        self.opening = self._meter.passes

    def check(self, segment: int) -> None:
        s, spent = self.settings, (self._meter.passes - self.opening) / 3
        if not s.budget_steps or not spent:
            return
        allowed = s.budget_steps * s.batch_size
        self.most_used = max(self.most_used or 0, 100 * spent / allowed)
        if spent > allowed:
            raise ReplaybenchError(
                f"{s.method} has spent {spent:g} image passes on task {segment + 1}, and its "
                f"budget is {allowed}. It must forward fewer images."
            )
