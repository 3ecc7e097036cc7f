"""What every part must satisfy, checked on tiny runs."""

import dataclasses
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from replaybench.config.machine import Machine
from replaybench.config.project import Project
from replaybench.config.resolve import methods_for
from replaybench.core import state
from replaybench.data.cache import DatasetCache
from replaybench.data.features import Features
from replaybench.engine.loop import Training
from replaybench.plan.runs import Run, make_run
from replaybench.plan.sources import Sources
from replaybench.plugins import registry
from replaybench.provenance.codehash import files_used
from replaybench.provenance.imports import source_of
from replaybench.runner.devices import choose_mode
from replaybench.runner.paths import RunPaths
from replaybench.runner.prepare import ensure_cache, ensure_features, ensure_stream
from replaybench.runner.queue import Queue
from replaybench.runner.worker import Worker
from replaybench.settings import DEFAULTS, sizes
from replaybench.streams.build import build_stream
from replaybench.streams.stream import Stream

Values = dict[str, Any]

# Five tasks of 26 digits: two full batches and a short one each.
TINY: Values = {
    "dataset": "digits",
    "image_size": 12,
    "crop_padding": 1,
    "backbone": "tiny_resnet18",
    "train_per_class": 13,
    "buffer": 30,
    "lr": 0.02,
    "anytime": "none",
}
SHORT = {"batch_size": 10, "epochs": 1, "input_size": None, "test_per_class": 8}
"""For a method whose defaults are those of long runs on large images."""


def miniature(kind: str, name: str) -> Values:
    """Settings, beyond TINY, that exercise a part within seconds."""
    about, values = registry.find(kind, name).about, dict[str, Any]({kind: name})
    if kind == "selector":
        suited = methods_for(name)
        method = DEFAULTS["method"] if DEFAULTS["method"] in suited else suited[0]
        values |= {"method": method, "encoder": "pixels", "buffer": 10}
    elif kind != "method" or _may_augment(registry.find(kind, name)):
        values["augment"] = True
    if kind == "probe":
        values = {"probes": [name]}
    if kind in ("metric", "scenario"):
        values = {"scenario": name} if kind == "scenario" else {}
    if kind == "method" and registry.find(kind, name).is_users:
        values |= _network_for(about.defaults | about.fixed)
    if kind == "backbone":
        values["image_size"] = 32
    if kind == "adapter":
        values["test_per_class"] = 8
    if about.defaults.get("batch_size", 0) > 50 or "/" in about.defaults.get("backbone", ""):
        values |= SHORT
    return values | about.tiny


def _may_augment(method: registry.Plugin) -> bool:
    """A user's method that takes no gradient steps may have no use for augmented images."""
    files = files_used(*(part.path for part in method.lineage))
    takes_steps = any(re.search(rb"\.(backward|update)\(", source_of(file)) for file in files)
    return takes_steps or not method.is_users


def _network_for(declared: Values) -> Values:
    """A small one of the kind that the method is meant for."""
    backbone = declared.get("backbone", "")
    if sizes.is_vit(backbone) or re.search("vit|dino|deit|clip", backbone):
        return {"backbone": "vit_nano", "normalize": "symmetric", "lr": 0.003} | SHORT
    if backbone == sizes.CACHED:
        return {"backbone": backbone, "encoder": "pixels", "augment": False}
    return (
        {"backbone": backbone} if backbone in (sizes.FLATTEN, *registry.every("backbone")) else {}
    )


class Lab:
    """Builds tiny runs in this process. They share their stores, streams and parents."""

    def __init__(self, root: Path):
        self.project = Project(root)
        self.sources = Sources(self.project)
        self._references: dict[str, Values] = {}

    def run(self, **settings: Any) -> Run:
        return make_run(TINY | settings, self.sources)

    def inputs(self, run: Run) -> tuple[DatasetCache, Stream]:
        store = DatasetCache(ensure_cache(self.project, run.source))
        return store, Stream.load(ensure_stream(self.project, run))

    def features(self, run: Run) -> Features | None:
        return Features(ensure_features(self.project, run)) if run.features else None

    def parent(self, run: Run) -> Path | None:
        if run.parent is None:
            return None
        paths = RunPaths.in_project(self.project, run.parent, for_weights=True)
        if not paths.finished:
            Worker(Queue.of(self.project, [run.parent])).run(threading.Event())
        return paths.folder

    def assemble(
        self,
        run: Run,
        store: DatasetCache,
        stream: Stream,
        execution: str | None = None,
        device: str = "cpu",
    ) -> Training:
        execution = execution or choose_mode(Machine(device="cpu"), run.settings).execution
        inputs: Values = {"features": self.features(run), "parent": self.parent(run)}
        return Training(run.located, store, stream, torch.device(device), execution, **inputs)

    def training(
        self, execution: str | None = None, device: str = "cpu", **settings: Any
    ) -> Training:
        run = self.run(**settings)
        return self.assemble(run, *self.inputs(run), execution, device)

    def trained(self, execution: str | None = None, **settings: Any) -> Training:
        return finish(self.training(execution, **settings))

    def reference(self, settings: Values) -> Values:
        if (key := repr(settings)) not in self._references:
            self._references[key] = outcome(self.trained(**settings))
        return self._references[key]


