"""Means, intervals and tests, as pure functions of numbers."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from replaybench.plan.studies import FEWEST_SEEDS

ALPHA = 0.05
WIDEST_POINTS = 8


@dataclass(frozen=True)
class Estimate:
    mean: float
    se: float | None
    """The standard deviation (ddof 1) over the root of n; None if unknown."""
    n: int


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float
    high: float
    p: float
    """Two-sided."""


def estimate(values: Sequence[float]) -> Estimate:
    se = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
    return Estimate(statistics.fmean(values), se, len(values))


def _t_interval(mean: float, se: float, freedom: float) -> Difference:
    from scipy.special import stdtr, stdtrit  # stages that test nothing need not load SciPy

    if se == 0:
        return Difference(mean, mean, mean, float(mean == 0))
    half = float(stdtrit(freedom, 1 - ALPHA / 2)) * se
    return Difference(mean, mean - half, mean + half, float(2 * stdtr(freedom, -abs(mean) / se)))


def welch(ours: Estimate, theirs: Estimate) -> Difference | None:
    """The 95% interval of ours less theirs. Without their spread, ours alone is used."""
    if ours.se is None:
        return None
    if not theirs.se:
        return _t_interval(ours.mean - theirs.mean, ours.se, ours.n - 1)
    variance = ours.se**2 + theirs.se**2
    freedom = variance**2 / (ours.se**4 / (ours.n - 1) + theirs.se**4 / (theirs.n - 1))
    return _t_interval(ours.mean - theirs.mean, math.sqrt(variance), freedom)


def paired(first: Mapping[int, float], second: Mapping[int, float]) -> Difference | None:
    """A t-test of first less second, over the seeds that both have."""
    gaps = [first[seed] - second[seed] for seed in first if seed in second]
    return welch(estimate(gaps), Estimate(0, None, 0)) if gaps else None


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    adjusted, largest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        largest = max(largest, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = largest
    return adjusted


def verdict(seeds: int, difference: Difference | None) -> str:
    if difference is None or seeds < FEWEST_SEEDS:
        return "inconclusive"
    if difference.low > 0:
        return "higher"
    if difference.high < 0:
        return "lower"
    return (
        "consistent" if max(-difference.low, difference.high) <= WIDEST_POINTS else "inconclusive"
    )


def cost_verdict(ours: float, theirs: float) -> str:
    """Costs have no spread. They are printed as whole numbers, by a slightly different counter."""
    if abs(ours - theirs) <= max(1, 0.025 * theirs):
        return "consistent"
    return "higher" if ours > theirs else "lower"


def best_and_tied(entries: Sequence[Mapping[int, float]]) -> list[bool]:
    """Which entries, each a score by seed, are the highest or not significantly below it."""
    if len(entries) < 2 or min(map(len, entries)) < 2:
        return [False] * len(entries)
    best = max(entries, key=lambda entry: statistics.fmean(entry.values()))
    tests = [paired(best, entry) for entry in entries if entry is not best]
    adjusted = iter(holm([test.p if test else 1.0 for test in tests]))
    return [entry is best or next(adjusted) >= ALPHA for entry in entries]
