"""We delete and overwrite only what we wrote."""

import json
import shutil
import zipfile

import pytest
from made_up import Report
from own_project import FAST
from support import command, noise, write_images, write_study

import replaybench
from replaybench.bundle.records_archive import write_archive
from replaybench.errors import ReplaybenchError
from replaybench.report import manifest, stages


def plant(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("mine")
    return lambda: all((root / name).read_text() == "mine" for name in names)


def test_clean_leaves_the_users_files_and_whatever_a_study_refers_to(project):
    small = FAST | {"backbone": "narrow_resnet10", "max_steps": 1}
    kept, unused = (replaybench.run(**small, seed=seed)["run_id"] for seed in (7, 8))
    (weights,) = project.glob(f"results/runs/*{kept}*/weights.safetensors")
    (folder,) = project.glob(f"results/runs/*{unused}*")
    write_study(project, settings=small | {"backbone_weights": str(weights.relative_to(project))})
    intact = plant(
        project,
        "data/features/my_embeddings.npy",
        "data/streams/cam1/1.png",
        "data/stores/shop-0123456789abcdef/stock.csv",
        folder.relative_to(project) / "notes.txt",
    )
    copies = {"best.safetensors": "weights.safetensors", "for-paper.json": "result.json"}
    for copy, original in copies.items():
        (folder / copy).write_bytes((folder / original).read_bytes())
    assert "Deleted 1 of 1" in command("clean", "--delete")
    assert intact() and weights.exists()
    assert {each.name for each in folder.iterdir()} == {"notes.txt", *copies}


@pytest.mark.parametrize("name", ["weights.safetensors", "checkpoint.safetensors", "result.json"])
def test_a_run_stops_at_the_users_file_in_its_folder(project, name):
    intact = plant(project, f"out/{name}")
    with pytest.raises(ReplaybenchError, match=name):
        replaybench.run(out="out", **FAST)
    assert intact()


def test_select_replaces_only_its_own_sheets(project):
    write_images(project / "photos", noise(9, 12), [0, 1, 2] * 3, "abc")
    intact = plant(project, "out/2024-06-holiday.png")
    select = "select", "photos", "--budget", "3", "--encoder", "pixels", "--out", "out"
    command(*select)
    shutil.rmtree(project / "photos" / "c")
    command(*select)
    names = sorted(each.name for each in project.glob("out/*.png"))
    assert intact() and names == ["0-a.png", "1-b.png", "2024-06-holiday.png"]
    intact = plant(project, "out/selection.csv")
    assert "selection.csv would be overwritten" in command(*select, code=2) and intact()


def test_an_archive_keeps_the_records_of_an_earlier_call(project):
    plant(project, "records/first.json", "records/second.json")
    for file in sorted(project.glob("records/*")):
        write_archive(project / "records.zip", "mine", [file])
    assert {"records/first.json", "records/second.json"} < {
        *zipfile.ZipFile("records.zip").namelist()
    }
    intact = plant(project, "thesis.zip")
    with pytest.raises(ReplaybenchError, match="would be overwritten"):
        write_archive(project / "thesis.zip", "mine", [])
    assert intact()


@pytest.mark.parametrize("name", ["index.html", "results.csv", "references.bib"])
def test_a_report_stops_at_the_users_file(project, name):
    write_study(project)
    intact = plant(project, f"reports/mine/{name}")
    assert f"{name} would be overwritten" in command("report", code=2) and intact()


@pytest.mark.parametrize("manifest_is_lost", [False, True])
def test_an_edited_table_is_kept_when_the_report_is_made_again(tmp_path, manifest_is_lost):
    report = Report(tmp_path).file()
    stages.make("aggregate", report.records())
    stages.make("tables", report.records())
    table = min(report.folder.glob("tables/*.tex"))
    ours = table.read_text()
    table.write_text("mine")
    if manifest_is_lost:
        (report.folder / "manifest.json").write_text("<<<<<<< HEAD")
    for _ in range(2):
        stages.make("tables", report.records())
    kept = [file.read_text() for file in report.folder.glob("edited/**/*.*")]
    assert kept == ["mine"] and table.read_text() == ours


def test_a_page_that_git_ignores_is_not_taken_for_an_edit_after_a_pull(tmp_path):
    report = Report(tmp_path).file()
    (draft := tmp_path / "draft/site").mkdir(parents=True)

    def publish(**pages):
        for name, text in pages.items():
            (draft / f"{name}.html").write_text(text)
        manifest.publish(report.records(), "page", draft.parent)
        return [file.read_text() for file in manifest.edited_copies(report.records())]

    publish(old="first", unlisted="first", edited="first")
    (report.folder / "site/edited.html").write_text("mine")
    pulled = {"site/old.html": "0" * 16, "site/edited.html": "1" * 16}
    (report.folder / "manifest.json").write_text(json.dumps(pulled))
    assert publish(old="second", unlisted="second", edited="second") == ["mine"]
    assert {file.read_text() for file in report.folder.glob("site/*")} == {"second"}


def test_a_manifest_cannot_name_a_file_outside_its_report(tmp_path):
    report = Report(tmp_path).file()
    intact = plant(report.folder.parent, "thesis.tex")
    (report.folder / "manifest.json").write_text('["../thesis.tex"]')
    stages.make("tables", report.records())
    assert intact()


def test_init_stops_at_the_users_file(project):
    intact = plant(project, "new/methods/margin_replay.py")
    assert "margin_replay.py" in command("init", "new", code=2) and intact()
