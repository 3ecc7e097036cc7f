"""Settings, and the names that runs get from them."""

import hashlib

import pytest
from pydantic import create_model
from support import Lab

from replaybench.config.resolve import resolve
from replaybench.errors import ReplaybenchError
from replaybench.plan import runs
from replaybench.plan.checks import check_report
from replaybench.plan.estimate import core_seconds, encoder_core_seconds
from replaybench.plan.expand import make_plan
from replaybench.plan.studies import load_config
from replaybench.provenance.codehash import c_hash, python_hash
from replaybench.settings import Settings
from replaybench.settings.datasets import DATASETS


def planned(root, study, more=""):
    text = f"suite: mine\nsuites: {{mine: [one]}}\nstudies:\n  one: {study}\n{more}"
    (root / "params.yaml").write_text(text)
    lab = Lab(root)
    plan = make_plan(load_config(root), lab.sources)
    check_report(plan, lab.project)
    return plan


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ("{settings: {bufer: 200}}", "unknown setting 'bufer'. Did you mean 'buffer'"),
        ("{grid: {er_ace.masc: [code]}}", "Did you mean 'er_ace.mask'"),
        ("{seed: 3}", "unknown key 'studies.one.seed'. Did you mean 'studies.one.seeds'"),
        ("{grid: {method: [er, erace]}}", "unknown method 'erace'. Did you mean 'er_ace'"),
        ("{settings: {dataset: cifar1}}", "unknown dataset 'cifar1'. Did you mean 'cifar10'"),
        ("{settings: {dataset: ~/no/such/birds}}", "birds does not exist"),
        ("{settings: {anytime: exakt}}", "unknown anytime 'exakt'. Did you mean 'exact'"),
        ("{settings: {probes: [drif]}}", "unknown probe 'drif'. Did you mean 'drift'"),
        ("{settings: {lr: 0.1, lr: 0.2}}", "line 4: duplicate key 'lr'"),
        ("{settings: {lr: 0.1}, grid: {lr: [0.2]}}", "'lr' is in 'settings' and 'grid'"),
        ("{settings: {lr: -1}}", "'lr' cannot be -1: it should be greater than 0"),
        ("{settings: {lr: .nan}}", "'lr' cannot be nan"),
        ("{settings: {buffer: 2.5}}", "'buffer' cannot be 2.5"),
        ("{settings: {buffer: 0}}", "'buffer' cannot be 0 for er.*without replay"),
        ("{settings: {augment: no}}", "'augment' cannot be 'no': it should be true or false"),
        ("{settings: {tasks: 11}}", "'tasks' cannot be 11: cifar10 has 10 classes"),
        ("{settings: {class_order: [0, 1, 1]}}", "'class_order' must list each label"),
        ("{settings: {method: mir, scenario: blurry}}", "mir .* needs task boundaries"),
        ("{settings: {selector: ocs}}", "'selector: ocs' cannot work with er. Use task_replay"),
        ("{settings: {method: er_ace, selector: gradient_matching}}", "Add 'head: linear'"),
        ("{settings: {selector: cares, scenario: blurry}}", "Use 'scenario: chunked'"),
        ("{settings: {selector: cares, cares.gamma: 1}}", "'cares.gamma' cannot be 1"),
        ("{settings: {selector: cares, pool: 0}}", "'pool' cannot be 0"),
        ("{settings: {selector: cares, encoder_weights: no.pt}}", "no.pt is not a file"),
        ("{settings: {method: task_replay, buffer: 4}}", "a sample per task, 5"),
        ("{claims: [{axis: selector, method: care, beats: uniform}]}", "Did you mean 'cares'"),
        ("{claims: [{method: true, beats: false}]}", "unknown method 'True'"),
        ("{seeds: 0}", "'studies.one.seeds' cannot be 0"),
        ("{grid: {buffer: 200}}", "'studies.one.grid.buffer' cannot be 200"),
        ("{overrides: {er_ase: {lr: 0.1}}}", "Did you mean 'er_ace'"),
        ("{exclude: [{method: er}]}", "removes every cell"),
        ("{extends: one}", "extends itself"),
        ("{figures: [{kind: drift}]}", r"needs 'probes: \[drift\]'"),
        ("{settings: {anytime: final}, figures: [{kind: incremental}]}", "needs 'anytime: none'"),
        ("{published: [{source: nowhere, table: T}]}", "unknown published source"),
        ("{settings: {lr: [}", "params.yaml, line"),
    ],
)
def test_a_bad_study_is_refused_by_name(tmp_path, study, message):
    with pytest.raises(ReplaybenchError, match=message):
        planned(tmp_path, study)


