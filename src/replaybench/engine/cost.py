"""Compute and memory, counted as the ER-ACE paper counts them."""

import functools
import json

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from replaybench.methods.base import Method
from replaybench.models.build import Shape
from replaybench.models.classifier import Classifier
from replaybench.models.sizes import CACHED
from replaybench.plan import parts
from replaybench.plan.codehash import code_hash
from replaybench.plan.settings import Settings


def multiply_adds(
    settings: Settings, classes: int, shape: Shape | None = None, masked: bool = False
) -> int:
    """Of one image's forward pass, in convolutions, linear layers and attention."""
    own = parts.every("backbone").get(settings.backbone)  # which may be edited in a notebook
    unseeded = settings.model_copy(update={"seed": 0}).model_dump_json()
    return _count(unseeded, classes, json.dumps(shape), masked, own and code_hash(own.path))


@functools.cache
def _count(described: str, classes: int, shape: str, masked: bool, version: str | None) -> int:
    settings = Settings.model_validate_json(described)
    model = Classifier(settings, classes, json.loads(shape)).eval()
    cached = settings.backbone == CACHED
    x = torch.zeros([1, model.backbone.dimension] if cached else [1, 3, *[settings.side] * 2])
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        if masked:
            places = torch.arange((settings.side // model.shape["patch"]) ** 2)[None]
            model.backbone(x, *places.tensor_split([settings.visible(places.numel())], 1))
        else:
            model.requires_grad_(False)(x)
    return counter.get_total_flops() // 2


def costs(method: Method, samples: int, evaluations: int) -> dict[str, float]:
    """A "TFLOP" is 1e12 multiply-adds, as in the paper."""
    settings, classes, model = method.settings, len(method.seen), method.model
    per_pass, meter = multiply_adds(settings, classes, model.shape), model.meter
    saved = meter.masked and per_pass - multiply_adds(settings, classes, model.shape, masked=True)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    slot_bytes = 3 * settings.image_size**2 + 4 * classes * (method.buffer.logits is not None)
    slots = max(settings.slots, len(method.memory()))
    nominal = method.nominal_passes(samples, evaluations)
    return {
        "parameters": parameters,
        "multiply_adds": per_pass,
        "tflops": (nominal * per_pass - meter.masked * saved) / 1e12,
        "tflops_measured": (meter.passes * per_pass - meter.masked * saved) / 1e12,
        "memory_mb": (4 * parameters * method.models_kept + slots * slot_bytes) / 1e6,
    }
