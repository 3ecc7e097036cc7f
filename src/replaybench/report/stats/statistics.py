"""Means, confidence intervals and significance tests, as pure functions of numbers."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from replaybench.plan.studies import FEWEST_SEEDS

ALPHA = 0.05
WIDEST_POINTS = 8
"""An interval that reaches further than this from 0 is inconclusive."""
MARGIN_POINTS = 2
"""The margin of the equivalence test."""
POWER = 0.8
MOST_SEEDS = 1000
SMALLEST_P = 1e-30


@dataclass(frozen=True)
class Estimate:
    """A mean over `n` runs, with its standard error."""

    mean: float
    se: float | None
    """The standard deviation (ddof 1) over the root of n; None if unknown."""
    n: int
    rounding: float = 0
    """Half of the last digit that was printed."""


@dataclass(frozen=True)
class Difference:
    """A difference between two means, with its confidence interval from `low` to `high`."""

    mean: float
    low: float
    high: float
    p: float
    """The two-sided p-value."""


@dataclass(frozen=True)
class Scores:
    """One side of a comparison, or the lead of one side over another. Higher is better."""

    by_seed: Mapping[int, float]
    test_variance: float = 0
    """What another test set would add to the variance of their mean. More seeds do not lower it."""

    def __sub__(self, other: "Scores") -> "Scores":
        """Return the lead on each seed that both have. The sides are taken to err independently."""
        shared = [seed for seed in self.by_seed if seed in other.by_seed]
        leads = {seed: self.by_seed[seed] - other.by_seed[seed] for seed in shared}
        return Scores(leads, self.test_variance + other.test_variance)

    @property
    def mean(self) -> float:
        """The mean over seeds."""
        return statistics.fmean(self.by_seed.values())


def estimate(values: Sequence[float]) -> Estimate:
    """Return the mean of some values, with its standard error if there are several."""
    se = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
    return Estimate(statistics.fmean(values), se, len(values))


def _t_interval(mean: float, se: float, freedom: float, alpha: float) -> Difference:
    from scipy.special import stdtr, stdtrit  # stages that test nothing need not load SciPy

    if se == 0:
        return Difference(mean, mean, mean, float(mean == 0))
    half = float(stdtrit(freedom, 1 - alpha / 2)) * se
    return Difference(mean, mean - half, mean + half, float(2 * stdtr(freedom, -abs(mean) / se)))


def welch(ours: Estimate, theirs: Estimate, alpha: float = ALPHA) -> Difference | None:
    """Return Welch's interval of ours less theirs, or None if we have only one run.

    If their spread is unknown, our deviation stands for it. If their number of runs is unknown, it
    is taken as one. The interval is widened by what their rounding hides.
    """
    if ours.se is None:
        return None
    if theirs.se:
        variance = ours.se**2 + theirs.se**2
        freedom = variance**2 / (ours.se**4 / (ours.n - 1) + theirs.se**4 / (theirs.n - 1))
    else:
        variance, freedom = ours.se**2 * (1 + ours.n / max(1, theirs.n)), ours.n - 1
    gap, error = ours.mean - theirs.mean, math.sqrt(variance)
    plain = _t_interval(gap, error, freedom, alpha)
    nearest = _t_interval(max(0, abs(gap) - theirs.rounding), error, freedom, alpha)
    return Difference(gap, plain.low - theirs.rounding, plain.high + theirs.rounding, nearest.p)


def equivalent(ours: Estimate, theirs: Estimate) -> bool:
    """Return whether two one-sided tests find the difference within `MARGIN_POINTS`."""
    interval = welch(ours, theirs, 2 * ALPHA) if ours.n >= FEWEST_SEEDS else None
    return interval is not None and max(-interval.low, interval.high) < MARGIN_POINTS


def standard_error(spread: float, kind: str, runs: int) -> float | None:
    """Convert a published spread to a standard error, if its kind and number of runs are known."""
    from scipy.special import stdtrit

    if runs < 2:
        return None
    divisors = {
        "se": 1,
        "sd": math.sqrt(runs),
        "sd_population": math.sqrt(runs - 1),
        "ci95": float(stdtrit(runs - 1, 0.975)),
    }
    return spread / divisors[kind] if kind in divisors else None


def _margin(seed_error: float, seeds: int, test_variance: float, alpha: float) -> float:
    """Return half the interval of a lead: the seeds' and the test set's margins, added in squares.

    This is Banerjee's interval. Unlike Welch's, it never narrows when either variance grows.
    """
    from scipy.special import ndtri, stdtrit

    of_seeds = stdtrit(seeds - 1, alpha / 2) * seed_error
    return math.hypot(of_seeds, ndtri(alpha / 2) * math.sqrt(test_variance))


def paired(lead: Scores) -> Difference | None:
    """Test a lead against 0, counting both the seeds and the finite test set.

    `p` is the level at which the interval just reaches 0. With no test-set variance this is the
    paired t-test, and with no variance between seeds a z-test. None for fewer than two seeds.
    """
    if len(lead.by_seed) < 2:
        return None
    found = estimate(list(lead.by_seed.values()))

    def margin(alpha: float) -> float:
        return _margin(found.se or 0, found.n, lead.test_variance, alpha)

    low, high = math.log(SMALLEST_P), 0.0
    for _ in range(50):  # bisect the logarithm of p
        middle = (low + high) / 2
        if margin(math.exp(middle)) < abs(found.mean):
            high = middle
        else:
            low = middle
    half = margin(ALPHA)
    return Difference(found.mean, found.mean - half, found.mean + half, math.exp(high))


def seeds_to_settle(lead: Scores, alpha: float) -> int | None:
    """Return the total seeds that give the test its power, if a positive lead and its spread hold.

    It is None if no number would, as when the lead is within the test set's own margin.
    """
    from scipy.special import stdtrit

    deviation = statistics.stdev(lead.by_seed.values())
    for count in range(max(len(lead.by_seed) + 1, FEWEST_SEEDS), MOST_SEEDS + 1):
        error = deviation / math.sqrt(count)
        unlucky = lead.mean - stdtrit(count - 1, POWER) * error
        if unlucky > _margin(error, count, lead.test_variance, alpha):
            return count
    return None


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Return Spearman's correlation, or None for fewer than three pairs or a constant side."""

    def ranks(values: Sequence[float]) -> list[float]:
        ordered = sorted(values)
        return [ordered.index(value) + (ordered.count(value) - 1) / 2 for value in values]

    if len(first) < 3 or min(len(set(first)), len(set(second))) < 2:
        return None
    return statistics.correlation(ranks(first), ranks(second))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by Holm's step-down method, and return them in the order given."""
    adjusted, largest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        largest = max(largest, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = largest
    return adjusted


def verdict(seeds: int, difference: Difference | None) -> str:
    """Classify our difference from a published number by its confidence interval."""
    if difference is None or seeds < FEWEST_SEEDS:
        return "inconclusive"
    if difference.low > 0:
        return "higher"
    if difference.high < 0:
        return "lower"
    reach = max(-difference.low, difference.high)
    return "consistent" if reach <= WIDEST_POINTS else "inconclusive"


def cost_verdict(ours: float, theirs: Estimate) -> str:
    """Compare a cost, which has no spread: it may differ by 2.5% or in its last printed digit."""
    if abs(ours - theirs.mean) <= max(2 * theirs.rounding, 0.025 * theirs.mean):
        return "consistent"
    return "higher" if ours > theirs.mean else "lower"


def best_and_tied(entries: Sequence[Scores]) -> list[bool]:
    """Flag the entry with the highest mean, and the next ones until one trails it significantly.

    So a noisy entry is never flagged while one with a higher mean is not.
    None is flagged unless each has enough seeds for a verdict.
    """
    if not entries or min(len(entry.by_seed) for entry in entries) < FEWEST_SEEDS:
        return [False] * len(entries)
    best = max(entries, key=lambda entry: entry.mean)
    first_beaten = -math.inf
    for entry in entries:
        test = paired(best - entry)
        if test is not None and test.low > 0:
            first_beaten = max(first_beaten, entry.mean)
    return [entry.mean > first_beaten for entry in entries]