def test_a_misspelt_machine_setting_is_refused(tmp_path):
    (tmp_path / "local.yaml").write_text("thread: 2")
    with pytest.raises(ReplaybenchError, match=r"local.yaml.*Did you mean 'threads'"):
        planned(tmp_path, "{}")


def test_numbers_are_numbers_however_they_are_spelt(tmp_path):
    plan = planned(tmp_path, "{grid: {lr: [1e-3, 0.001, 1.0e-3, 1, 1.0]}}")
    assert sorted(run.settings.lr for run in plan.runs.values()) == [0.001, 1]


def test_a_file_saved_on_windows_gives_the_same_plan(tmp_path):
    names = planned(tmp_path, "{grid: {method: [er, er_ace]}}").runs.keys()
    text = (tmp_path / "params.yaml").read_text().replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "params.yaml").write_bytes(text.encode(encoding))
        assert make_plan(load_config(tmp_path), Lab(tmp_path).sources).runs.keys() == names


def cells(plan):
    return sorted((r.settings.method, r.settings.buffer, r.settings.lr) for r in plan.runs.values())


def test_exclude_include_and_overrides_shape_the_grid(tmp_path):
    study = """{grid: {method: [er, iid], buffer: [50, 200]}, exclude: [{method: er, buffer: 50}],
      include: [{method: mir}], overrides: {mir: {lr: 0.5}}}"""
    expected = [("er", 200, 0.1), ("iid", 0, 0.01), ("mir", 50, 0.5), ("mir", 200, 0.5)]
    assert cells(planned(tmp_path, study)) == expected


def test_extending_a_study_keeps_its_runs(tmp_path):
    base = "{grid: {method: [er], buffer: [50, 200]}, seeds: 2}"
    before = planned(tmp_path, base).runs.keys()
    after = planned(
        tmp_path, "{extends: base, include: [{method: er_ace}]}", f"  base: {base}"
    ).runs
    assert [after[name].settings.method for name in after.keys() - before] == ["er_ace"] * 4
    assert before < after.keys()


def test_a_search_runs_on_validation_data_with_seeds_of_its_own(tmp_path):
    plan = planned(tmp_path, "{search: {grid: {lr: [0.1, 0.01]}, seeds: 2}, seeds: 3}")
    for candidate in plan.studies[0].cells[0].candidates:
        trials, finals = (
            [plan.runs[n].settings for n in ns] for ns in (candidate.trials, candidate.finals)
        )
        assert [(s.split, s.seed) for s in finals] == [("test", 0), ("test", 1), ("test", 2)]
        assert [(s.split, s.seed) for s in trials] == [
            ("validation", 10**6),
            ("validation", 10**6 + 1),
        ]
        assert {s.lr for s in trials + finals} == {candidate.choice["lr"]}


@pytest.mark.parametrize(
    ("metric", "scored"), [("final_acc", "final"), ("incremental_acc", "none")]
)
def test_a_trial_is_scored_as_often_as_its_metric_needs(tmp_path, metric, scored):
    search = f"{{grid: {{lr: [0.1, 0.01]}}, metric: {metric}}}"
    plan = planned(tmp_path, f"{{settings: {{anytime: final}}, search: {search}}}")
    found = {(run.settings.split, run.settings.anytime) for run in plan.runs.values()}
    assert found == {("test", "final"), ("validation", scored)}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"method": "er"}, {"lr": 0.1, "head": "linear", "tasks": 5}),
        ({"method": "er", "augment": True}, {"lr": 0.01}),
        ({"method": "er_ace"}, {"lr": 0.01, "head": "cosine"}),
        ({"method": "er_ace", "buffer": 50}, {"lr": 0.1}),
        ({"method": "er_aml", "augment": True}, {"lr": 0.01, "er_aml.temperature": 0.3}),
        ({"method": "der_pp"}, {"lr": 0.01, "augment": True, "der_pp.alpha": 0.75}),
        ({"dataset": "cifar100", "method": "ss_il", "buffer": 5000}, {"lr": 0.1, "tasks": 20}),
    ],
)
def test_defaults_are_the_authors_choices(given, expected):
    found = resolve(given, DATASETS[given.get("dataset", "cifar10")]).flat()
    assert {key: found[key] for key in expected} == expected


