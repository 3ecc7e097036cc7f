"""Classes that fade into each other, with no task boundaries (Caccia et al., 2022).

Each sample's class is drawn, among those with samples left, with weight
- `code`: exp(-kappa c). The authors' code is meant to be Gaussian, but time cancels out of it, so
  the stream moves on only as classes run out.
- `paper`: a Gaussian in time around the middle of the class's turn, `width` classes wide.

`level` is the mean number of distinct labels in a batch of ten. The paper gives no parameters
for levels other than 2; ours were found by simulation on ten classes of 5,000.
"""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from replaybench.declare import About, BaseOptions, OnlyIf
from replaybench.streams.stream import Arrangement, Scenario

ABOUT = About("blurry boundaries", fixed={"tasks": 1, "later_fraction": 1.0})
KAPPA = {1: 1000.0, 2: 1.6, 3: 0.82, 4: 0.45, 5: 0.23}


class Options(BaseOptions):
    """The rule by which classes overlap, and how much they do."""

    level: Annotated[int, OnlyIf(rule="code")] = Field(default=2, ge=1, le=5, title="Blur level")
    rule: Literal["code", "paper"] = "code"
    width: Annotated[float, OnlyIf(rule="paper")] = Field(default=0.25, gt=0)


class Blurry(Scenario):
    """One long segment in which the classes follow each other with overlap."""

    options: Options

    def arrange(self, classes: list[np.ndarray]) -> Arrangement:
        """Draw each position's class by the rule, and take that class's next random sample."""
        queues = [list(self.rng.permutation(ids)) for ids in classes]
        sizes = np.array([len(ids) for ids in classes])
        middles = np.cumsum(sizes) - sizes / 2
        by_rank = -KAPPA[self.options.level] * np.arange(len(classes))
        exhausted = np.zeros(len(classes))
        ids = []
        for time in range(sizes.sum()):
            log_weights = by_rank
            if self.options.rule == "paper":
                log_weights = -0.5 * ((time - middles) / (self.options.width * sizes.mean())) ** 2
            # The largest log-weight plus Gumbel noise is a draw in proportion to the weights.
            drawn = np.argmax(log_weights + exhausted + self.rng.gumbel(size=len(classes)))
            ids.append(queues[drawn].pop())
            if not queues[drawn]:
                exhausted[drawn] = -np.inf
        return Arrangement(np.array(ids), np.array([len(ids)]), np.arange(len(classes)))
