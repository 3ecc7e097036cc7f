"""A smoke test takes a suite through the real workflow on a few images, and is no result."""

import csv
import json
import shutil

import paper_stand_ins as stand_ins
import pytest
from hub_files import local_hub
from support import ROOT, write_study

from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.cells import variant_of
from replaybench.plan.checks import checked_plan
from replaybench.plan.studies import load_config
from replaybench.plugins import registry

LATE = """
from replaybench.declare import About
from replaybench.methods.online.er import ER
ABOUT = About("Late")
class Late(ER):
    def learn(self, batch):
        if self.segment.index == 4:
            raise ValueError("only in the last task")
        return super().learn(batch)
"""
NOT_FINITE = """
from replaybench.declare import About
from replaybench.methods.online.er import ER
ABOUT = About("Not finite")
class NotFinite(ER):
    def extra_loss(self, batches):
        return self.model(batches[0].x).sum() * float("nan")
"""


def smoke_records(root, suite="mine"):
    files = (root / ".work/smoke/reports" / suite / "records").glob("*.json")
    return [json.loads(file.read_text()) for file in files]


def used_by_paper():
    """The methods, selectors, adapters and datasets that the suite's studies name."""
    config = load_config(ROOT)
    used = {"method": set(), "selector": set(), "adapter": set(), "dataset": set()}
    for study in map(config.studies.get, config.suites["paper"].studies):
        stated = {key: [value] for key, value in study.settings.items()} | study.grid
        variants = [variant_of(name, config.variants) for name in stated.pop("method")]
        for key, found in used.items():
            found.update(stated.get(key, ()), (each[key] for each in variants if key in each))
    return used


def on_a_tiny_network(method):
    """Settings that put a tiny network of the same kind in place of the method's own."""
    usual = registry.find("method", method).about.defaults.get("backbone", "")
    if method == "l2p":
        return {"backbone": stand_ins.HUB_VIT}
    if usual == "vit_mini":
        return {"backbone": stand_ins.HUB_MAE}
    if usual.startswith("timm/"):
        return {"backbone": stand_ins.TIMM_VIT}
    if usual == "features":
        return {"encoder": stand_ins.TIMM_VIT}
    return {} if usual == "flatten" else {"backbone": "tiny_resnet18"}


def tiny_paper(used):
    small = {"dataset": "cifar10", "crop_padding": 1}
    methods = sorted(used["method"])
    timed = {"dataset": ["cloc", "cglm"]}
    studies = {
        "methods": {
            "settings": small,
            "grid": {"method": methods},
            "overrides": {method: on_a_tiny_network(method) for method in methods},
        },
        "selectors": {
            "settings": small | {"method": "task_replay", "encoder": stand_ins.TIMM_CNN},
            "grid": {"selector": sorted(used["selector"] - {"gss"})},
            "include": [{"method": "er", "selector": "gss"}],
            "overrides": {"task_replay": {"backbone": "tiny_resnet18"}},
        },
        "adapters": {
            "settings": small | {"backbone": stand_ins.TIMM_CNN, "input_size": 16},
            "grid": {"adapter": sorted(used["adapter"])},
            "search": {"grid": {"adapter_lr": [1e-5, 1e-4]}},
        },
        "datasets": {
            "settings": {"backbone": "tiny_resnet18", "crop_padding": 1},
            "grid": {"dataset": sorted(used["dataset"])},
            "cells": [
                {"where": timed, "settings": {"scenario": "timed"}},
                {"where": {"dataset": "rotated_mnist"}, "settings": {"scenario": "domains"}},
            ],
        },
    }
    for study in studies.values():
        study |= {"seeds": 10, "figures": []}
    studies["adapters"]["figures"] = [{"kind": "bars", "x": "adapter"}]
    return {"suite": "mine", "suites": {"mine": list(studies)}, "studies": studies}


