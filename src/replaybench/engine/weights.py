"""Save a run's model, and load back what was scored.

Most runs need only the model: a backbone and a head. A method with its own modules, layers or
`predict` has its attributes saved too, and is set up again to load them.
"""

import contextlib
import hashlib
import logging
import re
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from replaybench.core import own_modules, state
from replaybench.core.batches import Segment
from replaybench.core.inputs import Inputs
from replaybench.core.method import Method
from replaybench.core.resampling import unaugmented
from replaybench.core.state import format2
from replaybench.core.stepper import Stepper
from replaybench.engine.assemble import make_method
from replaybench.engine.pretrained_tensors import Pretrained, read_weights
from replaybench.errors import ReplaybenchError
from replaybench.models.classifier import Classifier
from replaybench.plugins import registry
from replaybench.plugins.loader import PluginModules
from replaybench.settings import Settings, as_stored

log = logging.getLogger(__name__)
MODES = "training", "compiled", "resting", "watcher"
PLAIN = int, float, str, types.FunctionType, types.MethodType
METHOD, MODEL = "method/", "method/model/"  # how a snapshot's keys start
_modules = weakref.WeakKeyDictionary[Method, PluginModules]()
"""The import of the user's plugins that each loaded method was made from."""


def outline_of(model: nn.Module) -> list[Any]:
    """All of a model but its tensors' values and its mode."""
    return [
        (
            name,
            layer,
            {key: tensor.shape for key, tensor in layer._parameters.items() if tensor is not None},
            [*layer._buffers, *layer._forward_hooks, *layer._forward_pre_hooks],
            {k: v for k, v in vars(layer).items() if k not in MODES and isinstance(v, PLAIN)},
        )
        for name, layer in model.named_modules()
    ]


def predicts_alone(kind: type[Method]) -> bool:
    """Whether no plain model gives its scores. An `export` stands only for its own `predict`."""
    nearest = next(each for each in kind.__mro__ if vars(each).keys() & {"predict", "export"})
    return "export" not in vars(nearest)


def needs_its_method(method: Method, plain: list[Any]) -> bool:
    """`plain` is the model's outline from before the method had it."""
    alone = predicts_alone(type(method)) or method.settings.predictor != "head"
    return alone or bool(method.own_modules) or outline_of(method.model) != plain


def model_part(weights: state.State) -> state.State:
    """Its keys, unlike those of a method's state, have no slash or colon."""
    return {
        key: value
        for key, value in weights.items()
        if isinstance(value, Tensor) and not re.search("[/:]", key)
    }


def _tensors(owner: nn.Module | nn.Parameter, name: str = "") -> state.State:
    named = (
        {name: owner} if isinstance(owner, Tensor) else owner.state_dict(prefix=name and f"{name}/")
    )
    return {
        key: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for key, tensor in named.items()
        if isinstance(tensor, Tensor)
    }


def digest_of(method: Method, with_method: bool) -> str:
    tensors = _tensors(method.model if with_method else method.export())
    for name, value in method.own_modules.items():
        tensors |= _tensors(value, f"{METHOD}{name}")
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode() + tensor.flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _in_snapshot(key: str) -> str:
    return MODEL + key.replace(".", "/")


def save(
    method: Method,
    attributes: state.State,
    about: dict[str, Any],
    x: Tensor,
    file: Path,
    pretrained: Pretrained | None,
    test: bool = True,
) -> None:
    """`attributes` is a snapshot of the method, if loading needs it. With `test`, the model is
    loaded back and tried on `x`, a few held-out inputs. The head's rows are in the stream's class
    order."""
    weights = _tensors(method.model if attributes else method.export())
    about = about | {"shape": method.model.shape, "seen": method.seen.tolist()}
    if attributes:
        twice = set(map(_in_snapshot, weights))
        weights |= {key: value for key, value in attributes.items() if key not in twice}
        segment = method.segment
        about["segment"] = {"index": segment.index, "classes": segment.classes.tolist()}
        if test and (fault := _fault_in_loading(method, weights, about, x)):
            log.warning("%s cannot be loaded back: %s", method.settings.method, fault)
            about["fault"] = fault
    is_users = any(part.is_users for part in registry.of_run(method.settings))
    if test and is_users and "fault" not in about:
        about["witness"] = {"shape": x.shape[1:]}
        about["witness"]["scores"] = _on_noise(_scorer(file, weights, about), about).tolist()
    if pretrained and (left_out := pretrained.take_out(weights)):
        about["pretrained"] = left_out
    state.save(weights, about, file, version=3 if attributes or "pretrained" in about else 1)


def _on_noise(model: nn.Module, about: dict[str, Any]) -> Tensor:
    """Its scores for two fixed inputs. They show whether the user's code still computes alike."""
    with torch.no_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        scores = model(torch.randn(2, *about["witness"]["shape"]))
    return scores.float().nan_to_num(0, 0, 0)


def _fault_in_loading(
    method: Method, weights: state.State, about: dict[str, Any], x: Tensor
) -> str | None:
    cure = "Keep all that `predict` reads in attributes."
    with method.observed():
        scored = method.predict(x).float().cpu().nan_to_num()
    try:
        loaded = rebuilt(weights, about)
        with _modules[loaded].entered(), loaded.observed():
            found = loaded.predict(x.cpu()).float().nan_to_num()
    except Exception as error:  # it is the method's own code that ran
        return f"without its run, `predict` fails ({error}). {cure}"
    scale = float(scored[scored.abs() < 1e8].abs().max()) if (scored.abs() < 1e8).any() else 1
    if not torch.allclose(found, scored, rtol=0.05, atol=0.05 * scale):
        return f"without its run, `predict` gives other scores. {cure}"
    return None


