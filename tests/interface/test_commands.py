"""The command line and the notebook functions."""

import json
import re
import subprocess
import sys

import manual
import numpy as np
import pytest
import torch
from support import TINY, command, plan_row, write_study

import replaybench
from replaybench.config.machine import Machine
from replaybench.data.cache import DatasetCache
from replaybench.plan.records import checksum
from replaybench.plan.studies import Study
from replaybench.plugins import registry
from replaybench.runner import session
from replaybench.settings import DEFAULTS

PAIRS = [f"{key}={value}" for key, value in TINY.items() if key != "lr"]


def test_run_writes_the_record(project):
    output = command("run", *PAIRS, "method=er_ace", "er_ace.mask=paper", "lr=1e-2", "--out", "a b")
    record = json.loads((project / "a b" / "result.json").read_text())
    assert f"final_acc: {record['final_acc']:.2f}" in output
    assert record.keys() >= {"provenance", "anytime_acc", "forgetting", "forgetting_signed"}
    assert (record["format"], record["steps"], record["samples_seen"]) == (1, 15, 130)
    assert (record["settings"]["lr"], record["settings"]["er_ace.mask"]) == (0.01, "paper")
    assert record["task_classes"] == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]
    assert record["final_acc"] == pytest.approx(np.mean(record["acc_matrix"][4]))
    assert record["train_seconds"] > 0 < record["eval_seconds"]
    assert str(project) not in json.dumps(record)


def test_a_folder_that_holds_another_run_is_left_alone(project):
    first = replaybench.run(out="out", **TINY)
    with pytest.raises(replaybench.ReplaybenchError, match="holds a run with other settings"):
        replaybench.run(out="out", seed=1, **TINY)
    assert replaybench.run(out="out", seed=np.int64(0), **TINY) == first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["metod=er"], "Did you mean 'method'?"),
        (["seed=1", "seed=2"], "duplicate key 'seed'"),
        (["er_ace"], "Write settings as key=value"),
        (["batch_size=0"], "'batch_size' cannot be 0"),
    ],
)
def test_bad_arguments_get_one_line(project, arguments, message):
    (line,) = command("run", *arguments, code=2).splitlines()
    assert message in line and not (project / "data").exists()


@pytest.mark.parametrize("method", ["er_ace", "icarl"])
def test_a_loaded_model_scores_as_recorded_in_the_datasets_labels(project, method):
    record = replaybench.run(**TINY, method=method, class_order="shuffled")
    store = DatasetCache(next((project / "data" / "stores").iterdir()))
    x = (2 * torch.from_numpy(store.images["test"]).float() / 255 - 1).permute(0, 3, 1, 2)
    right = replaybench.load_model(record["run_id"])(x).argmax(1).numpy() == store.labels["test"]
    assert 100 * right.mean() == pytest.approx(record["final_acc_per_image"], abs=0.3)
    with pytest.raises(replaybench.ReplaybenchError, match=f"Did you mean '{record['run_id']}'"):
        replaybench.load_model(record["run_id"][:-1])


def test_a_run_shows_its_progress_and_the_time_left(project, monkeypatch):
    monkeypatch.setattr(session, "PROGRESS_SECONDS", 0)
    replaybench.run(out="out", **TINY)
    assert re.search(r"step 7 of 15, \d+ s left", (project / "out" / "run.log").read_text())


def test_list_names_the_parts(project):
    listed = command("list")
    assert all(name in listed for name in ("er_ace.mask=code", "reservoir", "cifar100", "buffer"))
    assert "Did you mean 'methods'" in command("list", "method", code=2)


@pytest.mark.slow
def test_plan_counts_runs_done_stale_and_to_do(project):
    write_study(project, seeds=4)
    (records := project / "reports" / "mine" / "records").mkdir(parents=True)
    for seed, code in enumerate((None, "00000000")):
        record = replaybench.run(**TINY, seed=seed)
        if code:
            record |= {"code_hash": code, "made_from": {"parts": code}}
            record["checksum"] = checksum(record)
        name = f"digits-{record['run_id']}-{record['code_hash']}.json"
        (records / name).write_text(json.dumps(record))
    assert plan_row("tiny")[:4] == ["4", "1", "1", "2"]
    write_study(project, search={"grid": {"buffer": [30, 10]}, "seeds": 1})
    assert plan_row("tiny")[:4] == ["3", "0", "0", "3"]  # the finished run may not be the winner's


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        (
            "workflow.__main__, replaybench.runner.worker",
            "snakemake dvc mlflow pandas seaborn",
        ),
        ("cli, replaybench.workflow.rule_inputs", "torch numpy pandas"),
        ("workflow.__main__", "torch numpy"),
        (
            "report.stages, replaybench.report.figures.summaries",
            "torch",
        ),
    ],
)
@pytest.mark.slow
def test_each_process_imports_only_what_it_needs(modules, absent):
    code = f"import sys, replaybench.{modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(loaded) & set(absent.split()) == set()


def test_the_manual_names_every_setting():
    text = "".join(page.read_text() for page in manual.PAGES)
    names = [*DEFAULTS, *registry.option_fields(), *Study.model_fields, *Machine.model_fields]
    assert [
        name
        for name in [
            *names,
            *registry.every("method"),
            *registry.every("selector"),
            *registry.every("adapter"),
        ]
        if f"`{name}`" not in text
    ] == []


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_the_manuals_tables_are_up_to_date_and_its_links_lead_somewhere(page):
    """To write the tables again: python tools/manual.py"""
    text = page.read_text(encoding="utf-8")
    assert manual.regenerated(page) == text
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor and target.suffix == ".html":
            assert f'id="{anchor}"' in target.read_text(encoding="utf-8")
        elif anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
