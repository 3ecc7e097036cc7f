"""Save a run's model, so that `weights.load` gives back what was evaluated.

Most runs need only a plain model: a backbone and a head. A method with its own modules, layers or
`predict` has its attributes saved too, and is set up again when they are loaded.
"""

import hashlib
import logging
import types
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from replaybench.core import state
from replaybench.core.method import Method
from replaybench.engine.predictor import plugin_modules
from replaybench.engine.pretrained_tensors import Pretrained
from replaybench.engine.weights import MASKED, key_in_snapshot, rebuilt, scorer, scores_on_noise
from replaybench.plugins import registry

log = logging.getLogger(__name__)
MODES = "training", "compiled", "resting", "watcher"
"""A layer's attributes that say how it runs, and not what it computes."""
SIMPLE_TYPES = int, float, str, types.FunctionType, types.MethodType


def outline_of(model: nn.Module) -> list[Any]:
    """Describe a model's layers, shapes, hooks and options, to tell later if any has changed."""
    outline = []
    for name, layer in model.named_modules():
        shapes = {key: each.shape for key, each in layer._parameters.items() if each is not None}
        extras = [*layer._buffers, *layer._forward_hooks, *layer._forward_pre_hooks]
        options = {
            key: value
            for key, value in vars(layer).items()
            if key not in MODES and isinstance(value, SIMPLE_TYPES)
        }
        outline.append((name, layer, shapes, extras, options))
    return outline


def has_own_predict(kind: type[Method]) -> bool:
    """Return whether a method overrides `predict`, with no `export` that stands in for it."""
    nearest = next(each for each in kind.__mro__ if vars(each).keys() & {"predict", "export"})
    return "export" not in vars(nearest)


def needs_method(method: Method, plain_outline: list[Any]) -> bool:
    """Return whether a plain model, whose outline is given, could not hold what was trained."""
    alone = has_own_predict(type(method)) or method.settings.predictor != "head"
    return alone or bool(method.own_modules) or outline_of(method.model) != plain_outline


def _tensors(owner: nn.Module | nn.Parameter, name: str = "") -> state.State:
    """Copy a module's tensors or a lone parameter to the CPU, with `name` before each key."""
    if isinstance(owner, Tensor):
        named = {name: owner}
    else:
        named = owner.state_dict(prefix=f"{name}/" if name else "")
    return {
        key: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for key, tensor in named.items()
        if isinstance(tensor, Tensor)
    }


def digest_of(method: Method, with_method: bool) -> str:
    """Return the SHA-256 of the weights of the model and of the method's own modules.

    The model is the method's own if `with_method` is true, and otherwise the one that it exports.
    """
    tensors = _tensors(method.model if with_method else method.export())
    for name, value in method.own_modules.items():
        tensors |= _tensors(value, f"method/{name}")
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode() + tensor.flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def save(
    method: Method,
    attributes: state.State,
    about: dict[str, Any],
    x: Tensor,
    file: Path,
    pretrained: Pretrained | None,
    test: bool = True,
) -> None:
    """Write a run's weights file. The head's rows are in the run's class order.

    Args:
        method: The trained method.
        attributes: A snapshot of the method if loading needs one, and otherwise empty.
        about: The file's metadata.
        x: A few held-out inputs, to test the loaded model on.
        file: Where to write.
        pretrained: The model that the run began with, whose unchanged tensors are left out.
        test: Whether to load the model back first, and note in the file if that fails.
    """
    weights = _tensors(method.model if attributes else method.export())
    about = about | {"shape": method.model.shape, "seen": method.seen.tolist()}
    if attributes:
        duplicates = set(map(key_in_snapshot, weights))
        weights |= {key: value for key, value in attributes.items() if key not in duplicates}
        segment = method.segment
        about["segment"] = {"index": segment.index, "classes": segment.classes.tolist()}
        error = _loading_error(method, weights, about, x) if test else None
        if error:
            log.warning("%s cannot be loaded back: %s", method.settings.method, error)
            about["fault"] = error
    is_users = any(plugin.is_users for plugin in registry.of_run(method.settings))
    if test and is_users and "fault" not in about:
        # Loading compares these scores, to notice if the user's code has changed since.
        about["witness"] = {"shape": x.shape[1:]}
        about["witness"]["scores"] = scores_on_noise(scorer(file, weights, about), about).tolist()
    if pretrained and (left_out := pretrained.take_out(weights)):
        about["pretrained"] = left_out
    state.save(weights, about, file, version=3 if attributes or "pretrained" in about else 1)


def _loading_error(
    method: Method, weights: state.State, about: dict[str, Any], x: Tensor
) -> str | None:
    """Load the method back, and return why it does not predict as before, if it does not."""
    fix = "Keep all that `predict` reads in attributes."
    with method.observed():
        scored = method.predict(x).float().cpu().nan_to_num()
    try:
        loaded = rebuilt(weights, about)
        with plugin_modules[loaded].entered(), loaded.observed():
            found = loaded.predict(x.cpu()).float().nan_to_num()
    except Exception as error:  # it is the method's own code that ran
        return f"without its run, `predict` fails ({error}). {fix}"
    sizes = scored.abs()[scored.abs() < MASKED]
    scale = float(sizes.max()) if len(sizes) else 1
    if not torch.allclose(found, scored, rtol=0.05, atol=0.05 * scale):
        return f"without its run, `predict` gives other scores. {fix}"
    return None
