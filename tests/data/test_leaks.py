"""A split that we draw keeps groups together, and files with two readings are a question."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import TINY, Lab, noise, write_images

import replaybench
from replaybench.config.project import Project
from replaybench.data.integrity import is_whole
from replaybench.errors import ReplaybenchError
from replaybench.plan.checks import checked_plan

SMALL = {"tasks": 1, "train_per_class": None}


def sides(project, dataset, **settings):
    """The images that are trained on, and those that are scored."""
    lab = Lab(project)
    store, stream = lab.inputs(run := lab.run(dataset=dataset, **SMALL | settings))
    scored = store.images["test" if run.settings.split == "test" else "train"]
    return store.images["train"][stream.ids], scored[stream.scored_ids]


def answer(project, **reading):
    (project / "local.yaml").write_text(json.dumps({"reading": reading}))


def write_lesions(project, heading, with_split=False):
    """Five images of each of 24 lesions. An image's first pixel names its lesion."""
    lines = [f"path,label,{heading}" + ",split" * with_split]
    for number, image in enumerate(noise(120, 12)):
        image[0, 0] = lesion = number // 5
        Image.fromarray(image).save(project / f"{number}.png")
        split = f",{'test' if lesion < 4 else 'train'}" * with_split
        lines.append(f"{number}.png,{'ab'[lesion % 2]},L{lesion}{split}")
    (project / "list.csv").write_text("\n".join(lines))


def lesions_on_both_sides(project, split):
    trained, scored = sides(project, "list.csv", split=split)
    assert len(scored) >= 10
    return set(trained[:, 0, 0, 0]) & set(scored[:, 0, 0, 0])


@pytest.mark.parametrize("split", ["test", "validation"])
def test_copies_of_a_picture_stay_on_one_side(project, split):
    write_images(project / "twice", noise(38, 12).repeat(3, 0), [0] * 57 + [1] * 57, "ab")
    trained, scored = sides(project, "twice", split=split)
    assert len(scored) >= 6
    assert not {each.tobytes() for each in trained} & {each.tobytes() for each in scored}


@pytest.mark.parametrize("split", ["test", "validation"])
def test_a_group_stays_on_one_side(project, split):
    write_lesions(project, "group")
    assert lesions_on_both_sides(project, split) == set()


@pytest.mark.parametrize(("stated", "split"), [(False, "test"), (True, "validation")])
def test_a_column_that_looks_like_groups_is_asked_about_when_we_must_draw(project, stated, split):
    write_lesions(project, "lesion_id", stated)
    if stated:
        assert lesions_on_both_sides(project, "test") == set()
    with pytest.raises(ReplaybenchError, match='group: "lesion_id"') as question:
        sides(project, "list.csv", split=split)
    (project / "local.yaml").write_text(str(question.value).split("Put '")[1].split("' in ")[0])
    assert lesions_on_both_sides(project, split) == set()
    answer(project, **{"list.csv": {"group": "none"}})
    assert lesions_on_both_sides(project, split)


@pytest.mark.parametrize("form", ["list.csv", "data.npz", "scans"])
def test_a_group_on_both_sides_of_the_users_own_split_is_refused(project, form):
    x, y = noise(12, 12), np.arange(12) % 2
    splits, groups = ["train"] * 8 + ["test"] * 4, [*"AABBCCDD", *"EEbF"]
    np.savez(project / "data.npz", x=x, y=y, split=splits, group=groups)
    write_images(project / "scans", x, range(12), [f"{splits[n]}/{y[n]}" for n in range(12)])
    paths = [f"scans/{splits[n]}/{y[n]}/{n}.png" for n in range(12)]
    frame = pd.DataFrame({"path": paths, "label": y, "split": splits, "group": groups})
    frame.to_csv(project / "list.csv", index=False)
    frame[["path", "group"]].to_csv(project / "scans/groups.csv", index=False)
    with pytest.raises(ReplaybenchError, match=r"leaks: 1 test images .* such as 'b'"):
        sides(project, form)
    answer(project, **{form: {"group": "none"}})
    assert [len(each) for each in sides(project, form)] == [8, 4]


