"""Classes, modules and Datasets as settings; tasks, studies, features and class names."""

import copy
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from pydantic import PositiveFloat
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import noise, write_images
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import replaybench
from replaybench import ReplaybenchError
from replaybench.api.arguments import LATEST_PLUGINS
from replaybench.declare import NO_BUFFER, About, BaseOptions
from replaybench.extend import Method, cross_entropy
from replaybench.methods.online.er import ER
from replaybench.plan.records import checksum

NAMES = ["ant", "bee", "cat", "dog"]
SMALL = {"image_size": 12, "backbone": "mlp", "buffer": 10, "anytime": "none"}
LABELS = np.arange(48) % 4
PIXELS = noise(48, 12) // 4 + 60 * LABELS[:, None, None, None].astype(np.uint8)


@pytest.fixture(autouse=True)
def animals(project):
    """Four classes of different brightness, in animals.npz."""
    train = {"x_train": PIXELS[:32], "y_train": LABELS[:32]}
    np.savez("animals.npz", **train, x_test=PIXELS[32:], y_test=LABELS[32:], classes=NAMES)


def run(**settings):
    return replaybench.run(**{"dataset": "animals.npz", **SMALL, **settings})


class Plain(Method):
    ABOUT = About("Plain", defaults={"lr": 0.03})

    class Options(BaseOptions):
        weight: PositiveFloat = 1

    def learn(self, batch):
        return self.update(self.loss, batch)

    def loss(self, incoming):
        return self.options.weight * cross_entropy(self.model(incoming.x), incoming.y)


def test_a_class_is_never_answered_with_an_earlier_result():
    scale = [1.0]

    class Scaled(Plain):
        def loss(self, incoming):
            return scale[0] * super().loss(incoming)

    first = run(method=Scaled)
    scale[0] = 2.0
    second = run(method=Scaled)
    assert first["settings"]["lr"] == 0.03 and first["weights_sha256"] != second["weights_sha256"]
    assert run(method=Plain, **{"Plain.weight": 2})["weights_sha256"] == second["weights_sha256"]
    assert replaybench.load_record(first)["weights_sha256"] == first["weights_sha256"]
    with pytest.raises(ReplaybenchError, match="several versions"):
        replaybench.load_record(first["run_id"])
    with pytest.raises(ReplaybenchError, match="unknown"):
        replaybench.run(**second["settings"])


def test_a_subclass_has_the_settings_of_its_built_in_base():
    expected = run(method="er", **{"er.balanced": True})
    record = run(method=type("Same", (ER,), {}), **{"er.balanced": True})
    assert record["weights_sha256"] == expected["weights_sha256"]


def test_a_patch_that_a_class_makes_does_not_reach_a_built_in_run(monkeypatch):
    expected = run(method="er")["weights_sha256"]
    as_in_jupyter = SimpleNamespace(get_global_debugger=lambda: None)
    monkeypatch.setitem(sys.modules, "pydevd", as_in_jupyter)

    class Patching(Plain):
        def setup(self):
            monkeypatch.setattr(ER, "learn", lambda self, batch: None)

    run(method=Patching)
    assert run(method="er", again=True)["weights_sha256"] == expected


def test_a_class_with_its_own_scores_is_loaded_with_that_class():
    class Flipped(Plain):
        def setup(self):
            self.extra = nn.Linear(4, 4)

        def loss(self, incoming):
            return cross_entropy(self.predict(incoming.x), incoming.y)

        def predict(self, x):
            return -self.extra(self.model(x))

    record = run(method=Flipped)
    x = torch.randn(3, 3, 12, 12)
    model = replaybench.load_model(record)
    assert torch.equal(model(x), -model.extra(model.model(x)))
    LATEST_PLUGINS.clear()  # as in a new process
    with pytest.raises(ReplaybenchError, match="Give it again, as `method=`"):
        replaybench.load_model(record)
    assert torch.equal(replaybench.load_model(record, method=Flipped)(x), model(x))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": nn.Linear}, "not a Method"),
        ({"method": type("er", (Plain,), {})}, "two methods would be named er"),
        ({"method": type("Late", (Plain,), {"end_task": lambda self: 0})}, "never be called"),
        ({"method": type("Wraps", (Plain,), {"ABOUT": About("W", host="er")})}, "Put it in a"),
        ({"backbone": nn.Linear(5, 5)}, "fails on images of 12 px"),
        ({"backbone": nn.Flatten(0)}, r"returns \[864\] for 2 images"),
        ({"backbone": nn.LazyLinear(5)}, "Call the module once"),
        ({"dataset": [(PIXELS[0], 0)]}, "'dataset' must be a name"),
    ],
)
def test_an_object_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ReplaybenchError, match=message):
        run(**settings)