class _NoImages(Inputs):
    device, chunk = torch.device("cpu"), 1

    def gather(self, ids: Tensor, view: Any = None) -> Tensor:
        raise ReplaybenchError("a loaded model has no stored images")


def _plain_model(about: dict[str, Any]) -> Classifier:
    settings = Settings.from_flat(as_stored(about["settings"]))
    return Classifier(settings, len(about["class_order"]), about.get("shape"))


def rebuilt(
    weights: state.State, about: dict[str, Any], modules: PluginModules | None = None
) -> Method:
    settings, of_model = (
        Settings.from_flat(as_stored(about["settings"])),
        model_part(weights).items(),
    )
    with (modules := modules or registry.modules_for(registry.of_run(settings))).entered():
        kind = registry.method_of(settings).load(Method)
        method = make_method(kind, Stepper(_plain_model(about), _NoImages(), settings))
        method.buffer.selector.model_view = None
        if about.get("format") == 2:
            format2.restored("method", method, weights | {MODEL + k: v for k, v in of_model})
        else:
            whole = {_in_snapshot(key): value for key, value in of_model} | weights
            held = {"method": method, **state.namespaces_of(modules)}
            state.restore(held, whole, _NoImages.device, without=["compiled", "capturable"])
        method.adopt_modules()
    _modules[method] = modules
    index, classes = about["segment"]["index"], np.array(about["segment"]["classes"])
    method.segment = Segment(index, classes, last=True, given=None)
    return method


def load(file: Path) -> nn.Module:
    """In eval mode. Its outputs follow the dataset's labels."""
    weights, about = read_weights(file)
    model: Any = _scorer(file, weights, about)
    model.to(memory_format=torch.contiguous_format)  # or `parameters_to_vector` would fail
    s = Settings.from_flat(as_stored(about["settings"]))
    if "witness" in about:
        then = torch.tensor(about["witness"]["scores"])
        scale = float(then.abs().where(then.abs() < 1e8, 0).max())
        if not torch.allclose(_on_noise(model, about), then, rtol=1e-3, atol=1e-3 * scale):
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
    """Images of another side than the model's are scaled as the run scaled them."""

    side: int
    kernel: str
    center_crop: float

    def __call__(self, module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if (x := inputs[0]).shape[-1] != self.side:
            x = unaugmented(x.movedim(1, 3), self.side, self.kernel, self.center_crop).movedim(3, 1)
        return x, *inputs[1:]


def _scorer(file: Path, weights: state.State, about: dict[str, Any]) -> nn.Module:
    if "fault" in about:
        raise ReplaybenchError(f"{file} cannot give the model that was scored: {about['fault']}")
    labels = torch.tensor(about["class_order"])
    classes = about.get("dataset_classes", int(labels.max()) + 1)
    barred = torch.zeros(len(labels), dtype=torch.bool)
    if about["settings"].get("predict_over") == "seen" and "seen" in about:
        barred = ~torch.tensor(about["seen"])
    if "segment" in about:
        method = rebuilt(weights, about)
        return Predictor(method.model, method, labels, barred, classes).eval()
    model = _plain_model(about)
    if len(labels) < classes or barred.any():
        model.load_state_dict(weights)
        return Predictor(model, None, labels, barred, classes).eval()
    ranks = labels.argsort()
    model.load_state_dict({k: v[ranks] if k.startswith("head.") else v for k, v in weights.items()})
    return model.eval()


class Predictor(nn.Module):
    """Scores by the dataset's labels. A class that the run could not predict gets minus infinity.

    It has the model's `backbone`, `head` and `features`, and the method's modules by their names.
    """

    labels: Tensor
    barred: Tensor

    def __init__(
        self, model: Classifier, method: Method | None, labels: Tensor, barred: Tensor, classes: int
    ):
        super().__init__()
        self.model, self._method, self._classes = model, method, classes
        self.register_buffer("labels", labels)
        self.register_buffer("barred", barred)
        for name, value in own_modules.network_attributes(method).items() if method else ():
            if not hasattr(self, name := name.replace(".", "_")):
                setattr(self, name, value)

    @property
    def backbone(self) -> nn.Module:
        return self.model.backbone

    @property
    def head(self) -> nn.Module:
        return self.model.head

    def features(self, x: Tensor) -> Tensor:
        return self.model.features(x)

    def forward(self, x: Tensor) -> Tensor:
        modules = _modules.get(self._method) if self._method else None
        with modules.entered() if modules else contextlib.nullcontext():
            by_rank = self._method.predict(x) if self._method else self.model(x)
        scores = by_rank.new_full((len(x), self._classes), -torch.inf)
        return scores.index_copy(1, self.labels, by_rank.masked_fill(self.barred, -torch.inf))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to` and its like reach the method's plain tensors too."""

        def changed(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(changed, value))
            if type(value) is dict:
                return {key: changed(each) for key, each in value.items()}
            return fn(value) if type(value) is Tensor else value

        for name, value in vars(self._method).items() if self._method else ():
            setattr(self._method, name, changed(value))
        return super()._apply(fn, recurse)
