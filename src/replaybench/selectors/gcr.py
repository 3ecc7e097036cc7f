"""GCR (Tiwari et al., arXiv 2111.11210): a weighted subset that matches each class's gradient.

The released code does not run. We select from memory and pool together, under CARES's class
budgets, with the ridge always on; its contrastive term, off by default, is left out.
"""

import numpy as np
from pydantic import Field

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.staged import Staged
from replaybench.declare import About, BaseOptions
from replaybench.plugins.declarations import POOLED
from replaybench.selectors.budgets import by_class

ABOUT = About(
    "GCR",
    fixed=POOLED,
    staged=True,
    pool=1,
    needs_linear_head=True,
    requires=("weighted replay",),
    tiny={"scenario": "chunked", "chunked.size": 30},
)


class Options(BaseOptions):
    """GCR's hyperparameters."""

    ridge: float = Field(default=0.5, gt=0)
    """The penalty on the squared weights, in matching pursuit."""


def matching_pursuit(
    gram: np.ndarray, weights: np.ndarray, count: int, ridge: float
) -> dict[int, float]:
    """Choose at most `count` rows, and return each with its weight v >= 0.

    The weights minimise |sum (w - v) g|^2 + ridge |v|^2. `gram` [n, n] holds the inner products of
    the gradients g, and `weights` [n] is w.
    """
    target, support, v = gram @ weights, np.zeros(0, np.int64), np.zeros(0)
    for _ in range(4 * count):
        pick = np.argmax(target - gram[:, support] @ v)
        if len(support) == count or pick in support:
            break
        support = np.append(support, pick)
        while True:
            v = np.linalg.solve(
                gram[np.ix_(support, support)] + ridge * np.eye(len(support)), target[support]
            )
            if (v >= 0).all():
                break
            support = np.delete(support, v.argmin())
    return dict(zip(support.tolist(), v.tolist(), strict=True))


class GCR(Staged):
    """Selection of a weighted coreset by gradient matching at the head."""

    options: Options
    weighs = True

    def draw(self, buffer: Buffer, count: int) -> np.ndarray:
        """Draw buffer indices to replay. The pool's share is its segment's share of the stream."""
        rng, pooled = buffer.rng, len(buffer) - self.kept
        wanted = count * self.arrivals // max(1, self.arrivals + self.earlier_arrivals)
        new = self.kept + rng.choice(pooled, min(wanted, pooled), replace=False)
        old = rng.choice(self.kept, min(count - len(new), self.kept), replace=False)
        return rng.permutation(np.concatenate([new, old]))

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        """Return each class's rows from matching pursuit, and store their weights in the buffer.

        Random rows of weight 1 fill what is left of a class's budget.
        """
        assert buffer is not None
        inputs, logits, errors = self.model_view.head_terms(batch)
        if buffer.logits is not None:  # the gradient of DER++'s replay loss
            alpha, beta = (
                self.settings.options[f"{self.settings.method}.{k}"] for k in ("alpha", "beta")
            )
            gap = logits - buffer.logits[batch.slots].cpu().numpy()
            errors = alpha * 2 * gap / self.classes + beta * errors
        chosen: dict[int, float] = {}
        for rows, budget in by_class(batch.labels, count):
            gram = (inputs[rows] @ inputs[rows].T) * (errors[rows] @ errors[rows].T)
            found = matching_pursuit(
                gram, buffer.weights[batch.slots[rows]], budget, self.options.ridge
            )
            spare = self.rng.permutation(np.delete(rows, list(found)))[: budget - len(found)]
            chosen |= {rows[row]: weight for row, weight in found.items()} | dict.fromkeys(
                spare, 1.0
            )
        buffer.weights[batch.slots[list(chosen)]] = list(chosen.values())
        return np.array(list(chosen))
