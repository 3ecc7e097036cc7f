"""A user's data, as people keep it: each form gives the clean copy's store, or names its fault."""

import io
import json
import logging
import pickle
import tarfile
import unicodedata
import zipfile

import numpy as np
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet
from support import METHODS, Lab, noise, write_images

from replaybench.data.cache import DatasetCache
from replaybench.errors import ReplaybenchError
from replaybench.runner.prepare import ensure_cache

NAMES = ["=cat", "chien é", "鳥, 50%"]
LABELS = {"train": [0] * 6 + [1] * 3 + [2] * 2, "test": [0, 1, 2, 2]}
IMAGES = {"train": noise(11, 12), "test": noise(4, 12, seed=1)}
ROWS = [
    (split, f"{split}/{NAMES[y]}/{n}.png", y)
    for split in LABELS
    for n, y in enumerate(LABELS[split])
]


@pytest.fixture
def told(monkeypatch):
    lines = []
    logger = logging.getLogger("replaybench.plan.sources")
    monkeypatch.setattr(logger, "warning", lambda _, note: lines.append(note))
    return lines


@pytest.fixture
def clean(tmp_path):
    for split in LABELS:
        write_images(tmp_path / "mes données" / split, IMAGES[split], LABELS[split], NAMES)
    return tmp_path / "mes données"


def planned(path, **settings):
    return Lab(path.parent / "project").run(dataset=str(path), **{"tasks": 2} | settings)


def stored(path):
    return DatasetCache(ensure_cache(Lab(path.parent / "project").project, planned(path).source))


def png(image):
    Image.fromarray(image).save(content := io.BytesIO(), "png")
    return content.getvalue()


def keras(clean, change=lambda images: images, **replaced):
    arrays = {f"x_{s}": change(IMAGES[s]) for s in LABELS} | {f"y_{s}": LABELS[s] for s in LABELS}
    np.savez(clean.parent / "data.npz", **arrays | replaced)
    return clean.parent / "data.npz"


def medmnist(clean):
    arrays = {f"{s}_images": IMAGES[s] for s in LABELS} | {
        "val_images": noise(3, 12, 5),
        "val_labels": [0, 1, 2],
    }
    arrays |= {f"{s}_labels": np.array(LABELS[s], np.uint8)[:, None] for s in LABELS}
    np.savez_compressed(clean.parent / "data.npz", **arrays)
    return clean.parent / "data.npz"


def listing(clean, text=None, encoding="utf-8"):
    lines = ["path,label,split", *(f'"{path}","{NAMES[y]}",{split}' for split, path, y in ROWS)]
    (clean / "list.csv").write_bytes((text or "\n".join(lines)).encode(encoding))
    return clean / "list.csv"


def spreadsheet(clean, mark=";", encoding="utf-8-sig"):
    rows = [
        (f" {s.title()} ", path.replace("/", "\\"), f"{NAMES[y]} ", "") for s, path, y in ROWS[::-1]
    ]
    rows = [("Split", "File name", "Class", ""), *rows, ("",) * 4]
    return listing(clean, "".join(mark.join(row) + "\r\n" for row in rows), encoding)


def retyped(clean):
    text = listing(clean).read_text().replace(",train", ",Train.", 1)
    return listing(clean, unicodedata.normalize("NFD", text))


def hub(clean, held_out="test", withheld=False):
    folder = clean.parent / "hub" / "plain_text"
    folder.mkdir(parents=True)
    (folder.parent / "README.md").write_text("A card")
    about = {"huggingface": json.dumps({"info": {"features": {"label": {"names": NAMES}}}})}
    shards = [
        ("train-0-of-2", "train", slice(5)),
        ("train-1-of-2", "train", slice(5, None)),
        (f"{held_out}-0", "test", slice(None)),
    ]
    for name, split, rows in shards + [("test-0", "test", slice(None))] * withheld:
        images = [{"bytes": png(image), "path": None} for image in IMAGES[split][rows]]
        labels = [-1] * 4 if withheld and name == "test-0" else LABELS[split][rows]
        parquet.write_table(
            pyarrow.table({"img": images, "label": labels}, metadata=about),
            folder / f"{name}.parquet",
        )
    return folder.parent