def test_folders_named_like_splits_are_not_taken_for_classes(project):
    for seed, name in enumerate(["seg_train", "seg_test"]):
        write_images(
            project / "scenes" / name, noise(6 - 2 * seed, 12, seed), [0, 1] * (3 - seed), "ab"
        )
    write_images(project / "scenes", noise(5, 12, 2), [0] * 5, ["seg_pred"])
    with pytest.raises(ReplaybenchError, match="are seg_train and seg_test the splits"):
        sides(project, "scenes")
    answer(project, scenes={"splits": {"train": "seg_train", "test": "seg_test"}})
    assert [len(each) for each in sides(project, "scenes")] == [6, 4]


def test_a_folder_with_the_name_of_our_dataset_is_a_question(project):
    write_images(project / "digits", noise(20, 12), [0, 1] * 10, "ab")
    with pytest.raises(ReplaybenchError, match=r"dataset: \./digits"):
        sides(project, "digits")
    assert len(np.concatenate(sides(project, "./digits"))) == 20


def test_a_link_that_leads_nowhere_does_not_drop_its_class(project):
    write_images(project / "photos", noise(20, 12), [0, 1] * 10, "ab")
    (project / "photos" / "c").symlink_to(project / "unmounted")
    with pytest.raises(ReplaybenchError, match="c is a link that leads nowhere"):
        sides(project, "photos")


def test_a_time_with_a_comma_is_not_guessed(project):
    write_images(project, noise(2, 12), [0, 1], "ab")
    (project / "list.csv").write_text('path,label,time\na/0.png,a,"1,200"\nb/1.png,b,900')
    with pytest.raises(ReplaybenchError, match="1,200"):
        sides(project, "list.csv")


@pytest.mark.parametrize("split", ["test", "validation"])
def test_an_array_of_groups_is_honoured(project, split):
    x, groups = noise(120, 12), np.arange(120) // 5
    x[:, 0, 0, 0] = groups
    np.savez(project / "data.npz", x=x, y=groups % 2, group=groups)
    trained, scored = sides(project, "data.npz", split=split)
    assert not set(trained[:, 0, 0, 0]) & set(scored[:, 0, 0, 0])


@pytest.mark.parametrize(
    ("heading", "cells", "suspect"),
    [
        ("mouse", "M{0}", "mouse"),
        ("mouse", "{0}", "mouse"),
        ("group,patient_id", "G{1},{0}", "patient_id"),
        ("is_validated", "{2}", "is_validated"),
        ("test", "{2}", "test"),
        ("", "{0}", "3"),
    ],
)
def test_any_unused_column_is_asked_about_and_none_is_taken_for_the_split(
    project, heading, cells, suspect
):
    write_images(project, noise(80, 12), [0] * 80, ["all"])
    lines = (f"all/{n}.png,{n % 2},{cells.format(n // 4, n // 2, int(n < 20))}" for n in range(80))
    (project / "list.csv").write_text("\n".join([f"path,label,{heading}", *lines]))
    with pytest.raises(ReplaybenchError, match=f"share a '{suspect}'"):
        sides(project, "list.csv")


