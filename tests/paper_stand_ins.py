"""Tiny stand-ins for the datasets and models of the suite `paper`, in their official layouts."""

import contextlib
import csv
import functools
import gzip
import hashlib
import json
import pickle
import shutil
import struct
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import safetensors.torch
import timm
from hub_files import write_checkpoint
from PIL import Image
from support import noise, write_images

from replaybench.settings.datasets import DATASETS

NAMES = [f"n0{number}" for number in range(4)]
TRAIN, TEST = [0, 1, 2, 3] * 4, [0, 1, 2, 3]
SIDE = 12
TIMM_CNN, TIMM_VIT = "timm/test_resnet.r160_in1k", "timm/test_vit.r160_in1k"
HUB_VIT, HUB_MAE = "someone/vit", "someone/mae"


def _pickled(file, **content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(pickle.dumps(content, protocol=2))


def _planes(count, seed):
    return noise(count, 32, seed).transpose(0, 3, 1, 2).reshape(count, -1)


def _cifar(folder, mirror):
    ten, hundred = folder / "cifar-10-batches-py", folder / "cifar-100-python"
    for number in range(1, 6):
        _pickled(ten / f"data_batch_{number}", data=_planes(4, number), labels=TEST)
    _pickled(ten / "test_batch", data=_planes(4, 0), labels=TEST)
    _pickled(ten / "batches.meta", label_names=NAMES)
    shutil.make_archive(mirror / "cifar-10-python", "gztar", folder, ten.name)
    _pickled(hundred / "train", data=_planes(16, 6), fine_labels=TRAIN)
    _pickled(hundred / "test", data=_planes(4, 7), fine_labels=TEST)
    _pickled(hundred / "meta", fine_label_names=NAMES)
    shutil.make_archive(mirror / "cifar-100-python", "gztar", folder, hundred.name)


def _tiny_imagenet(folder, mirror):
    root = folder / "tiny-imagenet-200"
    write_images(root / "train", noise(16), TRAIN, [f"{name}/images" for name in NAMES], ".JPEG")
    write_images(root / "val", noise(4, seed=1), [0] * 4, ["images"], ".JPEG")
    (root / "wnids.txt").write_text("\n".join(NAMES))
    lines = (f"{number}.JPEG\t{name}\t0\t0\t9\t9" for number, name in enumerate(NAMES))
    (root / "val" / "val_annotations.txt").write_text("\n".join(lines))
    shutil.make_archive(mirror / root.name, "zip", folder, root.name)


def _mini_imagenet(mirror):
    """The first 100 images of a class are its test set."""
    for seed, (part, names) in enumerate(
        {"train": NAMES[:2], "validation": NAMES[2:3], "test": NAMES[3:]}.items()
    ):
        rows = {name: list(range(104 * n, 104 * n + 104)) for n, name in enumerate(names)}
        images = noise(104 * len(names), 84, seed)
        _pickled(mirror / f"mini-imagenet-cache-{part}.pkl", image_data=images, class_dict=rows)


def _mnist(mirror):
    for part, labels in ("train", [*range(10)] * 8), ("t10k", [*range(10)] * 2):
        pixels = noise(len(labels), 28, len(labels))[..., 0].tobytes()
        images = struct.pack(">4i", 2051, len(labels), 28, 28) + pixels
        (mirror / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        listed = struct.pack(">2i", 2049, len(labels)) + bytes(labels)
        (mirror / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(listed))


def write_datasets(folder):
    """Write `mirror/` with the downloads. Return the local copies of the others, by name."""
    (mirror := folder / "mirror").mkdir(parents=True)
    _cifar(folder, mirror)
    _tiny_imagenet(folder, mirror)
    _mini_imagenet(mirror)
    _mnist(mirror)
    write_images(folder / "imagenet-r", noise(24), TEST * 6, NAMES, ".jpg")
    shutil.make_archive(mirror / "imagenet-r", "tar", folder, "imagenet-r")
    copies = {}
    for seed, name in enumerate(["imagenet_subset", "imagenet_1k", "imagenet_10k"]):
        write_images(folder / name / "train", noise(16, seed=seed), TRAIN, NAMES, ".JPEG")
        write_images(folder / name / "val", noise(4, seed=9), TEST, NAMES, ".JPEG")
        copies[name] = folder / name
    for seed, name in enumerate(["cloc", "cglm"]):
        copies[name] = _timed_list(folder / name, seed)
    return copies


def _timed_list(folder, seed):
    folder.mkdir()
    rows = [("path", "label", "time", "split")]
    for number, image in enumerate(noise(40, seed=seed)):
        Image.fromarray(image).save(folder / f"{number}.png")
        rows.append((f"{number}.png", number % 4, number, "train" if number % 5 else "test"))
    with (folder / "list.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "list.csv"


def catalog_patch(mirror):
    """Lines for the end of catalog.py, after which it describes the stand-ins and no real host."""
    lines = []
    for name, dataset in DATASETS.items():
        present = (file for file in dataset.checksums if (mirror / file).exists())
        sums = {file: hashlib.md5((mirror / file).read_bytes()).hexdigest() for file in present}
        changes = {"tasks": 2, "side": SIDE, "mirrors": (), "checksums": sums}
        changes["classes"] = 10 if "mnist" in name else 4
        changes["domains"] = min(dataset.domains, 2)
        lines.append(f"DATASETS[{name!r}] = replace(DATASETS[{name!r}], **{changes!r})\n")
    return "".join(lines)


def write_models(hub):
    for name in TIMM_CNN, TIMM_VIT, HUB_VIT, HUB_MAE:
        (hub / name).mkdir(parents=True)
    for name in TIMM_CNN, TIMM_VIT:
        weights = timm.create_model(name.removeprefix("timm/")).state_dict()
        safetensors.torch.save_file(weights, hub / name / "model.safetensors")
    write_checkpoint(hub / HUB_VIT)
    write_checkpoint(hub / HUB_MAE)
    config = json.loads((hub / HUB_MAE / "config.json").read_text()) | {"model_type": "vit_mae"}
    config |= {"decoder_hidden_size": 8, "decoder_num_hidden_layers": 1}
    config["decoder_num_attention_heads"] = 2
    (hub / HUB_MAE / "config.json").write_text(json.dumps(config))


@contextlib.contextmanager
def local_mirror(folder):
    """Serve a folder on loopback, and yield its address."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
