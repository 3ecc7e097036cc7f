"""The test of a claim, bold type, and what is never shown as a result."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from made_up import Report
from pytest import approx

from replaybench.report import stages
from replaybench.report.stats.sampling import binomial_variance
from replaybench.report.stats.statistics import Scores, paired
from replaybench.report.summary import unsettled_claims

CLAIM = {"claims": [{"method": "er_ace", "beats": "er"}], "published": []}


def lead_of(first, second, images):
    sides = (
        Scores(dict(enumerate(s)), binomial_variance(np.mean(s), images)) for s in (first, second)
    )
    return paired(next(sides) - next(sides))


def leading_by(root, leads, study=CLAIM, **record):
    report = Report(root, seeds=len(leads), **study)
    return report.file(lambda s: 40 + (s.method == "er_ace") * leads[s.seed], **record).build()


def test_a_larger_lead_is_never_less_significant():
    rng = np.random.default_rng(0)
    for seeds, images, spread in itertools.product((3, 10), (40, 355, 10_000), (0, 0.1, 3)):
        behind, noise = np.full(seeds, rng.uniform(5, 80)), rng.normal(0, spread, seeds)
        leads = np.linspace(0, 100 - behind[0], 30)
        found = [lead_of(behind + noise - noise.mean() + lead, behind, images).p for lead in leads]
        assert found == sorted(found, reverse=True) and found[-1] < found[0]


def test_the_error_grows_smoothly_from_seeds_that_agree():
    lows = [lead_of([50, 50, 50 + spread], [40] * 3, 355).low for spread in (0, 1e-6, 0.01)]
    assert lows == approx([10 - 1.96 * 100 * ((0.25 + 0.24) / 355) ** 0.5] * 3, abs=0.03)


@pytest.mark.parametrize(
    ("between_seeds", "seeds", "images", "least"),
    [
        (0, 3, 355, 0.025),
        (0, 10, 10_000, 0.025),
        (0.01, 3, 355, 0),
        (0.05, 3, 10_000, 0.025),
        (0.01, 10, 10_000, 0.025),
    ],
)
def test_of_two_equal_methods_one_wins_at_most_once_in_twenty(between_seeds, seeds, images, least):
    """Each trial draws a new test set. Methods with no spread between seeds are deterministic."""
    rng, trials, wins = np.random.default_rng(0), 1000, 0
    for _ in range(trials):
        on_this_set = rng.binomial(images, 0.6, (2, 1)) / images
        first, second = 100 * (on_this_set + rng.normal(0, between_seeds, (2, seeds)))
        wins += lead_of(first.tolist(), second.tolist(), images).p < 0.05
    assert least < wins / trials < 0.065


@pytest.mark.parametrize(
    ("images", "leads", "verdict"),
    [
        (355, [10, 10, 10], "supported"),
        (355, [1.5, 1.5, 1.78], "inconclusive"),
        (10_000, [0.05, 0.05, 0.06], "inconclusive"),
        (10_000, [1.5, 1.5, 1.78], "supported"),
    ],
)
def test_claims_and_bold_type_count_the_test_set(tmp_path, images, leads, verdict):
    report = leading_by(tmp_path, leads, scored_images=images)
    assert report.rows("claims")[0]["verdict"] == verdict
    assert report.table().count("mathbf") == (verdict == "supported")


def test_a_small_task_makes_a_mean_over_tasks_less_sure(tmp_path):
    sizes = [5, 2500, 2500, 2500, 2500]
    (row,) = leading_by(tmp_path, [5] * 3, scored_per_task=sizes).rows("claims")
    variance = (40 * 60 + 45 * 55) * sum(1 / size for size in sizes) / 5**2
    assert 5 - float(row["low"]) == approx(1.96 * variance**0.5, rel=0.02)


@pytest.mark.parametrize(
    ("leads", "words"),
    [
        ([-3, -9.6, -16.2], "is inconclusive. ER-ACE is behind by 9.6."),
        ([-9, -9.6, -10.2], "is contradicted. ER-ACE is behind by 9.6."),
        ([0.4, 0.5, 0.6], "More seeds would not settle a lead of 0.5 on this test set."),
        # The tables give 34 seeds for half a deviation, and the test set costs one more.
        ([-10, 10, 30], "about 32 more seeds would settle it."),
        # 2.4 deviations: three seeds give t = 4.16, short of 4.30; four need 3.18 + 0.98 of 4.8.
        ([14, 24, 34], "about 1 more seed would settle it."),
    ],
)
def test_the_user_is_told_how_a_claim_stands(tmp_path, leads, words):
    (line,) = unsettled_claims(leading_by(tmp_path, leads, scored_images=10_000).records())
    assert "'ER-ACE beats ER' on final_acc" in line and line.endswith(words)


@pytest.mark.parametrize(("run_seconds", "shown"), [(60.0, ["7.0", "7.0"]), (None, [])])
def test_evaluation_time_is_shown_unless_the_runs_shared_a_gpu(tmp_path, run_seconds, shown):
    report = Report(tmp_path).file(lambda s: 70.0, eval_seconds=7.0, run_seconds=run_seconds)
    assert [row["mean"] for row in report.build().rows("cells", metric="eval_seconds")] == shown


def test_forward_transfer_is_shown_only_where_it_can_vary(tmp_path):
    claim = {"method": "er_ace", "beats": "er", "metric": "forward_transfer"}
    study = {"tables": [{"metrics": ["final_acc", "forward_transfer"]}], "claims": [claim]}
    record = {"acc_matrix": [[90, 65], [50, 80]], "task_classes": [[0, 1], [2, 3]]}
    record["learning_acc"] = 85
    report = Report(tmp_path, **study).file(lambda s: 70.0, **record).build()
    assert "FWT" not in report.table() and "% forward_transfer is left out" in report.table()
    assert report.rows("claims")[0]["verdict"] == "not measured"
    assert not report.rows("cells", metric="forward_transfer")
    report = Report(tmp_path, settings={"predict_over": "task"}, **study)
    rows = report.file(lambda s: 70.0, **record).build().rows("cells", metric="forward_transfer")
    assert [row["mean"] for row in rows] == ["15.0", "15.0"]  # guessing between two gives 50


@pytest.mark.parametrize(
    ("settings", "record"),
    [
        ({}, {"final_acc": 10.0}),
        ({}, {"final_acc": 10.3}),
        ({}, {"final_acc": 18.0, "final_acc_per_class": 10.0}),  # one class, and a frequent one
        ({"predict_over": "task"}, {"final_acc": 50.0}),
    ],
)
def test_a_collapsed_run_is_flagged_and_wins_nothing(tmp_path, settings, record):
    def results(s):
        if s.method == "er":
            return {"forgetting": 30.0 + s.seed}
        return {"forgetting": 0.0} | (record if s.seed == 1 else {})

    claim = {"method": "er_ace", "beats": "er", "metric": "forgetting"}
    study = {"settings": settings, "tables": [{"metrics": ["forgetting"]}], "claims": [claim]}
    report = Report(tmp_path, **study).file(lambda s: 70.0, more=results).build()
    assert r"ER-ACE & $0.0 \pm 0.0$$^\ddagger$" in report.table()
    assert r"ER & $\mathbf{31.0}" in report.table()
    assert report.rows("claims")[0]["verdict"] == "collapsed"
    assert [(r["method"], r["seed"]) for r in report.rows("results", collapsed="True")] == [
        ("er_ace", "1")
    ]


def test_a_failed_run_marks_its_cell_and_the_rest_is_reported(tmp_path):
    report = Report(tmp_path, seeds=4, figures=[]).file(lambda s: 40.0 + s.seed)
    file = next(report.folder.glob("records/*-er-*-s3-*"))
    file.unlink()
    report.plan.failed[file.stem] = "ValueError: <no luck>"
    assert "ER & failed (1 of 4)" in report.build().table() and "$41.5" in report.table().replace(
        r"\mathbf{", ""
    )
    assert report.rows("verdicts", method="ER", metric="final_acc")[0]["verdict"] == "failed"
    assert {row["verdict"] for row in report.rows("claims")} == {"failed"}
    stages.write_page(report.records(), report.folder)
    assert "ValueError: &lt;no luck&gt;" in (report.folder / "index.html").read_text()


def test_a_smoke_test_is_marked_and_judges_nothing(tmp_path):
    report = Report(tmp_path).file(anytime_acc=50.0)
    report.plan = replace(report.plan, smoke=True)
    report.build()
    judged = report.rows("claims") + report.rows("verdicts", method="ER")
    assert {row["verdict"] for row in judged} == {"no verdict"} and "mathbf" not in report.table()
    assert {row["smoke"] for row in report.rows("results")} == {"True"}
    assert not (report.folder / "scoreboard.csv").exists()


def test_a_claim_on_a_metric_that_finished_runs_lack_is_not_called_missing(tmp_path):
    claim = {"method": "er_ace", "beats": "er", "metric": "forgetting"}
    report = Report(tmp_path, claims=[claim]).file(lambda s: 70.0, forgetting=None)
    assert report.build().rows("claims")[0]["verdict"] == "not measured"
    (line,) = unsettled_claims(report.records())
    assert line.endswith("on forgetting is not measured: the runs of ER-ACE have no such value.")
