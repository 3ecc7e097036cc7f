"""Tiny runs on the digits dataset, built and trained in this process."""

import re
import threading
from pathlib import Path
from typing import Any

import torch

from replaybench.config.machine import Machine
from replaybench.config.project import Project
from replaybench.config.resolve import methods_for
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
"""Overrides for a method whose defaults suit long runs on large images."""


def miniature(kind: str, name: str) -> Values:
    """Return the settings, on top of `TINY`, that exercise a plugin within seconds."""
    plugin = registry.find(kind, name)
    about = plugin.about
    values: Values = {kind: name}
    if kind == "selector":
        suited = methods_for(name)
        method = DEFAULTS["method"] if DEFAULTS["method"] in suited else suited[0]
        values |= {"method": method, "encoder": "pixels", "buffer": 10}
    elif kind != "method" or _may_augment(plugin):
        values["augment"] = True
    if kind == "probe":
        values = {"probes": [name]}
    if kind in ("metric", "scenario"):
        values = {"scenario": name} if kind == "scenario" else {}
    if kind == "method" and plugin.is_users:
        values |= _network_for(about.defaults | about.fixed)
    if kind == "backbone":
        values["image_size"] = 32
    if kind == "adapter":
        values["test_per_class"] = 8
    if about.defaults.get("batch_size", 0) > 50 or "/" in about.defaults.get("backbone", ""):
        values |= SHORT
    return values | about.tiny


def _may_augment(method: registry.Plugin) -> bool:
    """Return False for a user's method that seems to take no gradient steps."""
    files = files_used(*(plugin.path for plugin in method.lineage))
    takes_steps = any(re.search(rb"\.(backward|update)\(", source_of(file)) for file in files)
    return takes_steps or not method.is_users


def _network_for(declared: Values) -> Values:
    """Return the settings of a small backbone of the kind that the method is meant for."""
    backbone = declared.get("backbone", "")
    if sizes.is_vit(backbone) or re.search("vit|dino|deit|clip", backbone):
        return {"backbone": "vit_nano", "normalize": "symmetric", "lr": 0.003} | SHORT
    if backbone == sizes.CACHED:
        return {"backbone": backbone, "encoder": "pixels", "augment": False}
    if backbone in (sizes.FLATTEN, *registry.every("backbone")):
        return {"backbone": backbone}
    return {}


class Lab:
    """A scratch project for tiny runs, which share dataset caches, streams and parent runs."""

    def __init__(self, root: Path):
        self.project = Project(root)
        self.sources = Sources(self.project)
        self._references: dict[str, Values] = {}

    def run(self, **settings: Any) -> Run:
        """Plan a run with these settings on top of `TINY`."""
        return make_run(TINY | settings, self.sources)

    def inputs(self, run: Run) -> tuple[DatasetCache, Stream]:
        """Return a run's dataset cache and stream, and create them if need be."""
        cache = DatasetCache(ensure_cache(self.project, run.source))
        return cache, Stream.load(ensure_stream(self.project, run))

    def features(self, run: Run) -> Features | None:
        """Return a run's precomputed features, or None if it uses none."""
        return Features(ensure_features(self.project, run)) if run.features else None

    def parent(self, run: Run) -> Path | None:
        """Train the run's parent if need be, and return its folder; None if it has no parent."""
        if run.parent is None:
            return None
        paths = RunPaths.in_project(self.project, run.parent, for_weights=True)
        if not paths.finished:
            Worker(Queue.of(self.project, [run.parent])).run(threading.Event())
        return paths.folder

    def assemble(
        self,
        run: Run,
        cache: DatasetCache,
        stream: Stream,
        execution: str | None = None,
        device: str = "cpu",
    ) -> Training:
        """Return a training loop for this run on this data, before its first step."""
        execution = execution or choose_mode(Machine(device="cpu"), run.settings).execution
        inputs: Values = {"features": self.features(run), "parent": self.parent(run)}
        return Training(run.located, cache, stream, torch.device(device), execution, **inputs)

    def training(
        self, execution: str | None = None, device: str = "cpu", **settings: Any
    ) -> Training:
        """Return a training loop for these settings, before its first step."""
        run = self.run(**settings)
        return self.assemble(run, *self.inputs(run), execution, device)

    def trained(self, execution: str | None = None, **settings: Any) -> Training:
        """Train a run with these settings, and return its finished loop."""
        return finish(self.training(execution, **settings))

    def reference(self, settings: Values) -> Values:
        """Return the results of an ordinary run with these settings, which is trained only once."""
        key = repr(settings)
        if key not in self._references:
            self._references[key] = outcome(self.trained(**settings))
        return self._references[key]


def finish(training: Training) -> Training:
    """Run a training loop to its end, and return it."""
    for _ in training:
        pass
    return training


def outcome(training: Training) -> Values:
    """Return all of a run's results except its timings."""
    return {key: value for key, value in training.results().items() if "second" not in key}
