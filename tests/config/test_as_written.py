"""What the user wrote is what runs, and a protocol that decides its own result is refused."""

import pytest
from made_up import Report
from own_project import FAST
from support import METHODS

from replaybench.errors import ReplaybenchError
from replaybench.plan.runs import make_run
from replaybench.plan.studies import adopt_user_plugins
from replaybench.testing.lab import Lab

SUBCLASS = """
from replaybench.declare import About
from replaybench.methods.online.er_ace import ERACE
ABOUT = About("Mine")
class Mine(ERACE):
    pass
"""
WRAPPER = """
from replaybench.declare import About
from replaybench.extend import Method
ABOUT = About("Mine", host="er")
class Mine(Method):
    pass
"""
SLOW = {"slow": {"method": "er", "lr": 0.001, "label": "Slow"}}


def rates(report):
    return {run.settings.lr for run in report.plan.runs.values()}


@pytest.mark.parametrize(
    "said",
    [
        {"overrides": {"er": {"lr": 0.5}}},
        {"search": {"methods": {"er": {"lr": [0.5, 0.7]}}}},
        {"search": {"grid": {"lr": [0.5, 0.7]}}},
        {"cells": [{"where": {"buffer": 200}, "settings": {"lr": 0.5}}]},
    ],
)
def test_a_variant_beats_what_is_said_of_its_method(tmp_path, said):
    assert rates(Report(tmp_path, variants=SLOW, grid={"method": ["slow"]}, **said)) == {0.001}


def test_what_is_said_of_the_variant_itself_wins(tmp_path):
    said = {"grid": {"method": ["slow"]}, "overrides": {"slow": {"lr": 0.5}}}
    assert rates(Report(tmp_path, variants=SLOW, **said)) == {0.5}


def test_rows_with_the_same_runs_are_pointed_out_and_not_tested(tmp_path):
    study = {"grid": {"method": ["er", "slow"]}, "settings": {"lr": 0.001}}
    report = Report(tmp_path, variants=SLOW, claims=[{"method": "er", "beats": "slow"}], **study)
    assert "ER and Slow are the same runs" in report.file().build().table()
    assert [(row["verdict"], row["p"]) for row in report.rows("claims")] == [("same runs", "")]


@pytest.mark.parametrize(("source", "host"), [(SUBCLASS, {}), (WRAPPER, {"mine.host": "er_ace"})])
def test_a_subclass_and_a_wrapper_inherit_defaults_tuned_values_and_options(own, source, host):
    adopt_user_plugins(own.write({"methods/mine.py": source}).root)
    lab = Lab(own.root)
    for dataset in "cifar10", "cifar100":
        mine, theirs = (
            make_run({"dataset": dataset, "augment": True, **given}, lab.sources).settings
            for given in ({"method": "mine", **host}, {"method": "er_ace"})
        )
        assert (mine.head, mine.lr) == ("cosine", theirs.lr)

    def weights(mask, **given):
        return lab.reference(FAST | given | {"er_ace.mask": mask})["weights_sha256"]

    mine = {mask: weights(mask, method="mine", **host) for mask in ("code", "paper")}
    assert mine["code"] != mine["paper"] == weights("paper", method="er_ace")


@pytest.mark.parametrize(
    "method",
    ["l2p", "dual_prompt", "coda_prompt", "linear_host", "new_head", "lwf", "ewc", "task_replay"],
)
def test_a_task_of_one_class_is_refused_where_it_cannot_be_learned_or_failed(lab, method):
    with pytest.raises(ReplaybenchError, match="a task of one class"):
        lab.run(**METHODS[method] | {"tasks": 10})
    assert lab.run(method="er", tasks=10).settings.tasks == 10


def test_a_claim_between_cells_that_never_meet_is_listed_as_untestable(tmp_path):
    study = {"grid": {"method": ["er", "slow"], "lr": [0.1, 0.05]}}
    report = Report(tmp_path, variants=SLOW, claims=[{"method": "slow", "beats": "er"}], **study)
    (row,) = report.file().build().rows("claims")
    assert (row["verdict"], row["note"]) == ("missing", "no two of their cells agree in lr")


@pytest.mark.parametrize("is_hosts", [True, False])
def test_an_adapter_is_not_paired_with_a_row_that_lacks_its_hosts_weights(tmp_path, is_hosts):
    claims = [{"axis": "adapter", "method": "arc", "beats": "none"}]
    report = Report(tmp_path, grid={"adapter": ["none", "arc"]}, claims=claims, published=[])
    hosts = {run.settings.seed: run.parent for run in report.plan.runs.values() if run.parent}

    def weights(settings):
        return {"weights_sha256": hosts[settings.seed].run_id} if is_hosts else {}

    report.file(lambda s: 20 + s.seed + 30 * (s.adapter == "arc"), more=weights).build()
    (row,) = report.rows("claims")
    assert (row["verdict"], bool(row["p"])) == (
        ("supported", True) if is_hosts else ("not paired", False)
    )
    assert ("trained apart from" in report.table()) != is_hosts
    assert ("mathbf" in report.table()) == is_hosts


def test_two_methods_never_share_a_label_and_unequal_streams_are_named(tmp_path):
    variants = {"other": {"method": "er", "label": "ER", "class_order": "shuffled"}}
    report = Report(tmp_path, variants=variants, grid={"method": ["er", "other"]}, claims=[])
    assert "\nER (other) &" in report.file().build().table()
    assert (
        "not all methods see the same stream" in (report.folder / "protocols/one.tex").read_text()
    )


@pytest.mark.parametrize(
    ("given", "cure"),
    [
        ({"predictor": "nearest_mean", "buffer": 9}, "a sample per class, 10"),
        *(({"method": name, "buffer": 9}, "a sample per class, 10") for name in ("icarl", "scr")),
        ({"method": "er_ace", "tasks": 10, "replay_batch_size": 0}, "batches of one class"),
        ({"method": "pcr", "batch_size": 1, "replay_batch_size": 0}, "batches of one class"),
        ({"method": "er_aml", "replay_batch_size": 0}, "only on replayed samples"),
        ({"method": "gdumb", "replay_batch_size": 0}, "only from batches of its buffer"),
    ],
)
def test_a_memory_with_which_a_method_cannot_learn_is_refused(lab, given, cure):
    with pytest.raises(ReplaybenchError, match=cure):
        lab.run(**given)
    assert lab.run(**given | {"buffer": 10, "replay_batch_size": 1}).settings.buffer == 10
