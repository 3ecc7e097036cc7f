"""A project that the first release made, with its own parts, goes on working as it is."""

import json
import shutil

import pytest
import torch
from support import ROOT, Workflow, command, trained_in

import replaybench
from replaybench.data.features import Features
from replaybench.data.integrity import is_whole
from replaybench.streams.stream import Stream

RELEASED = ROOT / "tests" / "released_project"
RECORDS = {
    record["run_id"]: record
    for record in (json.loads(f.read_text()) for f in RELEASED.glob("reports/mine/records/*"))
}
OUTPUTS = json.loads((RELEASED / "outputs.json").read_text())


@pytest.fixture
def released(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, root := tmp_path / "project")
    monkeypatch.chdir(root)
    return root


def test_its_stores_streams_and_features_open():
    assert {is_whole(folder) for folder in RELEASED.glob("data/stores/*")} == {True}
    assert {len(Stream.load(file).ids) > 0 for file in RELEASED.glob("data/streams/*")} == {True}
    assert {Features(folder).vectors.ndim for folder in RELEASED.glob("data/features/*")} == {2}


def test_its_weights_give_the_outputs_that_they_gave(released):
    x = torch.linspace(-1, 1, 243).view(1, 3, 9, 9)
    for run_id, expected in OUTPUTS.items():
        found = replaybench.load_model(run_id)(x)
        assert found.flatten().tolist() == pytest.approx(expected, abs=1e-4)


def test_its_records_fill_the_same_table_with_no_training(released):
    before = replaybench.load_results("mine")
    assert trained_in(Workflow(released, copy=False).snakemake()) == []
    after = replaybench.load_results("mine")
    assert after[["run_id", "final_acc"]].equals(before[["run_id", "final_acc"]])
    assert set(before.columns) <= set(after.columns)


@pytest.mark.slow
def test_its_own_parts_train_as_they_did(released):
    before = {run_id: replaybench.load_model(run_id).state_dict() for run_id in OUTPUTS}
    shutil.rmtree(released / "results")
    for run_id, record in RECORDS.items():
        again = replaybench.run(**record["settings"])
        assert again["run_id"] == run_id
        for key in "steps", "kept_per_class", "acc_matrix", "final_acc":
            assert again[key] == record[key]
    for run_id, weights in before.items():
        torch.testing.assert_close(replaybench.load_model(run_id).state_dict(), weights)


def test_a_later_project_whose_method_reads_helpers_and_a_file_trains_nothing_again(project):
    shutil.copytree(ROOT / "tests" / "released_project_b483919", project, dirs_exist_ok=True)
    shutil.copy(RELEASED / "shapes.npz", project)
    assert command("explain").endswith("Nothing of mine is left to train.\n")
    ((run_id, expected),) = json.loads((project / "outputs.json").read_text()).items()
    found = replaybench.load_model(run_id)(torch.linspace(-1, 1, 243).view(1, 3, 9, 9))
    assert found.flatten().tolist() == pytest.approx(expected, abs=1e-4)
    (project / "methods" / "weighted.json").write_text('{"weight": 3}')
    assert "methods/weighted.json has changed" in command("explain")
