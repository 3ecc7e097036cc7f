"""Each released format, written here from docs/formats.md, must open in every later release."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from support import ROOT, noise

import replaybench
from replaybench.core import state
from replaybench.data.cache import DatasetCache
from replaybench.data.features import Features
from replaybench.errors import ReplaybenchError
from replaybench.plan.records import read_record
from replaybench.plan.runs import make_run
from replaybench.settings import as_stored
from replaybench.streams.stream import Stream


def write_store(folder, version):
    for split in ("train", "test"):
        np.save(folder / f"{split}_images.npy", noise(2, 9))
        np.save(folder / f"{split}_labels.npy", np.arange(2))
    about = {"format": version, "fingerprint": "f", "content": "c", "class_names": ["a", "b"]}
    (folder / "store.json").write_text(json.dumps(about | {"mean": [0.5] * 3, "std": [0.2] * 3}))
    return DatasetCache(folder)


def write_stream(folder, version, **more):
    arrays = {"ids": [1, 0], "labels": [0, 1], "segment_ends": [1, 2], "task_ends": [1, 2]}
    arrays |= {"class_order": [1, 0], "class_tasks": [0, 1], "task_starts": [0, 1]} | more
    np.savez(folder / "s.npz", format=version, scored_ids=[1, 0], scored_labels=[0, 1], **arrays)
    return Stream.load(folder / "s.npz")


def write_features(folder, version):
    np.save(folder / "features.npy", np.eye(2, dtype=np.float32))
    about = {"format": version, "encoder": "pixels", "side": 8, "rows": 2, "seconds": 1.5}
    (folder / "features.json").write_text(json.dumps(about | {"device": "cpu"}))
    return Features(folder)


def write_weights(folder, version):
    """A tiny ResNet whose features are all 1: its scores are the sums of the head's rows."""
    layers = {"stem": (8, 3, 3)}
    for number, width in enumerate([8, 8, 16, 16, 32, 32, 64, 64]):
        inputs = width // 2 if number in (2, 4, 6) else width
        layers[f"blocks.{number}.first"] = width, inputs, 3
        layers[f"blocks.{number}.second"] = width, width, 3
        if inputs != width:
            layers[f"blocks.{number}.shortcut"] = width, inputs, 1
    tensors = {
        "head.weight": torch.tensor([[1.0], [2.0]]).repeat(1, 64),
        "head.bias": torch.zeros(2),
    }
    for name, (outputs, inputs, size) in layers.items():
        tensors[f"backbone.{name}.conv.weight"] = torch.zeros(outputs, inputs, size, size)
        for key in ("weight", "bias", "running_mean", "running_var"):
            value = key == "running_var" or (name, key) == ("blocks.7.second", "bias")
            tensors[f"backbone.{name}.norm.{key}"] = torch.full([outputs], float(value))
        tensors[f"backbone.{name}.norm.num_batches_tracked"] = torch.tensor(0)
    about = {"settings": {"backbone": "tiny_resnet18"}, "class_order": [1, 0]}
    header = json.dumps({"format": version, "about": about, "plain": {}})
    safetensors.torch.save_file(tensors, folder / "weights.safetensors", {"replaybench": header})
    return replaybench.load_model(folder)


def write_record(folder, version):
    (folder / "result.json").write_text(json.dumps({"format": version}))
    return read_record(folder / "result.json")


def test_a_store_opens(tmp_path):
    store = write_store(tmp_path, 1)
    assert (store.images["test"] == noise(2, 9)).all() and store.class_names == ["a", "b"]


def test_a_stream_opens(tmp_path):
    stream = write_stream(tmp_path, 1)
    assert (stream.ids.tolist(), stream.task_ends.tolist()) == ([1, 0], [1, 2])
    assert (stream.scored_tasks.tolist(), stream.unlabelled_ends.tolist()) == ([0, 1], [0, 0])


def test_a_stream_of_format_2_opens(tmp_path):
    more = {"scored_tasks": [1, 1], "unlabelled_ids": [5, 7, 6], "unlabelled_ends": [2, 3]}
    stream = write_stream(tmp_path, 2, **more)
    assert {key: getattr(stream, key).tolist() for key in more} == more


def test_features_open(tmp_path):
    features = write_features(tmp_path, 1)
    assert (features.vectors.tolist(), features.seconds) == ([[1, 0], [0, 1]], 1.5)


def test_weights_open(tmp_path):
    assert write_weights(tmp_path, 1)(torch.zeros(1, 3, 32, 32)).tolist() == [[128, 64]]
    assert state.load(tmp_path / "weights.safetensors")[1]["class_order"] == [1, 0]


def test_the_committed_records_open_and_their_settings_still_give_their_ids(lab):
    records = [read_record(file) for file in (ROOT / "reports" / "cpu" / "records").iterdir()]
    assert records
    for record in records:
        assert make_run(as_stored(record["settings"]), lab.sources).run_id == record["run_id"]


@pytest.mark.parametrize(
    "write", [write_store, write_stream, write_features, write_weights, write_record]
)
def test_a_newer_format_asks_for_an_upgrade(tmp_path, write):
    with pytest.raises(ReplaybenchError, match=r"has format 99.*Upgrade replaybench"):
        write(tmp_path, 99)
