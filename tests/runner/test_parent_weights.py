"""Runs that are compared start from the same parent weights, and no record is lost on the way."""

import json
import shutil
import threading

import pytest
from support import TINY, write_study

import replaybench
from replaybench.config.project import Project
from replaybench.core.stepper import Stepper
from replaybench.errors import ReplaybenchError
from replaybench.plan.expand import make_plan
from replaybench.plan.explain import retraining_reason
from replaybench.plan.pairing import has_other_host
from replaybench.plan.pending import runs_left
from replaybench.plan.records import Records, read_record
from replaybench.plan.sources import Sources
from replaybench.plan.studies import load_config
from replaybench.runner.failures import FailureLog
from replaybench.runner.paths import RunPaths
from replaybench.runner.queue import Queue
from replaybench.runner.session import RunSession
from replaybench.runner.worker import Worker

SHORT = {
    "task_checkpoints": True,
    "predict_over": "seen",
    "stop_after_task": 2,
    "test_per_class": 4,
}


@pytest.fixture
def other_processor(monkeypatch):
    """Returns a function that makes all later training end with slightly other weights."""
    build = Stepper.__init__

    def nudged(self, *arguments, **options):
        build(self, *arguments, **options)
        self.optimizer.param_groups[0]["params"][0].data.mul_(1.001)

    return lambda: monkeypatch.setattr(Stepper, "__init__", nudged)


def planned(root, adapters):
    write_study(root, settings=SHORT, grid={"adapter": adapters})
    return Records(Project(root), make_plan(load_config(root), Sources(Project(root))))


def build(root, *adapters):
    """The records that a report would use, by adapter."""
    records = planned(root, adapters)
    Worker(Queue(records, runs_left(records), FailureLog())).run(threading.Event())
    records = planned(root, adapters)
    records.gather_borrowed()
    runs = records.plan.runs.items()
    return {run.settings.adapter: read_record(records.status(name).record) for name, run in runs}


def published(root):
    return {file: file.read_bytes() for file in root.glob("reports/*/records/*")}


def clone(root, *adapters):
    """Git keeps the records, but not the weights."""
    records = build(root, *adapters)
    shutil.rmtree(root / "results")
    return records, published(root)


def started_from(record):
    return record["provenance"]["parent"]["weights_sha256"]


def test_if_a_host_is_trained_to_other_weights_its_adapters_follow(project, other_processor):
    old, files = clone(project, "none", "arc")
    shutil.copytree(project / "reports/mine", project / "reports/other")
    other_processor()
    new = build(project, "none", "arc", "tent")
    assert new["none"]["weights_sha256"] != old["none"]["weights_sha256"]
    assert started_from(new["arc"]) == started_from(new["tent"]) == new["none"]["weights_sha256"]
    assert files.items() < (after := published(project)).items() and len(after) == 2 + 2 + 3
    for file, content in files.items():
        assert (project / "reports/other/records" / file.name).read_bytes() == content
    assert replaybench.load_record(new["none"]["run_id"]) == new["none"]
    with pytest.raises(ReplaybenchError, match="trained again since that record"):
        replaybench.load_model(old["none"])
    assert build(project, "none", "arc", "tent") == new and published(project) == after


def test_if_a_host_is_trained_to_the_same_weights_nothing_else_changes(project):
    old, files = clone(project, "none", "arc")
    new = build(project, "none", "arc", "tent")
    assert old.items() <= new.items() and len(published(project).items() - files.items()) == 1


def test_a_host_trained_outside_the_suite_does_not_replace_its_record(project, other_processor):
    old, files = clone(project, "none")
    other_processor()
    outside = replaybench.run(**old["none"]["settings"])
    assert outside["weights_sha256"] != old["none"]["weights_sha256"]
    assert replaybench.run(**old["none"]["settings"]) == outside and published(project) == files
    new = build(project, "none", "arc")
    assert started_from(new["arc"]) == new["none"]["weights_sha256"]
    assert files.items() < published(project).items()


def test_a_stored_run_that_started_from_other_weights_does_not_count(project):
    build(project, "none", "arc")
    for file in [*project.glob("reports/*/records/*-arc-*"), *project.glob("*/*/*-arc-*/*.json")]:
        record = json.loads(file.read_text())
        record["provenance"]["parent"]["weights_sha256"] = "of an earlier host"
        file.write_text(json.dumps(record))
    records = planned(project, ["none", "arc"])
    (left,) = (records.plan.runs[queued.options[0]] for queued in runs_left(records))
    assert left.settings.adapter == "arc" and "other weights" in retraining_reason(records, left)
    files, new = published(project), build(project, "none", "arc")
    assert started_from(new["arc"]) == new["none"]["weights_sha256"]
    assert files.items() < published(project).items()


def test_a_plain_row_that_was_trained_apart_is_paired_only_if_it_has_the_hosts_weights(project):
    write_study(project, settings={"stop_after_task": 2}, grid={"adapter": ["none", "arc"]})
    runs = make_plan(load_config(project), Sources(Project(project))).runs.values()
    (adapted,) = (run for run in runs if run.parent)
    (plain,) = (run for run in runs if run.name not in (adapted.name, adapted.parent.name))
    record = {"weights_sha256": "a", "provenance": {"parent": {"weights_sha256": "a"}}}
    for weights, differs in ("a", False), ("b", True):
        assert has_other_host([(plain, {"weights_sha256": weights}), (adapted, record)]) == differs


def test_a_checkpoint_is_not_resumed_on_other_parent_weights(project, other_processor):
    records = planned(project, ["arc"])
    child = next(run for run in records.plan.runs.values() if run.parent)
    replaybench.run(**TINY | SHORT)
    session = RunSession(RunPaths.in_project(Project(project), child))
    session.advance(), session.save(), session.close()
    other_processor()
    host = replaybench.run(**TINY | SHORT, again=True)
    record = replaybench.run(**TINY | SHORT, adapter="arc")
    assert record["provenance"]["resumed"] == [] and started_from(record) == host["weights_sha256"]