@pytest.mark.slow
def test_all_that_the_paper_suite_uses_works_from_empty_caches(workflow, tmp_path):
    used, root = used_by_paper(), workflow.root
    assert len(used["method"]) >= 40 and len(used["dataset"]) >= 13
    copies = stand_ins.write_datasets(tmp_path / "data")
    stand_ins.write_models(tmp_path / "hub")
    with (root / "src/replaybench/settings/datasets.py").open("a") as catalog:
        catalog.write(stand_ins.catalog_patch(tmp_path / "data/mirror"))
    (root / "params.yaml").write_text(json.dumps(tiny_paper(used)))
    with (
        stand_ins.local_mirror(tmp_path / "data/mirror") as mirror,
        local_hub(tmp_path / "hub") as hub,
    ):
        local = {"mirrors": [mirror], "sources": {k: str(path) for k, path in copies.items()}}
        (root / "local.yaml").write_text(json.dumps(local))
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "models")}
        workflow.snakemake("--config", "smoke=true", HF_HUB_OFFLINE="0", **variables)

    records = smoke_records(root)
    for key, names in used.items():
        assert names <= {record["settings"][key] for record in records}
    assert {record["settings"]["seed"] for record in records} == {0, 1_000_000}
    assert len(list((root / "data/downloads/pretrained").iterdir())) == 4
    report = root / ".work/smoke/reports/mine"
    for study in "methods", "selectors", "adapters", "datasets":
        table = (report / f"tables/{study}-results.tex").read_text()
        assert "Smoke test" in table and "missing" not in table
    assert (report / "figures/adapters-bars.pdf").stat().st_size
    assert not (root / "reports/mine").exists() and not (root / "results").exists()


@pytest.mark.slow
def test_a_nan_loss_and_an_error_in_the_last_task_are_named_and_marked_from_a_notebook_too(
    workflow,
):
    workflow.study(
        grid={"method": ["late", "er", "not_finite"]}, seeds=10, figures=[{"kind": "bars"}]
    )
    params = json.loads((workflow.root / "params.yaml").read_text())
    (workflow.root / "late.py").write_text(LATE)
    (workflow.root / "not_finite.py").write_text(NOT_FINITE)
    (workflow.root / "params.yaml").write_text(
        json.dumps(params | {"own": {"methods": ["late.py", "not_finite.py"]}})
    )
    notebook = {"MPLBACKEND": "module://only_in_the_kernel", "PYTHONIOENCODING": "ascii"}
    output = workflow.call(
        "replaybench", "build", "--smoke", "--cores", "1", fails=True, **notebook
    )
    advice, late, not_finite = output.strip().splitlines()[-3:]
    assert "the smoke test failed" in advice and "batches of 4" in advice
    assert "ValueError: only in the last task, at line 8 of late.py" in late
    assert "not_finite" in not_finite and "failed: training diverged" in not_finite
    assert not list(workflow.root.glob(".work/smoke/reports/mine/diverged/*"))  # so it fails again
    report = workflow.root / ".work/smoke/reports/mine"
    assert "failed" in (report / "tables/tiny-results.tex").read_text()
    assert (report / "figures/tiny-bars.pdf").stat().st_size
    with (report / "results.csv").open() as file:
        assert [row["method"] for row in csv.DictReader(file)] == ["er"]
    assert all(record["provenance"]["smoke"] for record in smoke_records(workflow.root))


def test_only_cells_that_differ_in_more_than_a_rate_get_runs_of_their_own(project):
    grid = {"method": ["er", "der_pp"], "lr": [0.1, 0.03], "der_pp.alpha": [0, 0.1, 0.5]}
    write_study(project, grid=grid, seeds=10)
    full, small = (checked_plan(p, None) for p in (Project(project), Project(project).for_smoke()))
    assert (len(full.runs), len(small.runs)) == (10 * (2 + 6), 3)
    assert len(small.studies[0].cells) == 12
    assert {run.settings.tasks for run in small.runs.values()} == {5}
    assert not {r.run_id for r in full.runs.values()} & {r.run_id for r in small.runs.values()}


def test_the_papers_suites_make_up_paper_with_each_study_once(project):
    shutil.copy(ROOT / "params.yaml", project)
    suites = load_config(project).suites
    papers = "er_ace", "cares", "efc", "dietcl", "arc", "baselines"
    assert [study for name in papers for study in suites[name].studies] == suites["paper"].studies
    assert len(suites["paper"].studies) == 67


def test_a_smoke_test_that_could_try_nothing_does_not_pass(project, monkeypatch):
    monkeypatch.delenv("REPLAYBENCH_SOURCE_IMAGENET_SUBSET", raising=False)
    write_study(project, settings={"dataset": "imagenet_subset"})
    with pytest.raises(ReplaybenchError, match=r"nothing to try.*sources: \{imagenet_subset: PATH"):
        checked_plan(Project(project).for_smoke(), None)
