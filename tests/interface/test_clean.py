"""`clean` deletes only what is provably this project's, and provably unused."""

import os
import shutil

import pytest
from own_project import FAST, method
from support import command, noise, write_images, write_study

import replaybench
from replaybench.cli import clean
from replaybench.config.project import Project

QUICK = FAST | {"max_steps": 1}


def stored(root):
    places = "results", "reports", "data"
    return {file for place in places for file in (root / place).rglob("*") if file.is_file()}


def listed(root):
    return "\n".join(clean.listing(project := Project(root), clean.find_unused(project)))


def test_an_edited_methods_old_runs_go_and_their_places_are_named_first(own):
    own.write({"methods/mine.py": method("1")}).build()
    (old,) = own.root.glob("results/runs/*")
    own.write({"methods/mine.py": method("2")})
    assert "the last report shows them" in listed(own.root)
    own.build()
    assert f"results/runs/{old.name}, and in reports/s/records, and in logs" in listed(own.root)
    before = stored(own.root)
    assert "Deleted 1 of 1" in command("clean", "--delete")
    assert before - stored(own.root) == {file for file in before if old.name in str(file)}


@pytest.mark.parametrize("lost", ["variable", "drive"])
def test_a_run_stays_while_something_that_it_read_is_out_of_sight(own, tmp_path, monkeypatch, lost):
    (drive := tmp_path / "drive").mkdir()
    (drive / "w").write_text("1")
    monkeypatch.setenv("MY_W", "1")
    weight = f"int(__import__('os').environ['MY_W']) + int(open({str(drive / 'w')!r}).read())"
    own.write({"methods/mine.py": method(weight)}).build()
    (own.root / "reports/s/results.csv").unlink()
    before = stored(own.root)
    if lost == "drive":
        shutil.rmtree(drive)
    else:
        monkeypatch.delenv("MY_W")
    command("clean", "--delete")
    assert stored(own.root) == before and "this command cannot see" in listed(own.root)


def test_a_run_stays_when_its_dataset_has_no_copy_here(project, monkeypatch):
    for seed, split in enumerate(["train", "test"]):
        write_images(project / "copy" / split, noise(20, 32, seed), [*range(10)] * 2, "0123456789")
    write_study(project, settings=(given := QUICK | {"dataset": "cifar10"}))
    replaybench.run(**QUICK)  # which no study has
    unused = stored(project)
    monkeypatch.setenv("REPLAYBENCH_SOURCE_CIFAR10", str(project / "copy"))
    replaybench.run(**given)
    kept = stored(project) - unused
    monkeypatch.delenv("REPLAYBENCH_SOURCE_CIFAR10")
    command("clean", "--delete")
    assert stored(project) == kept


def test_a_copy_of_a_report_keeps_its_records_and_their_weights(own):
    own.write({"methods/mine.py": method("1")}).build()
    shutil.copytree(own.root / "reports/s", own.root / "reports/submitted")
    own.write({"methods/mine.py": method("2")}).build()
    before = stored(own.root)
    command("clean", "--delete")
    assert stored(own.root) == before and "reports/submitted has their" in listed(own.root)


@pytest.mark.parametrize("cleaner", ["first", "second"])
def test_neither_project_deletes_from_a_shared_folder(tmp_path, store, monkeypatch, cleaner):
    for name in "first", "second":
        shutil.copytree(store, tmp_path / name / "data/stores" / store.name)
        write_study(tmp_path / name, settings=QUICK | {"lr": 0.5})
    (tmp_path / "first/results").mkdir()
    (tmp_path / "second/results").symlink_to(tmp_path / "first/results")
    for name in "first", "second", cleaner:
        monkeypatch.chdir(tmp_path / name)
        replaybench.run(**QUICK)
    assert "Deleted 0 of 0" in command("clean", "--delete")
    assert "is shared with the project" in listed(tmp_path / cleaner)


def test_only_an_old_builds_scratch_folder_goes(project):
    write_study(project)
    for name in "old", "new":
        (project / ".work/builds" / name).mkdir(parents=True)
    os.utime(project / ".work/builds/old", (0, 0))
    command("clean", "--delete")
    assert os.listdir(project / ".work/builds") == ["new"]


def test_a_run_that_this_project_did_not_train_stays(project):
    write_study(project)
    replaybench.run(**QUICK)
    assert "results/runs/digits" in listed(project)
    shutil.rmtree(project / "logs")
    assert "Deleted 0 of 0" in command("clean", "--delete")