def test_a_notebooks_global_about_is_not_silently_ignored(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "ABOUT", About("Mine"), raising=False)
    with pytest.raises(ReplaybenchError, match="Move it into the body of Mine"):
        run(method=type("Mine", (ER,), {"__module__": "__main__"}))


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4))

    def forward(self, x):
        return self.layers(x).view(len(x), -1)  # which fails on channels-last tensors


def test_a_module_is_copied_and_its_weights_name_the_run():
    module = Viewing()
    before = copy.deepcopy(module.state_dict())
    record = run(method="er", backbone=module)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert replaybench.load_model(record).backbone.network.layers[1].num_batches_tracked > 0
    assert run(method="er", backbone=Viewing())["run_id"] != record["run_id"]

    frozen = run(method="er", backbone=module, freeze_backbone=True)
    LATEST_PLUGINS.clear()
    tasks = replaybench.load_tasks(dataset="animals.npz", image_size=12)
    x = torch.stack([image for task in tasks for image, _ in task.test])
    features = replaybench.load_features(frozen, backbone=Viewing())
    np.testing.assert_allclose(features, module.eval()(x).detach(), atol=1e-5)


class Pairs(torch.utils.data.Dataset):
    classes = NAMES

    def __init__(self, transform, rows=slice(None)):
        self.transform, self.pixels, self.labels = transform, PIXELS[rows], LABELS[rows]

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(self.pixels[index]), self.labels[index]


@pytest.mark.parametrize("transform", [Image.fromarray, transforms.ToTensor(), np.int64])
def test_datasets_give_the_run_of_the_same_images_in_a_file(transform):
    pair = Pairs(transform, slice(32)), Subset(Pairs(transform), range(32, 48))
    record = run(dataset=pair)
    assert record["class_names"] == NAMES and record["run_id"] == run()["run_id"]


def test_one_dataset_is_split_like_its_folder(project):
    images = [noise(1, 12 + index % 5, index)[0][:13] for index in range(24)]
    write_images(project / "photos", images, LABELS[:24], NAMES)
    assert run(dataset=ImageFolder("photos"))["run_id"] == run(dataset="photos")["run_id"]


def test_datasets_that_cannot_be_stored_faithfully_are_refused():
    def after_to_tensor(transform):
        return Pairs(transforms.Compose([transforms.ToTensor(), transform]))

    reordered = Pairs(np.asarray)
    reordered.classes = NAMES[::-1]
    for dataset, message in [
        (after_to_tensor(transforms.RandomHorizontalFlip()), "Remove its random transforms"),
        (after_to_tensor(transforms.Normalize(0.5, 0.5)), "8 bits cannot hold"),
        (after_to_tensor(transforms.Resize(9)), "8 bits cannot hold"),
        (Pairs(np.ravel), r"shape \[432\]"),
        (TensorDataset(torch.tensor(PIXELS), torch.rand(48)), "Give one integer"),
        (TensorDataset(torch.tensor(PIXELS)), "not a pair"),
        ((Pairs(np.asarray), reordered), "different `classes`"),
    ]:
        with pytest.raises(ReplaybenchError, match=message):
            run(dataset=dataset)


@pytest.mark.parametrize(
    "stream",
    [
        {"class_order": "shuffled", "seed": 3, "label_noise": 0.3, "input_size": 16},
        {"scenario": "blurry", "split": "validation"},
        {"scenario": "permuted"},
        {"scenario": "chunked", "chunked.size": 7},
    ],
)
def test_tasks_are_in_the_order_that_a_method_receives(stream):
    received = []

    class Recording(Plain):
        ABOUT = About("Recording", fixed=NO_BUFFER)

        def learn(self, batch):
            received.append((self.examples(batch).x.clone(), batch.labels))
            return super().learn(batch)

    record = run(method=Recording, **stream)
    tasks = replaybench.load_tasks(dataset="animals.npz", **SMALL, **stream)
    batches = [batch for task in tasks for batch in DataLoader(task.train, 5)]
    label_of_rank = np.concatenate(record["task_classes"])
    assert torch.equal(torch.cat([x for x, _ in batches]), torch.cat([x for x, _ in received]))
    ranks = np.concatenate([labels for _, labels in received])
    assert torch.cat([y for _, y in batches]).tolist() == label_of_rank[ranks].tolist()

    model, rows = replaybench.load_model(record), replaybench.load_predictions(record)
    x, y = zip(*(pair for task in tasks for pair in task.test), strict=True)
    predicted = model(torch.stack(x)).argmax(1).tolist()
    assert sorted(zip(y, predicted, strict=True)) == sorted(
        zip(rows.label, rows.predicted, strict=True)
    )
    if len(tasks) > 1:
        assert [len(task.test) for task in tasks] == record["scored_per_task"]


