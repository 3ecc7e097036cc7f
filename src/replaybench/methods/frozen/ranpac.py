"""RanPAC (McDonnell et al., arXiv 2307.02251): ridge regression on random projections.

This is the paper's variant without adaptation to the first task.
"""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from replaybench.declare import BaseOptions
from replaybench.methods.frozen.protocol import on_frozen_features
from replaybench.methods.frozen.statistics import FromFeatures

ABOUT = on_frozen_features(
    "RanPAC",
    predicts_with_head=False,
    work=lambda s, samples: 4 * samples * s.options["ranpac.width"] ** 2 / 1e5,
    holds=lambda s, classes: 4 * 8 * s.options["ranpac.width"] ** 2,  # four float64 matrices
    tiny={"ranpac.width": 60},
    colour="#cc6677",
)
RIDGES = [10.0**power for power in range(-8, 9)]
FITTED_SHARE = 0.8


class Options(BaseOptions):
    """RanPAC's hyperparameters."""

    width: int = Field(default=10_000, ge=0, le=50_000)
    """The number of random projections. 0 uses the features as they are."""


def ridge_solution(gram: Tensor, cross: Tensor, ridge: float) -> Tensor:
    """Return (gram + ridge I)^-1 cross, for `gram` [D, D] and `cross` [D, K]."""
    steadied = gram.clone()
    steadied.diagonal().add_(ridge)
    return torch.linalg.solve(steadied, cross)


def best_ridge(rows: Tensor, targets: Tensor) -> float:
    """Return the ridge that, fitted on 80% of `rows` [n, D], errs least on the others.

    One eigendecomposition serves every candidate.
    """
    count = max(1, int(FITTED_SHARE * len(rows)))
    fitted, held = rows[:count], rows[count:]
    if count < rows.shape[1]:  # the smaller of the two equal forms
        values, basis = torch.linalg.eigh(fitted @ fitted.T)
        left, right = held @ fitted.T @ basis, basis.T @ targets[:count]
    else:
        values, basis = torch.linalg.eigh(fitted.T @ fitted)
        left, right = held @ basis, basis.T @ (fitted.T @ targets[:count])

    def error(ridge: float) -> float:
        guesses = left @ (right / (values.clamp(min=0) + ridge)[:, None])
        return float((guesses - targets[count:]).square().sum())

    return min(RIDGES, key=error)


class RanPAC(FromFeatures):
    """Ridge regression from randomly projected features to one-hot labels."""

    options: Options

    def setup(self) -> None:
        """Draw the projection, and make room for the regression's sums."""
        classes, inputs = self.model.head.weight.shape
        width = self.options.width or inputs
        self._projection = self.zeros(inputs, self.options.width)
        self._projection.copy_(torch.from_numpy(self.rng.standard_normal(self._projection.shape)))
        self.gram, self.cross = self.zeros(width, width), self.zeros(width, classes)
        self.solution = self.zeros(width, classes)

    def projected(self, features: Tensor) -> Tensor:
        """Return relu(features @ projection), [n, width]."""
        features = features.to(self._projection)
        return (features @ self._projection).relu() if self.options.width else features

    def end_segment(self) -> None:
        """Add the task to the sums, choose the ridge on its samples, and solve."""
        features, labels = self.task_features()
        rows, targets = (
            self.projected(features),
            functional.one_hot(labels, len(self.seen)).double(),
        )
        self.gram.addmm_(rows.T, rows)
        self.cross.addmm_(rows.T, targets)
        order = self.rng.permutation(len(rows))
        ridge = best_ridge(rows[order], targets[order])
        self.solution = ridge_solution(self.gram, self.cross, ridge)
        (count, width), small = rows.shape, min(rows.shape)
        self.charge(count * (self._projection.numel() + width * (width + small)) + width**3 / 3)
        if self.segment.last:  # it would make the saved model a hundred times as large
            self.gram = self.gram[:0].clone()

    def predict(self, x: Tensor) -> Tensor:
        """Return the regression's outputs, [n, K]."""
        return self.projected(self.features(x)) @ self.solution