def test_a_split_by_another_name_is_not_drawn_again(project):
    for seed, (name, count) in enumerate([("train", 12), ("dev", 8)]):
        write_images(
            project / "data set" / name, noise(count, 12, seed), [0, 1] * (count // 2), "ab"
        )
    files = sorted(project.glob("data set/*/*/*.png"))
    lines = (f"{file},{file.parent.name},{int('train' in file.parts[-3])}" for file in files)
    (project / "list.csv").write_text("\n".join(["path,label,train", *lines]))
    answer(project, **{"list.csv": {"splits": {"column": "train", "train": 1, "test": 0}}})
    for dataset in "data set", "list.csv":
        assert [len(each) for each in sides(project, dataset)] == [12, 8]


def test_row_numbers_and_empty_columns_raise_no_question(project):
    write_images(project, noise(20, 12), [0] * 20, ["all"])
    lines = (f"{n},all/{n}.png,{'ab'[n % 2]}," for n in range(20))
    (project / "list.csv").write_text("\n".join([",path,label,comment", *lines]))
    assert [len(each) for each in sides(project, "list.csv")] == [16, 4]


def test_an_array_whose_cells_name_splits_is_the_split_and_any_other_is_a_question(project):
    arrays = {"x": noise(20, 12), "y": np.arange(20) % 2, "classes": ["cat", "dog"]}
    np.savez(project / "data.npz", **arrays, part=["train"] * 12 + ["test"] * 8)
    assert [len(each) for each in sides(project, "data.npz")] == [12, 8]
    lab = Lab(project)
    assert lab.inputs(lab.run(dataset="data.npz", **SMALL))[0].class_names == ["cat", "dog"]
    np.savez(project / "data.npz", **arrays, position=np.full((20, 2), 0.5))
    with pytest.raises(ReplaybenchError, match="does the array position say"):
        sides(project, "data.npz")


@pytest.mark.parametrize(
    "label", ["-1", "-1.0", "NaN", "NA", "None", "-100", "no label", "_unlabeled", "undefined"]
)
def test_no_label_is_not_a_class_in_any_form(project, label):
    labels = ["a", "b", label] * 5
    write_images(project / "photos", noise(15, 12), range(15), labels)
    lines = (f"photos/{name}/{n}.png,{name}" for n, name in enumerate(labels))
    (project / "list.csv").write_text("\n".join(["path,label", *lines]))
    np.savez(project / "data.npz", x=noise(15, 12), y=labels)
    for dataset, place in ("list.csv", "line 4"), ("data.npz", r"y\[2\]"), ("photos", "11.png"):
        with pytest.raises(ReplaybenchError, match=f"{place}: '.*' stands for no label"):
            sides(project, dataset)
    answer(project, photos={"labels": "exact"})
    assert Lab(project).run(dataset="photos", **SMALL).source.classes == 3


def test_no_label_is_not_a_class_where_a_number_stands_for_it(project):
    x, y = noise(15, 12), np.arange(15) % 3
    np.savez(project / "named.npz", x=x, y=y, classes=["cat", "dog", "unlabeled"])
    np.savez(project / "bytes.npz", x=x, y=np.where(y == 2, -1, y).astype(np.uint8))
    for dataset, label in ("named.npz", "unlabeled"), ("bytes.npz", "255"):
        with pytest.raises(ReplaybenchError, match=rf"y\[2\]: '{label}' stands for no label"):
            sides(project, dataset)
    np.savez(project / "subset.npz", x=x, y=np.array([17, 255, 900])[y])
    assert Lab(project).run(dataset="subset.npz", **SMALL).source.classes == 3


def test_the_thumbnails_of_a_synology_drive_are_neither_a_class_nor_images(project):
    write_images(project / "photos", noise(20, 12), range(20), "ab" * 10)
    for folder in "@eaDir", "a/@eaDir/0.png":
        (project / "photos" / folder).mkdir(parents=True)
        Image.fromarray(noise(1, 12, 1)[0]).save(project / "photos" / folder / "THUMB.jpg")
    assert [len(each) for each in sides(project, "photos")] == [16, 4]


def write_patients(project, table, heading="group", name="{label}/{n}.png"):
    """Class folders, with four images of each of 30 patients, and a table of whose they are."""
    x = noise(120, 12)
    x[:, 0, 0] = (np.arange(120) // 4)[:, None]
    write_images(project / "scans" / "images", x, np.arange(120) // 4 % 2, "ab")
    rows = [
        {"age": n // 40, "image": name.format(label="ab"[n // 4 % 2], n=n), heading: f"P{n // 4}"}
        for n in range(120)
    ]
    frame, file = pd.DataFrame(rows), project / "scans" / table
    if file.suffix == ".jsonl":
        frame.to_json(file, orient="records", lines=True)
    elif file.suffix == ".parquet":
        frame.to_parquet(file)
    else:
        frame.to_csv(file, index=False, sep=";", encoding="utf-8-sig")


def patients_on_both_sides(project):
    trained, scored = sides(project, "scans")
    assert len(scored) >= 16
    return set(trained[:, 0, 0, 0]) & set(scored[:, 0, 0, 0])


@pytest.mark.parametrize(
    ("table", "name"),
    [
        ("metadata.csv", "images/{label}/{n}.png"),
        ("images/about.csv", "{n}"),
        ("images/metadata.jsonl", "{label}\\{n}.PNG"),
        ("images/metadata.parquet", "{n}.png"),
        ("metadata.csv", "{n:05}.dcm"),
    ],
)
def test_a_table_among_class_folders_gives_the_groups(project, table, name):
    write_patients(project, table, name=name)
    with pytest.raises(ReplaybenchError, match=r"share a 'age'.*group: \"group\""):
        sides(project, "scans")
    answer(project, scans={"group": "group"})
    assert patients_on_both_sides(project) == set()


def test_a_table_among_class_folders_is_asked_about(project):
    write_patients(project, "metadata.csv", "patient_id")
    with pytest.raises(ReplaybenchError, match='group: "patient_id"'):
        sides(project, "scans")
    answer(project, scans={"group": "patient_id"})
    assert patients_on_both_sides(project) == set()
    (project / "scans/metadata.csv").rename(project / "scans/metadata.xlsx")
    answer(project)
    with pytest.raises(ReplaybenchError, match=r"does metadata\.xlsx say which images"):
        sides(project, "scans")


UNREAD = {
    "metadata.json": lambda frame, file: frame.to_json(file, orient="records"),
    "metadata.csv.gz": lambda frame, file: frame.to_csv(file),
    "metadata.txt": lambda frame, file: frame.to_csv(file, sep="\t", encoding="utf-16"),
    "some.csv": lambda frame, file: frame[:50].to_csv(file),
    "videos.jsonl": lambda frame, file: (
        frame.groupby("group")
        .image.agg(list)
        .reset_index()
        .to_json(file, orient="records", lines=True)
    ),
    "sites.csv": lambda frame, file: file.write_text("patient,site\nP0,Oslo"),
    "images/a/0.txt": lambda frame, file: file.write_text("mouse 3"),
    "images/a/0.json": lambda frame, file: file.write_text('{"patient_id": "P0"}'),
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_file_that_may_hold_groups_is_read_or_asked_about(project, name):
    write_patients(project, "metadata.csv")
    frame = pd.read_csv(table := project / "scans/metadata.csv", sep=";")
    table.unlink()
    UNREAD[name](frame, project / "scans" / name)
    with pytest.raises(ReplaybenchError, match=f"does {name.split('/')[-1]} say which images"):
        sides(project, "scans")
    answer(project, scans={"group": "none"})
    assert len(sides(project, "scans")[1]) == 24


def test_files_that_say_nothing_of_the_images_raise_no_question(project):
    write_images(project / "photos", noise(60, 12), [0, 1] * 30, "ab")
    (project / "photos/README.txt").write_text("Photos\n======\nOf a and b.")
    (project / "photos/notes.txt").write_text("A study of 60 photos, taken in 2020.")
    (project / "photos/all.tar.gz").write_bytes(b"as it was downloaded")
    (project / "labels.csv").write_text(
        "file,label\n" + "".join(f"{n}.png,{'ab'[n % 2]}\n" for n in range(60))
    )
    assert len(sides(project, "photos")[1]) == 12


def test_a_table_of_groups_beside_the_datasets_folder_is_asked_about(project):
    write_patients(project, "metadata.csv")
    with pytest.raises(ReplaybenchError, match=r"does \.\./metadata\.csv say which images"):
        sides(project, "scans/images")


def test_a_group_is_one_however_its_name_is_spelt(project):
    write_patients(project, "metadata.csv")
    frame = pd.read_csv(table := project / "scans/metadata.csv", sep=";")
    frame.loc[::2, "group"] = frame.group.str.lower()
    frame.drop(columns="age").to_csv(table, index=False)
    assert patients_on_both_sides(project) == set()


def test_a_table_among_class_folders_gives_the_split(project):
    write_images(project / "photos", noise(20, 12), [0, 1] * 10, "ab")
    lines = (f"{n}.png,{int(n < 8)}" for n in range(20))
    (project / "photos/about.csv").write_text("\n".join(["file_name,is_valid", *lines]))
    answer(project, photos={"splits": {"column": "is_valid", "train": 0, "test": 1}})
    assert [len(each) for each in sides(project, "photos")] == [12, 8]


def write_greys(project, count=60):
    """Each image is known by its grey, at any size."""
    greys = np.arange(count, dtype=np.uint8) * 3 + 20
    x = np.broadcast_to(greys[:, None, None, None], (count, 16, 16, 3))
    write_images(project / "greys", x.copy(), np.arange(count) % 2, "ab")


def test_a_study_of_several_sizes_has_one_split_and_one_order(project):
    write_greys(project)
    settings = TINY | SMALL | {"dataset": "greys"}
    del settings["image_size"]
    study = {
        "settings": settings,
        "grid": {"method": ["er"], "image_size": [9, 12, 14]},
        "seeds": 1,
    }
    params = {"suite": "s", "suites": {"s": ["one"]}, "studies": {"one": study}}
    (project / "params.yaml").write_text(json.dumps(params))
    lab, found = Lab(project), set()
    for run in checked_plan(Project(project), None).runs.values():
        store, stream = lab.inputs(run)
        assert is_whole(store.folder)
        trained, scored = store.images["train"][stream.ids], store.images["test"]
        found.add((trained[:, 0, 0, 0].tobytes(), scored[:, 0, 0, 0].tobytes()))
    alone = sides(project, "greys", image_size=9)[1][:, 0, 0, 0]
    assert len(found) == 1 and found.pop()[1] == alone.tobytes()


def test_weights_are_not_tested_on_images_that_they_were_trained_on(project):
    write_greys(project)
    given = TINY | SMALL | {"dataset": "greys", "backbone": "narrow_resnet10"}
    replaybench.run(**given | {"image_size": 9})
    (weights,) = project.rglob("weights.safetensors")
    given |= {"dataset": "./greys", "backbone_weights": str(weights), "image_size": 12}
    with pytest.raises(ReplaybenchError, match="Add 'split_size: 9'"):
        replaybench.run(**given)
    assert replaybench.run(**given, split_size=9)["steps"] > 0
    with pytest.raises(ReplaybenchError, match="the validation images"):
        replaybench.run(**given, split_size=9, split="validation")


def test_weights_remember_their_images_in_another_folder_and_through_another_run(project):
    given = TINY | SMALL | {"backbone": "narrow_resnet10", "image_size": 9, "max_steps": 1}
    write_greys(project)
    write_images(project / "other", noise(20, 12), [0, 1] * 10, "ab")
    for dataset in "greys", "other":
        run_id = replaybench.run(**given | {"dataset": dataset})["run_id"]
        (weights,) = project.glob(f"results/runs/*{run_id}*/weights.safetensors")
        given["backbone_weights"] = str(weights)
    (project / "greys").rename(project / "renamed")
    trained = {*sides(project, "renamed", image_size=9)[0][:, 0, 0, 0]}
    leaked = trained & {*sides(project, "renamed", image_size=12)[1][:, 0, 0, 0]}
    with pytest.raises(ReplaybenchError, match=f"at least {len(leaked)} of the test images"):
        replaybench.run(**given | {"dataset": "renamed", "image_size": 12})
    assert replaybench.run(**given | {"dataset": "renamed"})["steps"] == 1
