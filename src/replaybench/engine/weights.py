"""Save a run's model, and load back what was scored.

Most runs need only the model: a backbone and a head. A method with its own modules, layers or
`predict` has its attributes saved too, and is set up again to load them.
"""

import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from replaybench.core import own_modules, state
from replaybench.core.batches import Segment
from replaybench.core.inputs import Inputs
from replaybench.core.method import Method
from replaybench.core.state import format2
from replaybench.core.stepper import Stepper
from replaybench.engine.assemble import make_method
from replaybench.errors import ReplaybenchError
from replaybench.models.classifier import Classifier
from replaybench.spec import parts
from replaybench.spec.settings import Settings

log = logging.getLogger(__name__)
METHOD, MODEL = "method/", "method/model/"  # how a snapshot's keys start


def layers_of(model: nn.Module) -> list[tuple[str, nn.Module]]:
    return list(model.named_modules())


def needs_its_method(method: Method, plain_layers: list[tuple[str, nn.Module]]) -> bool:
    """`plain_layers` are the model's from before `setup`."""
    kind = type(method)
    predicts_alone = kind.predict is not Method.predict and kind.export is Method.export
    predicts_alone |= method.settings.predictor != "head"
    return predicts_alone or bool(method.own_modules) or layers_of(method.model) != plain_layers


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
    method: Method, attributes: state.State, about: dict[str, Any], x: Tensor, file: Path
) -> None:
    """`attributes` is a snapshot of the method, if loading needs it. It is tried on `x`, a few
    held-out inputs. The head's rows are in the stream's class order."""
    weights = _tensors(method.model if attributes else method.export())
    about = about | {"shape": method.model.shape, "seen": method.seen.tolist()}
    if not attributes:
        return state.save(weights, about, file, version=1)
    twice = set(map(_in_snapshot, weights))
    weights |= {key: value for key, value in attributes.items() if key not in twice}
    about["segment"] = {"index": method.segment.index, "classes": method.segment.classes.tolist()}
    if fault := _fault_in_loading(method, weights, about, x):
        log.warning("%s cannot be loaded back: %s", method.settings.method, fault)
        about["fault"] = fault
    state.save(weights, about, file)


def _fault_in_loading(
    method: Method, weights: state.State, about: dict[str, Any], x: Tensor
) -> str | None:
    cure = "Keep all that `predict` reads in attributes."
    with method.observed():
        scored = method.predict(x).float().cpu().nan_to_num()
    try:
        loaded = _rebuilt(weights, about)
        with loaded.observed():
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
    settings = Settings.from_flat(about["settings"])
    return Classifier(settings, len(about["class_order"]), about.get("shape"))


def _rebuilt(weights: state.State, about: dict[str, Any]) -> Method:
    settings, of_model = Settings.from_flat(about["settings"]), model_part(weights).items()
    with (observer := parts.observer_for(parts.of_run(settings))).entered():
        kind = parts.find("method", settings.method).load(Method)
        method = make_method(kind, Stepper(_plain_model(about), _NoImages(), settings))
        method.buffer.selector.model_view = None  # type: ignore[assignment]
        if about.get("format") == 2:
            format2.restored("method", method, weights | {MODEL + k: v for k, v in of_model})
        else:
            whole = {_in_snapshot(key): value for key, value in of_model} | weights
            held = {"method": method, **state.namespaces_of(observer)}
            state.restore(held, whole, _NoImages.device, without=["compiled", "capturable"])
    index, classes = about["segment"]["index"], np.array(about["segment"]["classes"])
    method.segment = Segment(index, classes, last=True, samples=None)
    return method


def load(file: Path) -> nn.Module:
    """In eval mode. Its outputs follow the dataset's labels."""
    weights, about = state.load_weights(file)
    if "fault" in about:
        raise ReplaybenchError(f"{file} cannot give the model that was scored: {about['fault']}")
    labels = torch.tensor(about["class_order"])
    classes = about.get("dataset_classes", int(labels.max()) + 1)
    barred = torch.zeros(len(labels), dtype=torch.bool)
    if about["settings"].get("predict_over") == "seen" and "seen" in about:
        barred = ~torch.tensor(about["seen"])
    if "segment" in about:
        method = _rebuilt(weights, about)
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
            if not hasattr(self, name):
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
        by_rank = self._method.predict(x) if self._method else self.model(x)
        scores = by_rank.new_full((len(x), self._classes), -torch.inf)
        return scores.index_copy(1, self.labels, by_rank.masked_fill(self.barred, -torch.inf))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to` and its like reach the method's plain tensors too."""
        for name, value in vars(self._method).items() if self._method else ():
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                setattr(self._method, name, fn(value))
        return super()._apply(fn, recurse)
