"""Datasets as they unpack, and lists as people write them."""

import logging
import shutil
import struct
import warnings

import numpy as np
import pytest
from PIL import Image
from support import Lab, noise, write_images

from replaybench.data import decode
from replaybench.data.cache import DatasetCache
from replaybench.data.readers.layouts import open_dataset
from replaybench.data.readers.pictures import square
from replaybench.data.readers.table import DatasetCopy
from replaybench.data.variations import with_domains
from replaybench.errors import ReplaybenchError
from replaybench.runner.prepare import ensure_cache
from replaybench.settings.datasets import DATASETS, Source

NAMES = ["bus", "car", "train", "truck"]
IMAGES, LABELS = noise(40, 12), np.arange(4).repeat(10)
ROWS = [("train" if n % 10 < 6 else "test", f"{n}.png", NAMES[n // 10]) for n in range(40)]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "params.yaml").write_text("")
    (tmp_path / "data set").mkdir()
    return tmp_path / "data set"


@pytest.fixture
def told(caplog, monkeypatch):
    logger = logging.getLogger("replaybench")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, "replaybench")
    return caplog


def stored(path, root=None, **settings):
    lab = Lab(root or next(p for p in path.parents if (p / "params.yaml").exists()))
    return DatasetCache(ensure_cache(lab.project, lab.run(dataset=str(path), **settings).source))


def write(file, lines, encoding="utf-8"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes("\n".join(lines).encode(encoding))
    return file


def flat(folder, wanted=None):
    folder.mkdir(parents=True, exist_ok=True)
    for image, (split, file, _) in zip(IMAGES, ROWS, strict=True):
        if wanted in (None, split):
            Image.fromarray(image).save(folder / file)


def facil(data):
    write_images(data, IMAGES, LABELS, NAMES)
    for split in "train", "test":
        lines = [f"{name}/{file} {NAMES.index(name)}" for s, file, name in ROWS if s == split]
        write(data / f"{split}.txt", lines)


def food(data):
    write_images(data / "images", IMAGES, LABELS, NAMES)
    for split in "train", "test":
        write(data / f"meta/{split}.txt", [f"{n}/{f[:-4]}" for s, f, n in ROWS if s == split])


def cub(data):
    write_images(data / "images", IMAGES, LABELS, NAMES)
    for name in "parts", "attributes":
        write(data / name / f"{name}.txt", ["1 beak"])
    write(data / "images.txt", [f"{n} {name}/{file}" for n, (_, file, name) in enumerate(ROWS, 1)])
    write(data / "image_class_labels.txt", [f"{n} {y + 1}" for n, y in enumerate(LABELS, 1)])
    flags = [f"{n} {int(row[0] == 'train')}" for n, row in enumerate(ROWS, 1)]
    write(data / "train_test_split.txt", flags)


def mini_imagenet(data):
    flat(data / "images")
    for split in "train", "test":
        lines = [f"{file},{name}" for s, file, name in ROWS if s == split]
        write(data / f"split/{split}.csv", ["filename,label", *lines])


def hugging_face(data):
    for split in "train", "test":
        flat(data / split, split)
        lines = [f"{file},{name}" for s, file, name in ROWS if s == split]
        write(data / split / "metadata.csv", ["file_name,label", *lines])


def splits_within_classes(data):
    write_images(data, IMAGES, range(40), [f"{name}/{split}" for split, _, name in ROWS])


def one_table(data):
    flat(data / "images")
    write(data / "labels.csv", ["path,label,fold", *(f"images/{f},{n},{s}" for s, f, n in ROWS)])


def assert_is_the_stated_split(store):
    assert store.class_names == NAMES
    for split in "train", "test":
        rows = [n for n, row in enumerate(ROWS) if row[0] == split]
        found = zip(store.labels[split], map(bytes, store.images[split]), strict=True)
        assert sorted(found) == sorted(zip(LABELS[rows], map(bytes, IMAGES[rows]), strict=True))


@pytest.mark.parametrize(
    "form", [facil, food, cub, mini_imagenet, hugging_face, splits_within_classes, one_table]
)
def test_a_split_that_the_data_states_is_obeyed(data, form):
    form(data)
    assert_is_the_stated_split(stored(data))


def test_import_says_what_it_understood_and_what_it_left(data, told):
    facil(data)
    Image.fromarray(IMAGES[0]).save(data / "bus" / "extra.png")
    stored(data)
    stored(data, image_size=10, split="validation")
    assert told.text.count("4 classes, with 24 training + 16 test images: bus 6 + 4, car 6") == 1
    assert "The split is from test.txt, train.txt" in told.text
    assert f"Left out 1 files in {data}, such as bus/extra.png" in told.text


def test_a_class_may_be_named_train_and_other_files_are_named(data, told):
    write_images(data, IMAGES, LABELS, NAMES)
    write(data / "photo.heic", ["{}"])
    assert stored(data).class_names == NAMES
    assert "photo.heic" in told.text and "The split is drawn here" in told.text


def test_domain_folders_are_a_question_and_then_tasks(data):
    domains = [0] * 20 + [1] * 28 + [2] * 52
    names = [f"s{domain}/{NAMES[n % 4]}" for n, domain in enumerate(domains)]
    write_images(data, noise(100, 12), range(100), names)
    with pytest.raises(ReplaybenchError, match=r"outer folders \(s0, s1, s2\) or the inner"):
        stored(data)
    for level, classes in ("outer", ["s0", "s1", "s2"]), ("inner", NAMES):
        write(
            data.parent / "local.yaml",
            [f"reading: {{data set: {{classes: {level}, group: none}}}}"],
        )
        assert stored(data).class_names == classes
    lab = Lab(data.parent)
    given = {"dataset": "data set", "scenario": "timed", "train_per_class": None}
    store, stream = lab.inputs(lab.run(**given, tasks=3))
    tasks = np.split(store.times["train"][stream.ids], stream.segment_ends[:-1])
    assert [set(times) for times in tasks] == [{0}, {1}, {2}]
    assert np.array_equal(stream.scored_tasks, store.times["test"][stream.scored_ids])
    with pytest.raises(ReplaybenchError, match="With 'tasks: 3', each time is a task"):
        lab.inputs(lab.run(**given, tasks=4))


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
def test_a_drawing_on_a_transparent_ground_is_kept(data, ink, ground):
    drawing = np.full((12, 12, 4), ink, np.uint8)
    drawing[..., 3] = 255 * np.eye(12)
    Image.fromarray(drawing).save(data / "a.png")
    for picture in data / "a.png", drawing:
        assert np.array_equal(square(picture, 12)[..., 0], np.where(np.eye(12), ink, ground))


def test_a_palette_with_transparency_makes_no_noise(data):
    Image.fromarray(IMAGES[0]).convert("P").save(data / "a.png", transparency=bytes(range(200)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert square(data / "a.png", 12).shape == (12, 12, 3)


@pytest.mark.parametrize("resolution", [(2, 4, b"abc\0"), (10, 1, struct.pack("<I", 38))])
def test_a_photo_with_odd_tags_is_turned_upright(data, resolution):
    tags = struct.pack("<HHI4s", 0x112, 3, 1, b"\6") + struct.pack("<HHI4s", 0x11A, *resolution)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + struct.pack("<Iii", 0, -72, 1)
    left_is_white = np.zeros((16, 16, 3), np.uint8)
    left_is_white[:, :8] = 255
    Image.fromarray(left_is_white).save(data / "a.jpg", exif=exif)
    upright = square(data / "a.jpg", 16)
    assert upright[:7].min() > 240 and upright[9:].max() < 15


def test_all_unreadable_images_are_named_at_once(data):
    write_images(data, IMAGES, LABELS, NAMES, ".jpg")
    for file in data / "bus/1.jpg", data / "truck/33.jpg":
        file.write_bytes(file.read_bytes()[:-90])
    with pytest.raises(ReplaybenchError, match=r"(?s)2 images cannot.*/1\.jpg.*/33\.jpg"):
        stored(data)


def test_too_many_classes_are_refused_before_any_image_is_read(data, monkeypatch):
    monkeypatch.setattr(decode, "MOST_CLASSES", 3)
    for name in NAMES:
        write(data / name / "0.png", ["no image"])
    with pytest.raises(ReplaybenchError, match="has 4 classes; the limit is 3"):
        stored(data)


@pytest.mark.parametrize(
    ("opening", "line"),
    [
        (["path,label,partition"], "{file},{name},{split}"),
        (["path,label,data set"], "{file},{name},{split}"),
        (["No.,path,label,split"], "1,{file},{name},{split}"),
        (["path,label2,label,split"], "{file},x,{name},{split}"),
        (["path,label,split,date"], "{file},{name},{split},12/1/2024"),
        (["path,label,split,date"], "{file},{name},{split},"),
        (['"","file.path","label","split"'], '"1","{file}","{name}","{split}"'),
        ([], "{file},{name},{split}"),
        (["My images, 2024", "", "path;label;split"], "{file};{name};{split}"),
        (["path,label,split,comment"], '{file},{name},{split},"two\nlines"'),
    ],
)
def test_a_list_is_read_however_it_is_headed(data, opening, line):
    flat(data)
    lines = [line.format(split=s, file=f, name=n) for s, f, n in ROWS]
    assert_is_the_stated_split(stored(write(data / "list.csv", opening + lines)))


def listed(data, labels, heading="path,label", encoding="utf-8", told=None):
    flat(data)
    lines = [heading, *(f"{n}.png,{label}" for n, label in enumerate(labels))]
    source = Source(dataset="list.csv", side=12, classes=2, train_images=2, encoding=told)
    with open_dataset(source, write(data / "list.csv", lines, encoding)) as copy:
        return copy


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["10.0", "2.0", "1.0", "1"], ["1", "2", "10"]),
        (["10", "-3", "2"], ["-3", "2", "10"]),
        ([' "crane, bird"', ' "crane, machine"'], ["crane, bird", "crane, machine"]),
    ],
)
def test_labels_stay_the_users(data, labels, classes):
    assert listed(data, labels).class_names == classes


def test_a_line_that_would_lose_or_merge_rows_is_named(data):
    with pytest.raises(ReplaybenchError, match="line 2: 3 cells are in 2 columns"):
        listed(data, ["crane, bird", "crane, machine"])
    with pytest.raises(ReplaybenchError, match="line 3: a quote is not closed"):
        listed(data, ["a,", 'b,"blurry', "c,", "d,"], "path,label,comment")


def test_an_unused_column_is_named(data):
    assert "columns fold in" in listed(data, ["a,2", "b,1"], "path,label,fold").notes[0]


@pytest.mark.parametrize(("labels", "encoding"), [("砦赤", "shift_jis"), ("èé", "cp1252")])
def test_an_encoding_is_never_guessed(data, labels, encoding):
    assert listed(data, labels, encoding=encoding, told=encoding).class_names == list(labels)
    write(data / "list.csv", [f"{n}.png,{labels[n % 2]}" for n in range(10)], encoding)
    with pytest.raises(ReplaybenchError, match=r"line 1 is not UTF-8.*'(reading: .*)'") as error:
        stored(data / "list.csv")
    fix = str(error.value).split("'")[1]
    write(data.parent / "local.yaml", [fix.replace("cp1252", encoding)])
    assert stored(data / "list.csv").class_names == list(labels)


def test_a_clone_with_the_store_needs_no_raw_data(data):
    facil(data)
    run = Lab(data.parent).run(dataset="data set")
    ensure_cache(Lab(data.parent).project, run.source)
    for folder in data, data.parent / ".work":
        shutil.rmtree(folder)
    assert Lab(data.parent).run(dataset="data set").run_id == run.run_id
    assert Lab(data.parent).trained(dataset="data set").progress.steps == 4
    shutil.rmtree(data.parent / "data")
    with pytest.raises(ReplaybenchError, match="Run 'dvc pull', or restore the data"):
        Lab(data.parent).trained(dataset="data set")


def test_a_column_may_name_the_tasks_and_methods_that_need_new_classes_are_refused(data):
    flat(data)
    lines = [f"{f},{name},{s},{'sketch' if int(f[:-4]) % 2 else 'photo'}" for s, f, name in ROWS]
    write(data / "list.csv", ["path,label,split,style", *lines])
    write(data.parent / "local.yaml", ["reading: {data set/list.csv: {tasks: style}}"])
    lab, given = Lab(data.parent), {"dataset": "data set/list.csv", "scenario": "domains"}
    store, stream = lab.inputs(lab.run(**given))
    photos = {bytes(image) for image in IMAGES[::2]}
    is_photo = [bytes(store.images["train"][row]) in photos for row in stream.ids]
    assert is_photo == [True] * 12 + [False] * 12 and stream.segment_ends.tolist() == [12, 24]
    assert np.shape(lab.trained(**given, method="er_ace").results()["acc_matrix"]) == (2, 2)
    with pytest.raises(ReplaybenchError, match=r"icarl .* new classes after each"):
        lab.run(**given, method="icarl")


def test_tasks_may_be_lists_of_classes(lab):
    tasks = [[7, 1, 2], [9], [0, 4]]
    assert lab.trained(task_classes=tasks).results()["task_classes"] == tasks
    for bad in [[0, 1], [1]], [[0, 10]], [[0, 1], []]:
        with pytest.raises(ReplaybenchError, match="'task_classes' must list"):
            lab.run(task_classes=bad)


@pytest.mark.parametrize("name", ["rotated_mnist", "permuted_mnist"])
def test_mnists_variations_deal_each_class_among_twenty_domains(name):
    image = noise(1, 28)[0]
    copy = with_domains(DatasetCopy("idx", ["0"], [("train", 0, image)] * 40), DATASETS[name])
    pictures = [picture for *_, picture in copy.items]
    assert copy.times == [*range(20)] * 2 and len(set(map(bytes, pictures))) == 20
    if name == "rotated_mnist":
        assert np.array_equal(pictures[10], np.rot90(image))
    else:
        assert sorted(pictures[10].flat) == sorted(image.flat)
