"""A study's rule that matches no cell is refused, and suites may include each other."""

import json

import pytest
from support import TINY, command, write_study

from replaybench.config.project import Project
from replaybench.plan.checks import checked_plan
from replaybench.plan.displays import Table
from replaybench.util.console import disk_size, duration

GRID = {"method": ["er", "mir"], "buffer": [50, 200]}
CLAIM = {"method": "er", "beats": "mir"}
LR, MIRS = {"lr": [0.1, 0.5]}, {"mir.candidates": 5}


@pytest.mark.parametrize(
    "place, rules",
    [
        ("cells", {"cells": [{"where": {"buffer": 500}, "settings": {"lr": 0.5}}]}),
        ("cells", {"cells": [{"where": {"buffer": "50"}, "settings": {"lr": 0.5}}]}),
        ("cells", {"cells": [{"where": {"epochs": 7}, "settings": {"lr": 0.5}}]}),
        ("cells", {"cells": [{"where": {"buffer": [50, 5000]}, "settings": {"lr": 0.5}}]}),
        ("exclude", {"exclude": [{"method": "er", "buffer": 500}]}),
        ("exclude", {"exclude": [{"method": "er", "buffer": [50, 5000]}]}),
        ("tables", {"tables": [{"where": {"method": ["er", "er_ace"]}}]}),
        ("overrides", {"overrides": {"er_ace": {"lr": 0.5}}}),
        ("search.methods", {"search": {"methods": {"er_ace": {"lr": [0.1, 0.5]}}}}),
        ("tables", {"tables": [{"where": {"buffer": 500}}]}),
        ("figures", {"figures": [{"kind": "bars", "where": {"buffer": 500}}]}),
        ("claims", {"claims": [CLAIM | {"where": {"buffer": 500}}]}),
        ("claims", {"claims": [CLAIM | {"where": {"buffer": 50}, "more_than": {"buffer": 500}}]}),
    ],
)
def test_a_rule_that_matches_no_cell_is_an_error(project, place, rules):
    write_study(project, grid=GRID, **rules)
    message = command("report", code=2)
    assert f"study tiny: in '{place}'" in message and "matches no cell" in message
    assert ("'buffer' is 50 or 200" in message) == ("buffer" in json.dumps(rules))


@pytest.mark.parametrize(
    "study, message",
    [
        ({"search": {"grid": LR, "settings": {"split": "test"}}}, "never on test data"),
        ({"search": {"methods": {"er": {"split": ["test"]}}}}, "never on test data"),
        ({"search": {"grid": LR, "settings": {"seed": 0}}}, "'search' cannot set 'seed'"),
        ({"search": {"grid": LR, "settings": {"lr": 0.3}}}, "'lr' is in 'search.settings' and"),
        ({"cells": [{"where": {"method": "er"}, "settings": MIRS}]}, "no such cell uses mir"),
        ({"overrides": {"er": MIRS}}, "no such cell uses mir"),
        ({"search": {"methods": {"er": {"mir.candidates": [5, 9]}}}}, "no such cell uses mir"),
        ({"claims": [CLAIM | {"metric": "labels_per_batch"}]}, "neither more nor less"),
    ],
)
def test_what_a_study_would_ignore_or_could_not_judge_is_an_error(project, study, message):
    write_study(project, grid=GRID, **study)
    assert message in command("report", code=2)


def test_a_setting_that_does_not_reach_a_method_is_reported(project):
    write_study(
        project,
        grid={"method": ["gdumb", "mir"], "repeats": [3]},
        include=[{"method": "er", **MIRS}],
        cells=[{"where": {"probes": []}, "settings": {"gdumb.epochs": 2}}],
        search={"methods": {"er": LR}, "settings": {"adapter_lr": 0.5}},
    )
    notices = checked_plan(Project(project), None).studies[0].notices()
    ignored = {notice.partition(" has no effect")[0] for notice in notices}
    assert {"for gdumb, 'repeats'", "for er, 'mir.candidates'"} <= ignored
    assert "for er, 'adapter_lr' in 'search.settings'" in ignored
    assert not any("gdumb.epochs" in notice for notice in notices)


@pytest.mark.parametrize("anytime", ["none", "final"])
def test_adapters_share_the_run_of_the_row_without_one_and_get_no_warning(project, anytime):
    write_study(
        project,
        grid={"method": ["er"], "adapter": ["none", "arc", "entropy_head"]},
        settings={"task_checkpoints": True, "predict_over": "seen", "anytime": anytime},
        search={"grid": {"adapter_lr": [0.1, 0.01]}},
        seeds=1,
    )
    plan = checked_plan(Project(project), None)
    trained = [run.settings for run in plan.runs.values() if not run.parent]
    assert [each.split for each in trained].count("test") == 1
    assert {run.settings.anytime for run in plan.runs.values()} == {anytime}
    notices = " ".join(plan.studies[0].notices())
    assert not any(key in notices for key in ("adapter_lr", "task_checkpoints", "anytime"))


def write_params(project, suites, studies):
    params = {"suite": "mine", "suites": suites, "studies": studies}
    (project / "params.yaml").write_text(json.dumps(params))


def rows(*arguments):
    return {line.split()[0]: line.split()[1:] for line in command("plan", *arguments).splitlines()}


def test_plan_sums_up_included_suites_and_a_narrower_study_may_inherit_idle_rules(project):
    settings = {key: value for key, value in TINY.items() if key != "buffer"}
    wide = {"settings": settings, "grid": GRID, "overrides": {"mir": {"lr": 0.5}}}
    studies = {"wide": wide, "narrow": {"extends": "wide", "grid": {"method": ["er"]}, "seeds": 2}}
    write_params(project, {"mine": {"suites": ["both"]}, "both": ["wide", "narrow"]}, studies)
    short, detailed = rows(), rows("--details")
    assert short["both"][0] == "6" and "wide" not in short
    assert short["both"][5] == short["both"][7] == "s"
    assert (detailed["wide"][0], detailed["narrow"][0]) == ("4", "4")


def test_a_suite_cannot_include_itself(project):
    write_params(project, {"mine": {"suites": ["other"]}, "other": {"suites": ["mine"]}}, {})
    assert "includes itself" in command("plan", code=2)


def test_times_and_sizes_have_units_that_suit_them():
    times = 40, 240, 3 * 3600, 10 * 86400, 139_216 * 3600
    assert list(map(duration, times)) == ["40 s", "4 min", "3.0 h", "10 days", "15.9 years"]
    assert list(map(disk_size, (4e6, 2.5e9, 3e12))) == ["4 MB", "2.5 GB", "3.0 TB"]


def test_a_table_takes_class_il_and_task_il_as_metrics_and_headings(project):
    table = Table(metrics=["Class-IL", "Task-IL", "tflops"])
    assert table.metrics == ["final_acc", "within_task_acc", "tflops"]
    assert table.headings == {"final_acc": "Class-IL", "within_task_acc": "Task-IL"}
    write_study(project, grid={"predict_over": ["task"]}, tables=[{"metrics": ["Class-IL"]}])
    assert "has no Class-IL accuracy" in command("report", code=2)
