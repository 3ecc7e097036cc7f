"""RanDumb (Prabhu et al., arXiv 2402.08823): discriminant analysis on random Fourier features.

It needs no pretrained model. `augment` adds each image's mirror. The kernel's width follows the
code, since the paper's gives chance, and the shrinkage follows the paper. Its matrices are float32.
"""

import math

import torch
from pydantic import Field
from torch import Tensor

from replaybench.declare import BaseOptions, Settings
from replaybench.methods.frozen.protocol import on_frozen_features
from replaybench.methods.frozen.statistics import (
    FromFeatures,
    class_sums,
    discriminant,
    pooled_covariance,
    shrink_by_oas,
)


def refuse(s: Settings, classes: int) -> str | None:
    """Return an error message if images would be mirrored after their pixels are rearranged."""
    if s.augment and s.flip and s.scenario in ("permuted", "rotated"):
        return f"randumb would mirror images after they are {s.scenario}. Set 'flip: false'."
    return None


ABOUT = on_frozen_features(
    "RanDumb",
    defaults={"backbone": "flatten", "normalize": "dataset", "augment": True, "anytime": "final"},
    fixed={"augmentation": "crop_flip", "crop_padding": 0, "crop_area": 1},
    predicts_with_head=False,
    refuse=refuse,
    work=lambda s, samples: samples * (s.options["randumb.width"] + 5000) ** 2 / 1e5,
    holds=lambda s, classes: 4 * 4 * s.options["randumb.width"] ** 2,  # four float32 matrices
    tiny={"backbone": "flatten", "augment": True, "randumb.width": 200, "anytime": "none"},
    colour="#777777",
)
ROWS_AT_ONCE = 1000
BAND = 5000
"""The sum of outer products is symmetric, so each band of its rows stops at the diagonal."""


class Options(BaseOptions):
    """RanDumb's hyperparameters."""

    width: int = Field(default=25_000, ge=0, le=50_000)
    """The number of Fourier features. 0 uses the pixels as they are."""
    ridge: float = Field(default=1e-5, gt=0)
    """Added to the covariance's diagonal."""


def fourier_features(x: Tensor, waves: Tensor, phases: Tensor) -> Tensor:
    """Return sqrt(2 / D) cos(x W' + b), for x [n, d], `waves` W [D, d] and `phases` b [D]."""
    return math.sqrt(2 / len(phases)) * torch.addmm(phases, x, waves.T).cos()


class RanDumb(FromFeatures):
    """Linear discriminant analysis on a fixed random embedding."""

    options: Options

    def setup(self) -> None:
        """Draw the random embedding, and make room for the sums and the classifier."""
        (classes, inputs), count = self.model.head.weight.shape, self.options.width
        width, kind = count or inputs, self.model.head.weight.dtype
        self._waves = self.zeros(count, inputs, dtype=kind)
        self._waves.copy_(
            torch.from_numpy(self.rng.normal(0, (2 / inputs) ** 0.5, (count, inputs)))
        )
        self._phases = torch.from_numpy(self.rng.uniform(0, 2 * math.pi, count)).to(self._waves)
        self.squares = self.zeros(width, width, dtype=kind)
        self.sums = self.zeros(classes, width, dtype=kind)
        self.counts = self.zeros(classes, dtype=kind)
        self.weight, self.bias = torch.zeros_like(self.sums), torch.zeros_like(self.counts)

    def embedded(self, x: Tensor) -> Tensor:
        """Return the images' random Fourier features, [n, width]."""
        features = self.features(x)
        return (
            fourier_features(features, self._waves, self._phases) if len(self._phases) else features
        )

    def end_segment(self) -> None:
        """Add the task to the sums, and solve for the classifier if it will be evaluated."""
        assert self.segment.samples is not None
        mirrors = self.settings.augment and self.settings.flip
        for chunk in self.chunks(self.segment.samples, ROWS_AT_ONCE):
            for view in (chunk, chunk.mirrored()) if mirrors else (chunk,):
                rows = self.embedded(view.x)
                sums, counts = class_sums(rows, view.y, len(self.seen))
                self.add_squares(rows)
                self.sums += sums
                self.counts += counts
                self.charge(len(rows) * self._waves.numel())
        if self.segment.last or self.settings.anytime != "final":
            self.solve()
        if self.segment.last:  # it would make the saved model gigabytes large
            self.squares = self.squares[:0].clone()

    def add_squares(self, rows: Tensor) -> None:
        """Add the outer products of `rows` [n, width] to the lower part of `squares`."""
        for start in range(0, len(self.squares), BAND):
            stop = start + BAND
            band = self.squares[start:stop, :stop]
            band.addmm_(rows[:, start:stop].T, rows[:, :stop])
            self.charge(len(rows) * band.numel())

    def solve(self) -> None:
        """Complete `squares` by symmetry, shrink the covariance, and fit the discriminant."""
        for start in range(BAND, len(self.squares), BAND):
            stop = start + BAND
            self.squares[:start, start:stop] = self.squares[start:stop, :start].T
        covariance = pooled_covariance(self.squares, self.sums, self.counts)
        shrink_by_oas(covariance, float(self.counts.sum())).diagonal().add_(self.options.ridge)
        means = self.sums / self.counts.clamp(min=1)[:, None]
        self.weight, self.bias = discriminant(covariance, means)
        self.charge(len(covariance) ** 3 / 3)

    def predict(self, x: Tensor) -> Tensor:
        """Return the discriminant's scores, [n, K]."""
        return self.embedded(x) @ self.weight.T + self.bias
