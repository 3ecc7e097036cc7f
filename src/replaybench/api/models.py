"""Load a finished run's model, and apply it to image files or to the run's held-out images."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from replaybench.api.arguments import LATEST_PLUGINS
from replaybench.api.datasets import pixels_of
from replaybench.api.objects import backbone_plugin, method_plugin
from replaybench.config.project import RESULT, WEIGHTS, Project
from replaybench.core.inputs import inputs
from replaybench.core.resampling import unaugmented
from replaybench.data.features import Features
from replaybench.data.readers.pictures import square
from replaybench.engine import weights
from replaybench.errors import ReplaybenchError
from replaybench.models.encoders import Encoder
from replaybench.plan.records import read_record
from replaybench.plugins import registry
from replaybench.report.finished import FinishedRun
from replaybench.runner.devices import choose_device
from replaybench.runner.prepare import load_encoder
from replaybench.settings import Settings, as_stored
from replaybench.settings.sizes import CACHED
from replaybench.util.files import locate
from replaybench.util.ownership import read_metadata


def model_in(
    project: Project, folder: Path, method: type | None, backbone: nn.Module | None
) -> nn.Module:
    """Return the model in a run's folder, with `class_names`, `preprocess` and `classify`."""
    about = read_metadata(folder / WEIGHTS) or {}  # `weights.load` reports a damaged file
    with _objects_of_run(folder, about, method, backbone):
        model: Any = weights.load(folder / WEIGHTS)
    model.class_names = about.get("class_names") or _earlier_class_names(project, folder, about)
    images = ImageFiles(model, project, _settings(project, about))
    model.preprocess, model.classify = images.preprocess, images.classify
    return model


@contextlib.contextmanager
def _objects_of_run(
    folder: Path, about: dict[str, Any], method: type | None, backbone: nn.Module | None
) -> Iterator[None]:
    """Register the class and the module that the run was given, if it was given any."""
    made_from = {}
    if (folder / RESULT).exists():
        made_from = read_record(folder / RESULT).get("made_from", {})
    given = {
        "method": None if method is None else method_plugin(method),
        "backbone": None if backbone is None else backbone_plugin(backbone),
    }
    plugins = []
    for kind, plugin in given.items():
        name = about.get("settings", {}).get(kind)
        if f"part {name}/object" not in made_from:
            if plugin:
                raise ReplaybenchError(f"this run's {kind} is {name}. Leave out `{kind}`.")
        elif plugin := plugin or LATEST_PLUGINS.get(name):
            plugins.append(dataclasses.replace(plugin, name=name))
        elif kind == "backbone" or "segment" in about:  # else a plain network gives the scores
            raise ReplaybenchError(
                f"this run's {kind}, {name}, was a Python object. Give it again, as `{kind}=`."
            )
    with registry.registered_in_memory(plugins):
        yield


def _earlier_class_names(project: Project, folder: Path, about: dict[str, Any]) -> list[str]:
    """Earlier weights lack the names. They are in the dataset cache, if that is still here."""
    if (folder / RESULT).exists():
        with contextlib.suppress(ReplaybenchError):
            return FinishedRun.at(project, folder / RESULT).class_names
    classes = about.get("dataset_classes", max(about["class_order"]) + 1)
    return [str(label) for label in range(classes)]


def _settings(project: Project, about: dict[str, Any]) -> Settings:
    """Return the settings in a weights file, with full paths."""
    flat = as_stored(about["settings"])
    for key in "backbone_weights", "encoder_weights":
        if flat.get(key):
            flat[key] = str(locate(flat[key], project.root))
    return Settings.from_flat(flat)


class ImageFiles:
    """Applies a model to images or their files, which it reads as the model's run read its own."""

    def __init__(self, model: Any, project: Project, settings: Settings):
        self._model, self._project, self._settings = model, project, settings

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return load_encoder(self._project, self._settings, self._settings.encoder_weights)

    def preprocess(self, image: Any) -> Tensor:
        """Return the model's input for an image: [1, 3, side, side], or [1, d] of an encoder."""
        model, s = self._model, self._settings
        is_file = isinstance(image, str | os.PathLike)
        try:
            picture = Path(image).expanduser() if is_file else pixels_of(image)
        except ValueError as error:
            raise ReplaybenchError(f"the input {error}.") from None
        pixels = square(picture, s.image_size)[None]
        if s.backbone == CACHED:
            x = torch.from_numpy(self._encoder(pixels))
        elif hasattr(model, "mean"):
            resized = unaugmented(torch.tensor(pixels), s.side, s.resize, s.center_crop)
            x = (resized.movedim(3, 1) / 255 - model.mean) / model.std
        else:
            raise ReplaybenchError("these early weights lack their normalisation. Train again.")
        return x.to(next(model.parameters()))

    @torch.no_grad()
    def classify(self, image: Any) -> str:
        """Return the name of the class that the model predicts for an image."""
        scores = self._model(self.preprocess(image))
        return self._model.class_names[int(scores.argmax())]


@torch.no_grad()
def held_out_features(run: FinishedRun, model: Any) -> np.ndarray:
    """Return the model's features [n, d] for the rows of the run's predictions."""
    project, device = run.project, torch.device(choose_device(run.project.machine))
    settings = _settings(project, read_metadata(run.folder / WEIGHTS) or {})
    stored = None
    if settings.backbone == CACHED:
        stored = Features(project.features(run.record["provenance"]["features"]))
    split = "test" if settings.split == "test" else "train"
    images = inputs(run.store, stored, split, settings, device)
    model.to(device)
    rows, features = [], []
    for _, task in run.predictions.groupby("task"):  # some backbones normalise by the batch
        rows += task.index.tolist()
        for ids in torch.tensor(task["image"].to_numpy(), device=device).split(images.chunk):
            features.append(model.features(images.gather(ids)).float().cpu().numpy())
    return np.concatenate(features)[np.argsort(rows)]