def messy(clean):
    first, second, third = sorted((clean / "train" / NAMES[0]).iterdir())[:3]
    Image.open(first).convert("RGBA").save(first.with_suffix(".TIFF"))
    (clean.parent / "elsewhere").mkdir()
    Image.open(second).save(clean.parent / "elsewhere" / "a.bmp")
    (first.parent / "linked").symlink_to(clean.parent / "elsewhere")
    (first.parent / "circle").symlink_to(first.parent)
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.open(third).rotate(180).save(third, exif=exif)
    first.unlink(), second.unlink()
    for name in (".DS_Store", "._0.png", "Thumbs.db", "notes.txt"):
        (first.parent / name).write_text("stray")
    return clean


@pytest.mark.parametrize(
    "form",
    [
        keras,
        lambda clean: keras(
            clean, lambda images: images.transpose(0, 3, 1, 2).astype(int, order="C")
        ),
        lambda clean: keras(clean, lambda images: images.astype(np.float32)),
        medmnist,
        listing,
        spreadsheet,
        retyped,
        lambda clean: spreadsheet(clean, "\t", "utf-16"),
        hub,
        lambda clean: hub(clean, "validation", withheld=True),
        messy,
    ],
)
def test_every_form_gives_the_clean_copys_images_and_run(clean, form):
    expected = planned(clean).run_id
    store = stored(path := form(clean))
    assert planned(path).run_id == expected
    assert store.class_names in (NAMES, ["0", "1", "2"])
    for split in LABELS:
        found = zip(store.labels[split], map(bytes, store.images[split]), strict=True)
        assert sorted(found) == sorted(zip(LABELS[split], map(bytes, IMAGES[split]), strict=True))


def test_what_is_left_out_is_said_every_time(clean, told):
    (messy(clean) / "train" / NAMES[1] / "photo.heic").write_bytes(b"x")
    for path in clean, clean, medmnist(clean):
        planned(path, image_size=32)
    assert [line.split(",")[0].split(" in ")[0] for line in told] == [
        *["Left out 2 files"] * 2,
        "Left out val",
    ]


def test_labels_that_differ_only_in_spelling_are_a_question(clean):
    text = f"path,label\n{ROWS[0][1]},Dog\n{ROWS[1][1]},dog."
    with pytest.raises(ReplaybenchError, match=r"'Dog' and 'dog\.'.*labels: exact"):
        planned(listing(clean, text))


def test_mixed_sizes_and_colour_modes_become_squares_of_rgb(tmp_path):
    for name in "train/a", "train/b", "test/a", "test/b":
        (tmp_path / "data" / name).mkdir(parents=True)
        for number, mode in enumerate(["L", "P", "CMYK", "LA", "1", "RGBA"]):
            white = Image.new("RGB", (7 + 30 * number, 20), "white").convert(mode)
            white.save(tmp_path / "data" / name / f"{number}.tiff")
    answer(tmp_path / "data", duplicates="keep")
    store = stored(tmp_path / "data")
    assert [len(store.images[s]) for s in LABELS] == [12, 12] and store.images["train"].min() == 255


def answer(clean, **reading):
    local = clean.parent / "project" / "local.yaml"
    local.parent.mkdir(exist_ok=True)
    local.write_text(json.dumps({"reading": {str(clean): reading}}))


def test_images_in_both_splits_are_a_question_and_then_dropped_or_reported(clean, told):
    (clean / "test" / NAMES[1] / "again.png").write_bytes(png(IMAGES["train"][7]))
    with pytest.raises(ReplaybenchError, match=r"1 of the 5 test images.*duplicates: drop"):
        planned(clean)
    answer(clean, duplicates="drop")
    store = stored(clean)
    assert [len(store.images[s]) for s in LABELS] == [10, 5]
    assert bytes(IMAGES["train"][7]) not in map(bytes, store.images["train"])
    answer(clean, duplicates="keep")
    told.clear()
    assert planned(clean).source.twins == 1 and "1 test images are also training images" in told[0]
    listed = next((clean.parent / "project" / "logs").iterdir()).read_text()
    assert "again.png" in listed and f"{NAMES[1]}/7.png" in listed