def test_tasks_work_in_a_loader_with_workers():
    task = replaybench.load_tasks(dataset="animals.npz", image_size=12)[1]
    assert task.classes == [2, 3] and task.class_names == NAMES
    expected = torch.stack([image for image, _ in task.train])
    sent = copy.deepcopy(task.train)  # by the same protocol as a spawned worker gets it
    assert torch.equal(torch.cat([x for x, _ in DataLoader(sent, 3, num_workers=2)]), expected)


def test_a_suite_and_a_study_with_a_search_are_built(project):
    study = {"settings": {"dataset": "animals.npz", **SMALL}, "figures": []}
    params = {"suites": {"mine": ["one"]}, "studies": {"one": study | {"seeds": 2}}}
    (project / "params.yaml").write_text(json.dumps(params))
    results = replaybench.build("mine")
    assert results.final_acc.tolist() == [run(seed=seed)["final_acc"] for seed in (0, 1)]

    search = {"methods": {Plain: {"Plain.weight": [1, 2]}}, "seeds": 1}
    results = replaybench.build(study | {"grid": {"method": ["er", Plain]}, "search": search})
    assert results.method.tolist() == ["er", "Plain"]
    assert (project / "reports/study/tuning.csv").read_text().count("Plain") >= 2
    broken = type("Plain", (Plain,), {"loss": lambda self, incoming: 1 / 0})
    with pytest.raises(ReplaybenchError, match="ZeroDivisionError"):
        replaybench.build(study | {"grid": {"method": [broken]}, "search": {}})
    with pytest.raises(ReplaybenchError, match="already uses the name 'mine'"):
        replaybench.build(study, name="mine")


@pytest.mark.parametrize(
    "network",
    [{"input_size": 16, "center_crop": 0.8}, {"backbone": "features", "encoder": "pixels"}],
)
def test_a_model_classifies_a_file_as_its_run_did(project, network):
    images = [noise(1, 30, index)[0][:20] // 4 + 60 * (index % 4) for index in range(24)]
    write_images(project / "photos" / "train", images[:20], LABELS[:20], NAMES)
    write_images(project / "photos" / "test", images[20:], LABELS[:4], NAMES)
    record = run(dataset="photos", class_order=[2, 0, 3, 1], lr=0.002, **network)
    model, rows = replaybench.load_model(record), replaybench.load_predictions(record)
    files = sorted(project.glob("photos/test/*/*.png"))
    assert model.class_names == record["class_names"] == rows.label_name.tolist() == NAMES
    assert [model.classify(file) for file in files] == rows.predicted_name.tolist()
    x = torch.cat([model.preprocess(file) for file in files])
    assert torch.equal(model.preprocess(Image.open(files[0])), x[:1])
    np.testing.assert_allclose(model(x).softmax(1).amax(1).detach(), rows.confidence, atol=1e-4)
    np.testing.assert_allclose(
        model.features(x).detach(), replaybench.load_features(record), atol=1e-4
    )
    with pytest.raises(ReplaybenchError, match="cannot read"):
        model.classify("params.yaml")


def test_a_run_from_before_class_names_takes_them_from_the_dataset_cache(project):
    record = run(out="old")
    del record["class_names"]
    (project / "old/result.json").write_text(json.dumps(record | {"checksum": checksum(record)}))
    with safe_open(file := project / "old/weights.safetensors", "pt") as opened:
        header = json.loads(opened.metadata()["replaybench"])
    del header["about"]["class_names"], header["checksum"]
    tensors = copy.deepcopy(load_file(file))
    save_file(tensors, file, {"replaybench": json.dumps(header)})
    assert replaybench.load_model("old").class_names == NAMES
    assert set(replaybench.load_predictions("old").label_name) == set(NAMES)


def test_renamed_classes_reach_new_runs_and_change_no_id():
    before = run()
    np.savez("animals.npz", **(dict(np.load("animals.npz")) | {"classes": NAMES[::-1]}))
    after = run(again=True)
    assert after["run_id"] == before["run_id"]
    assert after["class_names"] == replaybench.load_model(after).class_names == NAMES[::-1]
