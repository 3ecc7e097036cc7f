"""Load a run's model from its weights file, which `export.py` writes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from replaybench.core import state
from replaybench.core.batches import Segment
from replaybench.core.inputs import Inputs
from replaybench.core.method import Method
from replaybench.core.resampling import unaugmented
from replaybench.core.state import format2
from replaybench.core.stepper import Stepper
from replaybench.engine.assemble import make_method
from replaybench.engine.predictor import Predictor, plugin_modules
from replaybench.engine.pretrained_tensors import read_weights
from replaybench.errors import ReplaybenchError
from replaybench.models.classifier import Classifier
from replaybench.plugins import registry
from replaybench.plugins.loader import PluginModules
from replaybench.settings import Settings, as_stored

MODEL = "method/model/"  # how the model's keys start in a snapshot of the method
MASKED = 1e8  # a score of this size only marks a class as impossible


def load(file: Path) -> nn.Module:
    """Return a run's model, on the CPU and in eval mode, with outputs in the dataset's labels."""
    weights, about = read_weights(file)
    model: Any = scorer(file, weights, about)
    model.to(memory_format=torch.contiguous_format)  # or `parameters_to_vector` would fail
    s = Settings.from_flat(as_stored(about["settings"]))
    if "witness" in about:  # the scores that the user's code gave when the file was written
        expected = torch.tensor(about["witness"]["scores"])
        scale = float(expected.abs().where(expected.abs() < MASKED, 0).max())
        if not torch.allclose(
            scores_on_noise(model, about), expected, rtol=1e-3, atol=1e-3 * scale
        ):
            raise ReplaybenchError(
                f"with your code and files as they are now, {file} gives other scores than its run "
                "did. Restore what the model computes with, or train it again."
            )
    if s.side != s.image_size:
        scaling = _Scaling(s.side, s.resize, s.center_crop)
        for entrance in {model, model.backbone}:
            entrance.register_forward_pre_hook(scaling)
    if about.get("moments"):
        model.mean, model.std = torch.tensor(about["moments"])[..., None, None]
    return model


@dataclass(frozen=True)
class _Scaling:
    """A forward pre-hook that resizes images for the model as the run did."""

    side: int
    kernel: str
    center_crop: float

    def __call__(self, module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        x = inputs[0]
        if x.shape[-1] != self.side:
            x = unaugmented(x.movedim(1, 3), self.side, self.kernel, self.center_crop).movedim(3, 1)
        return x, *inputs[1:]


def scorer(file: Path, weights: state.State, about: dict[str, Any]) -> nn.Module:
    """Build the model that was evaluated: a plain one if that is enough, or else a `Predictor`."""
    if "fault" in about:
        raise ReplaybenchError(f"{file} cannot give the model that was scored: {about['fault']}")
    labels = torch.tensor(about["class_order"])
    classes = about.get("dataset_classes", int(labels.max()) + 1)
    barred = torch.zeros(len(labels), dtype=torch.bool)
    if about["settings"].get("predict_over") == "seen" and "seen" in about:
        barred = ~torch.tensor(about["seen"])
    if "segment" in about:  # the method's state was saved
        method = rebuilt(weights, about)
        return Predictor(method.model, method, labels, barred, classes).eval()
    model = _plain_model(about)
    if len(labels) < classes or barred.any():
        model.load_state_dict(weights)
        return Predictor(model, None, labels, barred, classes).eval()
    ranks = labels.argsort()
    model.load_state_dict({k: v[ranks] if k.startswith("head.") else v for k, v in weights.items()})
    return model.eval()


def rebuilt(
    weights: state.State, about: dict[str, Any], modules: PluginModules | None = None
) -> Method:
    """Set a run's method up again on the CPU, and restore its saved state."""
    settings = Settings.from_flat(as_stored(about["settings"]))
    of_model = model_part(weights).items()
    modules = modules or registry.modules_for(registry.of_run(settings))
    with modules.entered():
        kind = registry.method_of(settings).load(Method)
        method = make_method(kind, Stepper(_plain_model(about), _NoImages(), settings))
        method.buffer.selector.model_view = None
        if about.get("format") == 2:
            format2.restored("method", method, weights | {MODEL + k: v for k, v in of_model})
        else:
            whole = {key_in_snapshot(key): value for key, value in of_model} | weights
            held = {"method": method, **state.namespaces_of(modules)}
            state.restore(held, whole, _NoImages.device, without=["compiled", "capturable"])
        method.adopt_modules()
    plugin_modules[method] = modules
    index, classes = about["segment"]["index"], np.array(about["segment"]["classes"])
    method.segment = Segment(index, classes, last=True, given=None)
    return method


class _NoImages(Inputs):
    device = torch.device("cpu")
    chunk = 1

    def gather(self, ids: Tensor, view: Any = None) -> Tensor:
        raise ReplaybenchError("a loaded model has no stored images")


def _plain_model(about: dict[str, Any]) -> Classifier:
    settings = Settings.from_flat(as_stored(about["settings"]))
    return Classifier(settings, len(about["class_order"]), about.get("shape"))


def model_part(weights: state.State) -> state.State:
    """Return the model's own tensors. Unlike the method's, their keys have no slash or colon."""
    return {
        key: value
        for key, value in weights.items()
        if isinstance(value, Tensor) and not re.search("[/:]", key)
    }


def key_in_snapshot(key: str) -> str:
    """Return the path, in a snapshot of the method, of a key of the model's `state_dict`."""
    return MODEL + key.replace(".", "/")


def scores_on_noise(model: nn.Module, about: dict[str, Any]) -> Tensor:
    """Return a model's scores for two fixed random inputs."""
    with torch.no_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        scores = model(torch.randn(2, *about["witness"]["shape"]))
    return scores.float().nan_to_num(0, 0, 0)
