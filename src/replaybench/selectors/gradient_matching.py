"""Herding, ignoring classes, on each sample's unit gradient at the head, as in the OCS code."""

from itertools import islice

import numpy as np

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.herding import herd, unit_rows
from replaybench.core.staged import Staged
from replaybench.declare import About

ABOUT = About("gradient matching", staged=True, pool=2, needs_linear_head=True)


class GradientMatching(Staged):
    """Selection of samples whose mean gradient is near that of all."""

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        """Return the first `count` rows in the herding order of the unit gradients."""
        inputs, _, errors = self.model_view.head_terms(batch)
        return np.fromiter(islice(herd(unit_rows(inputs), unit_rows(errors)), count), np.int64)
