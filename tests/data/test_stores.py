"""Any copy of a dataset gives the one store."""

import gzip
import pickle
import shutil
import struct

import numpy as np
import pytest
from PIL import Image
from support import Lab, noise, write_images

from replaybench.data.cache import DatasetCache
from replaybench.errors import ReplaybenchError
from replaybench.runner.prepare import ensure_cache
from replaybench.settings.datasets import DATASETS, Dataset

NAMES = "airplane automobile bird cat deer dog frog horse ship truck".split()
TRAIN, TEST = noise(30), noise(10, seed=1)
TRAIN_LABELS, TEST_LABELS = list(range(10)) * 3, list(range(10))


def opened(root, dataset, source=None, side=32):
    root.mkdir(exist_ok=True)
    if source:
        (root / "local.yaml").write_text(f"sources: {{{dataset}: '{source}'}}")
    lab = Lab(root)
    run = lab.run(dataset=str(dataset), image_size=side, tasks=2)
    return run, DatasetCache(ensure_cache(lab.project, run.source))


def pairs(images, labels):
    return sorted(zip(map(int, labels), (image.tobytes() for image in images), strict=True))


def holds(store, split, images, labels):
    return pairs(store.images[split], store.labels[split]) == pairs(images, labels)


def pickled(file, **content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(pickle.dumps(content, protocol=2))


def planes(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1)


@pytest.fixture
def cifar_archive(tmp_path):
    folder = tmp_path / "unpacked" / "cifar-10-batches-py"
    for number in range(5):
        rows = slice(6 * number, 6 * number + 6)
        pickled(
            folder / f"data_batch_{number + 1}", data=planes(TRAIN[rows]), labels=TRAIN_LABELS[rows]
        )
    pickled(folder / "test_batch", data=planes(TEST), labels=TEST_LABELS)
    pickled(folder / "batches.meta", label_names=NAMES)
    return shutil.make_archive(tmp_path / "cifar", "gztar", folder.parent)


@pytest.fixture
def cifar_folder(tmp_path):
    write_images(tmp_path / "png" / "train", TRAIN[::-1], TRAIN_LABELS[::-1], NAMES)
    write_images(tmp_path / "png" / "test", TEST, TEST_LABELS, NAMES)
    return tmp_path / "png"


def test_an_archive_a_folder_and_a_zip_give_one_store_and_run_id(
    tmp_path, cifar_archive, cifar_folder
):
    zipped = shutil.make_archive(tmp_path / "zipped", "zip", tmp_path, "png")
    copies = [
        opened(tmp_path / str(n), "cifar10", c)
        for n, c in enumerate((cifar_archive, cifar_folder, zipped))
    ]
    assert len({run.run_id for run, _ in copies}) == 1
    for name in ("train_images.npy", "train_labels.npy", "test_images.npy", "store.json"):
        assert len({(store.folder / name).read_bytes() for _, store in copies}) == 1
    store = copies[0][1]
    assert holds(store, "train", TRAIN, TRAIN_LABELS) and holds(store, "test", TEST, TEST_LABELS)
    assert store.labels["train"].tolist() == sorted(TRAIN_LABELS) and store.class_names == NAMES
    assert store.mean == pytest.approx(TRAIN.mean((0, 1, 2)) / 255)
    assert store.std == pytest.approx(TRAIN.std((0, 1, 2)) / 255)


def test_a_copy_with_the_pinned_fingerprint_has_the_downloads_ids(
    tmp_path, cifar_folder, monkeypatch
):
    variant, _ = opened(tmp_path / "a", "cifar10", cifar_folder)
    official = Lab(tmp_path / "b").run(dataset="cifar10", image_size=32, tasks=2)
    assert variant.source.variant.startswith("folder-") and variant.run_id != official.run_id
    pinned = Dataset("CIFAR-10", 10, 30, 32, 5, fingerprint=variant.source.fingerprint)
    monkeypatch.setitem(DATASETS, "cifar10", pinned)
    local, _ = opened(tmp_path / "c", "cifar10", cifar_folder)
    official = Lab(tmp_path / "d").run(dataset="cifar10", image_size=32, tasks=2)
    assert (local.source.variant, local.name) == (None, official.name)


def test_one_changed_pixel_changes_the_run_id(tmp_path, cifar_folder):
    before, _ = opened(tmp_path, cifar_folder)
    Image.fromarray(TEST[0] ^ (np.arange(3072) == 0).reshape(32, 32, 3)).save(
        cifar_folder / "test/airplane/0.png"
    )
    assert opened(tmp_path, cifar_folder)[0].run_id != before.run_id


def test_the_bundled_digits_have_their_pinned_fingerprint(tmp_path):
    _, store = opened(tmp_path, "digits")
    assert store.content == DATASETS["digits"].fingerprint
    assert (len(store.labels["train"]), len(store.labels["test"])) == (1442, 355)


def test_cifar_100_uses_the_fine_labels(tmp_path):
    images, labels = noise(100), list(range(100))[::-1]
    for split in ("train", "test"):
        pickled(
            tmp_path / "c" / split, data=planes(images), fine_labels=labels, coarse_labels=[0] * 100
        )
    pickled(tmp_path / "c" / "meta", fine_label_names=[f"class{n}" for n in range(100)])
    assert holds(opened(tmp_path, "cifar100", tmp_path / "c")[1], "train", images, labels)


@pytest.mark.parametrize("dataset", ["mnist", "fashion_mnist"])
def test_idx_files_become_rgb(tmp_path, dataset):
    grey = noise(10, 28)[..., 0]
    (folder := tmp_path / "idx").mkdir()
    for stem in ("train", "t10k"):
        images = struct.pack(">4I", 2051, 10, 28, 28) + grey.tobytes()
        (folder / f"{stem}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (folder / f"{stem}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I10B", 2049, 10, *range(10))
        )
    _, store = opened(tmp_path, dataset, folder, side=28)
    assert holds(store, "test", grey[..., None].repeat(3, 3), range(10))


def test_tiny_imagenet_is_tested_on_val_and_keeps_its_grey_images(tmp_path):
    root, images = tmp_path / "tiny-imagenet-200", noise(4, 64)
    images[1] = images[1, ..., :1]
    for name, image in zip(
        ("train/n02/images/a", "train/n01/images/b", "val/images/c", "val/images/d"),
        images,
        strict=True,
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0] if "/b" in name else image).save(root / f"{name}.png")
    (root / "wnids.txt").write_text("n02\nn01\n")
    (root / "val" / "val_annotations.txt").write_text("c.png\tn02\t0\t0\nd.png\tn01\t0\t0\n")
    _, store = opened(tmp_path, root, side=64)
    assert holds(store, "train", images[:2], [1, 0]) and holds(store, "test", images[2:], [1, 0])


