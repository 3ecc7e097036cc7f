"""Compute and memory, counted as the ER-ACE paper counts them."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from replaybench.methods.base import Method
from replaybench.models.classifier import Classifier
from replaybench.plan.settings import Settings


def multiply_adds(settings: Settings, classes: int) -> int:
    """Of one image's forward pass, in convolutions and linear layers."""
    model = Classifier(settings, classes).eval()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, settings.image_size, settings.image_size))
    return counter.get_total_flops() // 2


def costs(method: Method, samples: int, evaluations: int) -> dict[str, float]:
    """A "TFLOP" is 1e12 multiply-adds, as in the paper."""
    settings, classes = method.settings, len(method.seen)
    per_pass = multiply_adds(settings, classes)
    parameters = sum(parameter.numel() for parameter in method.model.parameters())
    slot_bytes = 3 * settings.image_size**2 + 4 * classes * (method.buffer.logits is not None)
    slots = settings.buffer + (settings.pool or 0)
    return {
        "parameters": parameters,
        "multiply_adds": per_pass,
        "tflops": method.nominal_passes(samples, evaluations) * per_pass / 1e12,
        "tflops_measured": method.model.meter.passes * per_pass / 1e12,
        "memory_mb": (4 * parameters * method.models_kept + slots * slot_bytes) / 1e6,
    }