def finish(training: Training) -> Training:
    for _ in training:
        pass
    return training


def outcome(training: Training) -> Values:
    """All of a run's results but its timings."""
    return {key: value for key, value in training.results().items() if "second" not in key}


def _differences(found: Values, expected: Values, *keys: str) -> list[str]:
    return [f"a change in {key}" for key in keys or found if found[key] != expected[key]]


def repeatable(lab: Lab, settings: Values) -> list[str]:
    """One seed gives one result. Draw random numbers from `self.rng` or from torch."""
    expected = lab.reference(settings)
    torch.seed()  # no result may depend on the global generators' state
    np.random.seed()
    faults = _differences(outcome(lab.trained(**settings)), expected)
    other = lab.trained(None, **settings | {"seed": 1}).results()
    same = other["weights_sha256"] == expected["weights_sha256"] and expected["steps"]
    return [*faults, "the same weights from another seed"] if same else faults


def resumable(lab: Lab, settings: Values) -> list[str]:
    """A restored run ends as an unbroken one. Keep state in attributes, not in files or hooks."""
    training, file = lab.training(**settings), lab.project.work / "contract.safetensors"
    for steps in (1, 2, 4, 2, 6, 2):  # pauses 3, 9 and 15 are task ends
        list(zip(range(steps), training, strict=False))
        state.save(training.snapshot(), {}, file)
        training = lab.training(**settings)
        training.restore(state.load(file)[0])
    return _differences(outcome(finish(training)), lab.reference(settings))


def blind_to_test_data(lab: Lab, settings: Values) -> list[str]:
    """Test images and labels do not reach the weights. Change no state in `predict`."""
    run = lab.run(**settings)
    store, stream = lab.inputs(run)
    if run.settings.test_mode != "carry_over":
        store.images["test"] = 255 - store.images["test"]
    scrambled = np.random.default_rng(0).permutation(stream.scored_labels)
    training = lab.assemble(run, store, dataclasses.replace(stream, scored_labels=scrambled))
    return _differences(finish(training).results(), lab.reference(settings), "weights_sha256")


def unaffected_by_evaluation(lab: Lab, settings: Values) -> list[str]:
    """Scoring more often changes nothing. Change no state in `predict`."""
    often = {"anytime": "sampled", "anytime_every": 1, "anytime_images": 10}
    found = lab.trained(None, **settings | often).results()
    return _differences(found, lab.reference(settings), "weights_sha256", "acc_matrix")


def right_in_any_class_order(lab: Lab, settings: Values) -> list[str]:
    """A shuffled class order equals renaming the classes. Use only the labels in batches."""
    order = [7, 2, 9, 0, 4, 1, 8, 3, 6, 5]
    settings = settings | {"imbalance": 1.0}  # which goes by the dataset's own labels
    run = lab.run(**settings | {"class_order": order})
    store, stream = lab.inputs(run)
    found = outcome(finish(lab.assemble(run, store, stream)))
    train, test = (np.argsort(order)[store.labels[split]] for split in ("train", "test"))
    renamed = build_stream(run.settings.model_copy(update={"class_order": "sorted"}), train, test)
    expected = outcome(finish(lab.assemble(run, store, renamed)))
    expected["task_classes"] = [[order[rank] for rank in task] for task in expected["task_classes"]]
    for key in ("kept_per_class", "stream_per_class"):
        found[key] = [found[key][label] for label in order]
    del found["mislabelled"]  # the store still has the old names
    return _differences(found, expected)


Check = Callable[[Lab, Values], list[str]]
CHECKS: list[Check] = [
    repeatable,
    resumable,
    blind_to_test_data,
    unaffected_by_evaluation,
    right_in_any_class_order,
]
"""Each returns what it found wrong."""
