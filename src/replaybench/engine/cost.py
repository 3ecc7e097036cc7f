"""Compute and memory, counted as the ER-ACE paper counts them."""

import functools
import json

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from replaybench.core.method import Method
from replaybench.models.build import Shape
from replaybench.models.classifier import Classifier
from replaybench.spec import parts
from replaybench.spec.settings import Settings
from replaybench.spec.sizes import CACHED


def multiply_adds(
    settings: Settings, classes: int, shape: Shape | None = None, masked: bool = False
) -> int:
    """Of one image's forward pass, in convolutions, linear layers and attention."""
    own = parts.every("backbone").get(settings.backbone)  # which may be edited in a notebook
    unseeded = settings.model_copy(update={"seed": 0}).model_dump_json()
    return _count(unseeded, classes, json.dumps(shape), masked, own and parts.user_files())


@functools.cache
def _count(described: str, classes: int, shape: str, masked: bool, version: object) -> int:
    settings = Settings.model_validate_json(described)
    model = Classifier(settings, classes, json.loads(shape)).eval()
    cached = settings.backbone == CACHED
    x = (
        torch.zeros(1, model.backbone.dimension)
        if cached
        else torch.zeros(1, 3, settings.side, settings.side)
    )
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
    work_saved = 0
    if meter.masked:
        work_saved = meter.masked * (per_pass - multiply_adds(settings, classes, model.shape, True))
    in_model = sum(parameter.numel() for parameter in model.parameters())
    parameters = sum(parameter.numel() for parameter in method.parameters())
    weight_bytes = 4 * (parameters + in_model * (method.models_kept - 1))
    slot_bytes = 3 * settings.image_size**2
    if method.buffer.logits is not None:
        slot_bytes += 4 * classes
    slots = max(settings.slots, len(method.memory()))
    nominal = method.nominal_passes(samples, evaluations)
    if settings.freeze_backbone or settings.repeats > 1:  # no convention allows for these
        nominal = meter.passes
    return {
        "parameters": parameters,
        "multiply_adds": per_pass,
        "tflops": (nominal * per_pass - work_saved + meter.other_multiply_adds) / 1e12,
        "tflops_measured": (meter.passes * per_pass - work_saved + meter.other_multiply_adds)
        / 1e12,
        "memory_mb": (weight_bytes + slots * slot_bytes + method.other_bytes) / 1e6,
    }
