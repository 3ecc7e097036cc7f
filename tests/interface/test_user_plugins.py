"""A new project, with its own method, selector and backbone, as the manual shows them."""

import csv
import json
import re
import shutil

import pytest
import torch
from support import ROOT, TINY, Workflow, command, plan_row, trained_in

import replaybench
from replaybench.errors import ReplaybenchError
from replaybench.plan.studies import adopt_user_plugins
from replaybench.testing.lab import Lab

(METHOD,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-method.md").read_text(), re.DOTALL)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    command("init", str(root := tmp_path / "mon projet é"))
    monkeypatch.chdir(root)
    return root


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_the_tutorials_method_is_the_one_that_init_writes(mine):
    assert (mine / "methods" / "margin_replay.py").read_text() == METHOD
    assert len(METHOD.splitlines()) <= 30
    assert "already has Snakefile" in command("init", str(mine), code=2)


@pytest.mark.slow
def test_an_own_method_is_tuned_compared_and_alone_trained_again_when_edited(mine):
    edit(
        mine / "params.yaml",
        "image_size: 16",
        "image_size: 9, train_per_class: 10, test_per_class: 5",
    )
    project = Workflow(mine, copy=False)
    assert len(trained_in(project.snakemake())) == 3 * 3 + 2
    with (mine / "reports" / "first" / "claims.csv").open() as file:
        claims = [(row["method"], row["beats"], row["seeds"]) for row in csv.DictReader(file)]
    assert claims == [("Margin replay", "ER", "3"), ("Margin replay", "ER-ACE", "3")]
    assert {record["provenance"]["execution"] for record in project.records("first")} == {
        Lab(mine).training().execution
    }
    edit(mine / "methods" / "margin_replay.py", "old - handicap", "old - 2 * handicap")
    assert {name for name, _ in trained_in(project.snakemake("runs"))} == {"margin_replay"}

    listed = command("clean")
    assert listed.count("margin_replay") == 5 and "Nothing was deleted" in listed
    assert len(list(mine.glob("results/runs/*"))) == 16
    assert "Deleted 5 of 5" in command("clean", "--delete")
    assert len(list(mine.glob("results/runs/*"))) == len(project.records("first")) == 11


def test_the_baselines_records_are_reused_only_where_that_is_asked_for(mine):
    def to_do():
        runs, *_, left = plan_row("cifar10", "cifar10")[:4]
        return int(runs), int(left)

    runs, left = to_do()
    assert left == 3 < runs
    assert f"The package has the records of {runs - 3} runs" in command("plan", "cifar10")
    edit(mine / "params.yaml", "reuse_baselines: true", "reuse_baselines: false")
    assert to_do() == (runs, runs)


def test_the_manuals_three_lines_set_a_method_beside_eleven_baselines(mine):
    page = (ROOT / "docs" / "all-methods.md").read_text()
    (study,) = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert len(study.splitlines()) == 3
    (mine / "params.yaml").write_text(f"own: {{methods: [methods/margin_replay.py]}}\n{study}")
    runs, *_, left = plan_row("mine", "mine")[:4]
    assert (int(runs), int(left)) == (12 * 3, 3 * 3)  # its own seeds, GSA's and MOSE's


@pytest.mark.slow
def test_the_tutorials_method_keeps_the_contract(mine):
    assert command("check", "margin_replay", "test_per_class=6").count("ok ") == 11
    record = replaybench.run(**TINY, method="margin_replay", stop_after_task=1)
    assert replaybench.load_model(record["run_id"])(torch.zeros(1, 3, 12, 12)).shape == (1, 10)


@pytest.mark.parametrize(
    ("own", "source", "message"),
    [
        ({"methods": ["absent.py"]}, METHOD, "absent.py is not a file"),
        ({"methods": ["mine.py"], "selectors": ["mine.py"]}, METHOD, "that no other plugin has"),
        ({"metods": ["mine.py"]}, METHOD, "Did you mean 'own.methods'"),
        ({"methods": ["mine.py"]}, "x = 1", "sets no ABOUT"),
        ({"methods": ["mine.py"]}, "def f(:", "must be valid Python"),
    ],
)
def test_a_bad_plugin_is_refused_by_name(project, own, source, message):
    (project / "mine.py").write_text(source)
    (project / "params.yaml").write_text(json.dumps({"own": own}))
    with pytest.raises(ReplaybenchError, match=message):
        adopt_user_plugins(project)


def test_a_params_file_from_windows_finds_its_files(mine):
    expected = plan_row("digits")
    text = (
        (mine / "params.yaml").read_text().replace("methods/", "méthodes\\").replace("\n", "\r\n")
    )
    shutil.move(mine / "methods", mine / "méthodes")
    for encoding in "utf-16", "utf-8-sig":
        (mine / "params.yaml").write_bytes(text.encode(encoding))
        assert plan_row("digits") == expected
    (mine / "params.yaml").write_bytes(text.encode("cp1252"))
    assert "Save it as UTF-8" in command("plan", code=2)


@pytest.mark.parametrize(
    "study",
    [
        {"seeds": 10**12},
        {"overrides": {"er": {"seeds": 10**12}}},
        {
            "grid": {
                key: list(range(1, 100)) for key in ("buffer", "epochs", "batch_size", "max_steps")
            }
        },
        {"search": {"grid": {"lr": [0.1, 0.2]}, "seeds": 60_000}},
    ],
)
def test_a_plan_beyond_the_limit_is_refused_at_once(project, study):
    params = {"suite": "s", "suites": {"s": ["big"]}, "studies": {"big": study}}
    (project / "params.yaml").write_text(json.dumps(params))
    assert "would pass 100,000 runs" in command("plan", code=2)