@pytest.mark.parametrize("middle", ["val", "validation"])
def test_mini_imagenet_needs_a_copy_keeps_its_split_and_names_its_variant(
    tmp_path, monkeypatch, middle
):
    monkeypatch.setitem(DATASETS, "mini_imagenet", Dataset("MiniImageNet", 3, 6, 12, 3))
    with pytest.raises(ReplaybenchError, match="no stable download"):
        Lab(tmp_path).run(dataset="mini_imagenet", tasks=2)
    images = noise(306, 12).reshape(3, 102, 12, 12, 3)
    for part, name, own in zip(("train", middle, "test"), "cab", images, strict=True):
        file = tmp_path / "mini" / f"mini-imagenet-cache-{part}.pkl"
        pickled(file, image_data=own, class_dict={name: list(range(102))})
    run, store = opened(tmp_path, "mini_imagenet", tmp_path / "mini", side=12)
    assert run.source.variant.startswith("pickles-") and store.class_names == ["c", "a", "b"]
    assert holds(store, "train", images[:, 100:].reshape(6, 12, 12, 3), [0, 0, 1, 1, 2, 2])


def test_a_folder_without_splits_holds_out_a_fifth_and_drops_no_image(tmp_path):
    write_images(tmp_path / "own", noise(20), [0] * 15 + [1] * 5, ["grand duc", "épervier"])
    (tmp_path / "own" / "épervier" / ".DS_Store").write_text("")
    _, store = opened(tmp_path, tmp_path / "own")
    assert [np.bincount(store.labels[s]).tolist() for s in ("train", "test")] == [[12, 4], [3, 1]]


class Asks:
    def __reduce__(self):
        return print, ("this pickle ran",)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: shutil.rmtree(f / "test/dog"), "different classes: dog"),
        (lambda f: (f / "test/cat/3.png").write_text("<html>"), r"cat/3\.png.*Replace or remove"),
        (lambda f: (f / "test/cat/3.png").unlink(), "no test image of cat"),
        (
            lambda f: [shutil.rmtree(d) for d in f.glob("*/dog")],
            "has 9 classes, but cifar10 has 10",
        ),
        (lambda f: shutil.rmtree(f), "does not exist. Correct it in local.yaml"),
        (lambda f: pickled(f / "batches.meta", label_names=Asks()), "asks to run .*print"),
    ],
)
def test_a_bad_copy_is_refused_when_the_run_is_planned(tmp_path, cifar_folder, damage, message):
    damage(cifar_folder)
    (tmp_path / "local.yaml").write_text(f"sources: {{cifar10: '{cifar_folder}'}}")
    with pytest.raises(ReplaybenchError, match=message):
        Lab(tmp_path).run(dataset="cifar10")


def test_a_truncated_archive_is_refused(tmp_path, cifar_archive):
    with open(cifar_archive, "r+b") as file:
        file.truncate(50_000)
    with pytest.raises(ReplaybenchError, match="Use a whole copy"):
        opened(tmp_path, "cifar10", cifar_archive)
