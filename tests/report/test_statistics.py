"""Checked against scipy.stats, which the code under test does not use, and by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from replaybench.report.stats import statistics as ours
from replaybench.report.stats.statistics import Difference, Estimate, Scores

samples = st.lists(st.integers(0, 1000).map(lambda n: n / 10), min_size=2, max_size=10, unique=True)
quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def agrees(found, test):
    expected = (*test.confidence_interval(), test.pvalue)
    return (found.low, found.high, found.p) == approx(expected, abs=1e-7)


@quick
@given(samples, samples)
def test_welch(first, second):
    found = ours.welch(ours.estimate(first), ours.estimate(second))
    assert agrees(found, stats.ttest_ind(first, second, equal_var=False))


@quick
@given(samples)
def test_without_a_published_spread_our_deviation_stands_for_it(values):
    found = ours.welch(ours.estimate(values), Estimate(40, None, 5))
    error = np.std(values, ddof=1) * (1 / len(values) + 1 / 5) ** 0.5
    expected = stats.t.interval(0.95, len(values) - 1, np.mean(values) - 40, error)
    assert (found.low, found.high) == approx(expected, abs=1e-7)


def test_pairs_are_matched_by_seed():
    found = ours.paired(Scores({0: 41, 1: 45, 2: 39, 7: 0}) - Scores({2: 20, 0: 25, 1: 24}))
    assert agrees(found, stats.ttest_rel([41, 45, 39], [25, 24, 20]))
    assert ours.paired(Scores({0: 1})) is None


def test_holm():
    assert ours.holm([0.01, 0.04, 0.03, 0.005]) == approx([0.03, 0.06, 0.06, 0.02])
    assert ours.holm([0.7, 0.6]) == [1, 1]


@pytest.mark.parametrize(
    ("seeds", "low", "high", "verdict"),
    [
        (3, -2, 8, "consistent"),
        (3, -8.1, 1, "inconclusive"),
        (3, 0.1, 20, "higher"),
        (3, -3, -0.1, "lower"),
        (2, 5, 6, "inconclusive"),
    ],
)
def test_verdicts(seeds, low, high, verdict):
    assert ours.verdict(seeds, Difference((low + high) / 2, low, high, 0.5)) == verdict


def test_one_true_match_in_twenty_is_flagged():
    rng = np.random.default_rng(0)
    draws = ((rng.normal(40, 2, 5).tolist(), rng.normal(40, 3, 10).tolist()) for _ in range(2000))
    verdicts = [ours.verdict(5, ours.welch(*map(ours.estimate, pair))) for pair in draws]
    assert (verdicts.count("higher") + verdicts.count("lower")) / 2000 == approx(0.05, abs=0.015)


def test_bold_is_the_best_and_those_not_significantly_worse():
    rows = [50, 60, 70], [52, 57, 69], [45, 55.2, 64.9]
    assert ours.best_and_tied([Scores(dict(enumerate(row))) for row in rows]) == [True, True, False]
    noisy = [Scores(dict(enumerate(row))) for row in (*rows, [10, 90, 20])]  # the worst of all
    assert ours.best_and_tied(noisy) == [True, True, False, False]
    assert not any(ours.best_and_tied([Scores(dict(enumerate(row[:2]))) for row in rows]))


@pytest.mark.parametrize("gap", [0.5, 1.0, 1.2, -1.3, 2.5])
def test_equivalence_is_two_one_sided_tests(gap):
    mine, theirs = Estimate(50 + gap, 0.3, 5), Estimate(50, 0.4, 10)
    sides = [
        stats.ttest_ind_from_stats(
            50 + gap + shift, 0.3 * 5**0.5, 5, 50, 0.4 * 10**0.5, 10, False, alternative
        ).pvalue
        for shift, alternative in ((2, "greater"), (-2, "less"))
    ]
    assert ours.equivalent(mine, theirs) == (max(sides) < 0.05)


def test_each_kind_of_published_spread_gives_the_standard_error():
    sample = np.array([3.0, 4, 8, 9])
    half = stats.t.interval(0.95, 3, scale=stats.sem(sample))[1]
    spreads = {"sd": sample.std(ddof=1), "sd_population": sample.std(), "ci95": half}
    for kind, spread in spreads.items():
        assert ours.standard_error(spread, kind, 4) == pytest.approx(stats.sem(sample))
    assert ours.standard_error(1, "", 4) is None