def test_a_run_id_hashes_the_data_and_the_settings_that_differ_from_the_defaults(lab):
    text = b'{"dataset":"e63a910249953317","head":"cosine","lr":0.01,"method":"er_ace","seed":2}'
    run = runs.make_run({"method": "er_ace", "seed": 2}, lab.sources)
    assert run.run_id == hashlib.sha256(text).hexdigest()[:12] == "737414690427"


def test_a_new_setting_changes_no_id_until_it_is_used(lab, monkeypatch):
    run = lab.run()
    later = create_model("Later", __base__=Settings, dropout=(float, 0.0))
    monkeypatch.setitem(runs.ID_DEFAULTS, "dropout", 0.0)
    ids = [
        runs.identify(later.from_flat(run.settings.flat() | {"dropout": p}), lab.sources).run_id
        for p in (0.0, 0.5)
    ]
    assert ids[0] == run.run_id != ids[1]


def test_settings_without_effect_make_no_new_run(lab):
    assert lab.run(crop_padding=2, anytime_images=7, **{"mir.candidates": 3}).name == lab.run().name


SOURCE = 'def f(x, *, y=1):\n    """Doc."""\n    return f"{x!r:>{y}} é" + str([x for x in "ab"])\n'


def test_a_code_hash_ignores_comments_docstrings_and_layout_but_not_code():
    tidied = (
        "# new\ndef f(\n  x, *, y = 1,\n):\n  return (f'{x!r:>{y}} é' + str([x for x in 'ab']))"
    )
    assert python_hash(SOURCE) == python_hash(tidied)
    assert (
        len({python_hash(SOURCE.replace("y=1", f"y={y}")) for y in ("1", "1.0", "True", "'1'")})
        == 4
    )
    assert c_hash("a = b+1; /* why */") == c_hash("a=b + 1; // so") != c_hash("a = b+2;")


def test_a_code_hash_is_the_same_on_every_python():
    assert (
        python_hash(SOURCE) == "6ff33dd0b41a2d08a9c299a1b39fa843"
    )  # as Python 3.11, 3.12 and 3.13 give it


def test_a_choice_names_no_option_of_a_part_that_the_cell_lacks(tmp_path):
    plan = planned(tmp_path, "{search: {grid: {lr: [0.1, 0.01], mir.candidates: [5, 9]}}}")
    (cell,) = plan.studies[0].cells
    assert [candidate.choice for candidate in cell.candidates] == [{"lr": 0.1}, {"lr": 0.01}]


def test_the_estimate_of_training_time_counts_only_the_images_that_imbalance_leaves(lab):
    def one_pass(imbalance):
        settings = {"classes": 2, "tasks": 1, "imbalance": imbalance}
        once, twice = (core_seconds(lab.run(**settings, epochs=n)) for n in (1, 2))
        return twice - once

    assert one_pass(0.1) / one_pass(1) == pytest.approx((1 + 0.1) / 2)


def test_the_estimate_follows_the_images_that_are_scored_and_encoded(lab):
    adapted = [core_seconds(lab.run(adapter="tent", test_per_class=n)) for n in (5, 10)]
    assert adapted[1] == pytest.approx(2 * adapted[0])
    stored = {"backbone": "features", "encoder": "timm/resnet18", "test_per_class": 5}
    few, more = (encoder_core_seconds(lab.run(**stored, train_per_class=n)) for n in (5, 25))
    assert more == pytest.approx(3 * few)
