"""Means, intervals and tests, as pure functions of numbers."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from replaybench.plan.studies import FEWEST_SEEDS

ALPHA = 0.05
WIDEST_POINTS = 8
MARGIN_POINTS = 2
SEEDS_FOR_TIES = 5
"""With fewer, a paired test misses even large gaps, so its silence says nothing."""
POWER, MOST_SEEDS = 0.8, 1000


@dataclass(frozen=True)
class Estimate:
    mean: float
    se: float | None
    """The standard deviation (ddof 1) over the root of n; None if unknown."""
    n: int
    rounding: float = 0
    """Half of the last digit that was printed."""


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


def _t_interval(mean: float, se: float, freedom: float, alpha: float) -> Difference:
    from scipy.special import stdtr, stdtrit  # stages that test nothing need not load SciPy

    if se == 0:
        return Difference(mean, mean, mean, float(mean == 0))
    half = float(stdtrit(freedom, 1 - alpha / 2)) * se
    return Difference(mean, mean - half, mean + half, float(2 * stdtr(freedom, -abs(mean) / se)))


def welch(ours: Estimate, theirs: Estimate, alpha: float = ALPHA) -> Difference | None:
    """The 95% interval of ours less theirs.

    Where their spread is not known, our deviation stands for it; and where their number of runs is
    not, that is one. The interval is widened by what their rounding hides.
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
    """Two one-sided tests find the difference within the margin: its 90% interval is inside."""
    interval = welch(ours, theirs, 2 * ALPHA) if ours.n >= FEWEST_SEEDS else None
    return interval is not None and max(-interval.low, interval.high) < MARGIN_POINTS


def standard_error(spread: float, kind: str, runs: int) -> float | None:
    """From a published spread, if its kind and its number of runs are known."""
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


def seeds_to_settle(lead: Estimate, alpha: float) -> int | None:
    """How many seeds in all give a paired test its power, if the lead and its spread hold."""
    from scipy.special import stdtrit

    if lead.se is None or not lead.mean:
        return None
    deviation = lead.se * math.sqrt(lead.n)
    for count in range(max(lead.n + 1, FEWEST_SEEDS), MOST_SEEDS + 1):
        needed = stdtrit(count - 1, 1 - alpha / 2) + stdtrit(count - 1, POWER)
        if abs(lead.mean) * math.sqrt(count) >= needed * deviation:
            return count
    return None


def paired(
    first: Mapping[int, float], second: Mapping[int, float], least_error: float = 0
) -> Difference | None:
    """A t-test of first less second, over the seeds that both have."""
    gaps = [first[seed] - second[seed] for seed in first if seed in second]
    if len(gaps) < 2:
        return None
    lead = estimate(gaps)
    return _t_interval(lead.mean, max(lead.se or 0, least_error), lead.n - 1, ALPHA)


def least_error(leads: Sequence[float], images: int) -> float:
    """For a lead in points. It is known no better than to one image.

    Seeds that all give the same lead are one measurement, whose noise is the test set's: at most
    that of two independent accuracies of 50%.
    """
    alike = max(leads, default=0) - min(leads, default=0) < 1e-9
    return 100 * math.sqrt(0.5 / images) if alike else 100 / images


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Spearman's. None for fewer than three pairs, or if one side is constant."""

    def ranks(values: Sequence[float]) -> list[float]:
        ordered = sorted(values)
        return [ordered.index(value) + (ordered.count(value) - 1) / 2 for value in values]

    if len(first) < 3 or min(len(set(first)), len(set(second))) < 2:
        return None
    return statistics.correlation(ranks(first), ranks(second))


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


def cost_verdict(ours: float, theirs: Estimate) -> str:
    """Costs have no spread. They may differ in the last printed digit, as counters do."""
    if abs(ours - theirs.mean) <= max(2 * theirs.rounding, 0.025 * theirs.mean):
        return "consistent"
    return "higher" if ours > theirs.mean else "lower"


def best_and_tied(entries: Sequence[Mapping[int, float]]) -> list[bool]:
    """Which entries, each a score by seed, are the highest or not significantly below it.
    With few seeds, only the highest is."""
    if len(entries) < 2 or min(map(len, entries)) < 2:
        return [False] * len(entries)
    best = max(entries, key=lambda entry: statistics.fmean(entry.values()))
    if min(map(len, entries)) < SEEDS_FOR_TIES:
        return [statistics.fmean(e.values()) == statistics.fmean(best.values()) for e in entries]
    tests = [paired(best, entry) for entry in entries if entry is not best]
    adjusted = iter(holm([test.p if test else 1.0 for test in tests]))
    return [entry is best or next(adjusted) >= ALPHA for entry in entries]
