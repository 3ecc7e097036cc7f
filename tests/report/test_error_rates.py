"""Seeded simulations of the error rates that docs/verdicts.md states."""

import numpy as np
import pytest
from made_up import Report
from pytest import approx
from scipy import stats

from replaybench.report.stats import statistics as ours
from replaybench.report.stats.results import gather
from replaybench.report.stats.scoreboard import scoreboard
from replaybench.report.stats.statistics import Estimate
from replaybench.report.stats.verdicts import outcome

TRIALS = 1500
KINDS = {  # what a paper prints of its runs
    "standard error": lambda runs: ours.estimate(runs),
    "no spread": lambda runs: Estimate(np.mean(runs), None, len(runs)),
    "nor a number of runs": lambda runs: Estimate(np.mean(runs), None, 0),
    "whole points": lambda runs: Estimate(round(np.mean(runs)), None, len(runs), 0.5),
}


def share(judge, kind, seeds, runs, gap=0, deviation=1.5):
    rng = np.random.default_rng(0)
    centres = rng.uniform(40, 41, TRIALS)
    mine = (rng.normal(centre + gap, deviation, seeds).tolist() for centre in centres)
    theirs = (rng.normal(centre, deviation, runs).tolist() for centre in centres)
    return np.mean([*map(judge, map(ours.estimate, mine), map(KINDS[kind], theirs))])


def flagged(mine, theirs):
    return ours.verdict(mine.n, ours.welch(mine, theirs)) in ("higher", "lower")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("seeds", "runs"), [(3, 5), (10, 5), (10, 1)])
def test_at_most_one_true_match_in_twenty_is_flagged(kind, seeds, runs):
    found = share(flagged, kind, seeds, runs)
    assert found < 0.065 and (kind != "no spread" or found > 0.035)


@pytest.mark.parametrize("kind", KINDS)
def test_a_gap_of_two_points_is_called_reproduced_at_most_once_in_twenty(kind):
    assert share(ours.equivalent, kind, 10, 5, gap=2, deviation=0.5) < 0.065
    assert share(ours.equivalent, kind, 10, 5, gap=0, deviation=0.5) > 0.8


def test_without_variance_a_gap_within_rounding_is_not_significant():
    assert not flagged(ours.estimate([55.61] * 3), Estimate(55.6, None, 1, 0.05))
    assert flagged(ours.estimate([55.7] * 3), Estimate(55.6, None, 1, 0.05))


def test_a_doubtful_spread_is_judged_both_ways_and_the_less_favourable_counts(tmp_path):
    """The paper has 45.2 ± 1.3 for ER, which would make 47.2 consistent."""
    report = Report(tmp_path).file()
    report.file(more=lambda s: {"anytime_acc": [47.0, 47.2, 47.4][s.seed]}).build()
    (row,) = report.rows("verdicts", method="ER", metric="anytime_acc")
    assert outcome(row) == "higher" and "less favourable" in row["note"]


def test_a_table_is_judged_as_a_whole_and_a_cell_is_counted_once(tmp_path):
    methods, printed = {"er": 30.0, "er_ace": 40.0, "mir": 28.0}, [26.7, 42.6, 29.7]
    table = {"source": "online-replay", "table": "ER-ACE Table 1"}
    report = Report(tmp_path, grid={"method": [*methods]}, published=[table, table])
    report.file(lambda s: methods[s.method] + s.seed - 1).build()
    (row,) = report.rows("agreement", metric="final_acc")
    gaps = np.subtract([*methods.values()], printed)
    expected = 3, gaps.mean(), abs(gaps).mean(), stats.spearmanr([*methods.values()], printed)[0]
    keys = "cells", "mean_difference", "mean_absolute_difference", "rank_correlation"
    assert [float(row[key]) for key in keys] == approx(expected)
    # Our standard error is 1 / sqrt(3); the paper's are 1.0, 0.7 and 0.6.
    expected = stats.halfnorm.mean() * np.hypot(3**-0.5, [1.0, 0.7, 0.6]).mean()
    assert float(row["noise_distance"]) == approx(expected)
    (board,) = scoreboard(records := report.records(), gather(records))
    assert board["accuracies_run"] == 3