def test_changing_an_image_that_a_csv_lists_makes_its_runs_stale(clean):
    before = planned(file := listing(clean)).run_id
    (clean / ROWS[0][1]).write_bytes(png(255 - IMAGES["train"][0]))
    assert planned(file).run_id != before


def test_a_csv_with_times_gives_tasks_in_order_of_time(tmp_path):
    write_images(tmp_path, noise(60, 12), [0, 1, 2] * 20, "abc")
    lines = [f"{'abc'[n % 3]}/{n}.png,{'abc'[n % 3]},{1960 + n}-01-01" for n in range(60)]
    lab = Lab(tmp_path / "project")
    given = {"dataset": str(listing(tmp_path, "\n".join(lines))), "scenario": "timed", "tasks": 2}
    training = lab.trained(**METHODS["dietcl"] | given | {"train_per_class": None})
    times = lab.inputs(lab.run(**given))[0].times["train"]
    first, second = np.split(times[training.stream.ids], training.stream.segment_ends[:1])
    assert first.max() < second.min() and times.min() < 0
    found = training.results()
    assert found["within_task_acc"] is None
    assert found["learning_acc"] == pytest.approx(np.diagonal(found["acc_matrix"]).mean())


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return open, (str(self.file), "w")


def escaping(clean, suffix):
    file = clean.parent / f"data.{suffix}"
    if suffix == "zip":
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(f"../..{clean}/sprung", "x")
    else:
        with tarfile.open(file, "w") as archive:
            link = tarfile.TarInfo("out")
            link.type, link.linkname = tarfile.SYMTYPE, str(clean)
            archive.addfile(link)
            archive.addfile(tarfile.TarInfo("out/sprung"), io.BytesIO())
    return file


def written(file, content):
    file.write_bytes(content)
    return file


def huge(clean):
    Image.new("1", (14_000, 14_000)).save(clean / ROWS[0][1])
    return clean


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda c: keras(c, y_test=np.array([Trap(c / "sprung")])), "y_test holds Python objects"),
        (
            lambda c: written(c / "batches.meta", pickle.dumps(Trap(c / "sprung"))).parent,
            "asks to run",
        ),
        (lambda c: escaping(c, "zip"), "outside its own folder"),
        (lambda c: escaping(c, "tar"), "cannot read .*data.tar"),
        (lambda c: keras(c, lambda images: images / 255), r"x_train\[0\] holds float64"),
        (lambda c: keras(c, y_test=np.eye(4)), r"y_test has the shape \[4, 4\]"),
        (lambda c: keras(c, y_test=[0, 1, 2]), "has 4 images for 3 labels"),
        (lambda c: keras(c, y_test=[0, 1, 2, 7]), "no train image of 7"),
        (lambda c: keras(c, x_test=np.zeros((4, 9, 9, 9), np.uint8)), "1, 3 or 4 channels"),
        (lambda c: written(c / "data.npz", keras(c).read_bytes()[:999]), "cannot read .*data.npz"),
        (lambda c: listing(c, "path,label\nnone.png,a"), "line 2: .*none.png is not a file"),
        (lambda c: listing(c, f"path,label\n{ROWS[0][1]},"), "line 2: the label is empty"),
        (lambda c: listing(c, "path,label" + f"\n{ROWS[0][1]},a" * 2), "is also on line 2"),
        (lambda c: listing(c, "path,kind\na.png,a"), "has no column 'label'"),
        (lambda c: listing(c, f"path,label,time\n{ROWS[0][1]},a,noon"), "the time 'noon'"),
        (
            lambda c: listing(c, listing(c).read_text().replace(",train", ",trian", 1)),
            "line 2: 'trian' is no split",
        ),
        (lambda c: listing(c, "path,label"), "lists no image"),
        (lambda c: written(c / "train.parquet", b"version https://git-lfs"), "git lfs pull"),
        (lambda c: written(c / ROWS[0][1], b"<html>").parents[2], "0.png: it is no image"),
        (lambda c: keras(c, lambda images: images // 128), "come out blank"),
        (huge, "0.png has over 178 million pixels"),
    ],
)
def test_a_fault_is_named_when_the_run_is_planned_and_nothing_escapes(clean, form, message):
    with pytest.raises(ReplaybenchError, match=message):
        planned(form(clean))
    assert not (clean / "sprung").exists()
