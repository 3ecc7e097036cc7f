"""Decide whether a CPU kernel computes the same as the PyTorch layer that it would stand in for.

A method may replace, hook or change any layer at any time, so this is checked at every pass.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.modules import module as modules

from replaybench.models.counting import Counter
from replaybench.models.kernels.library import MIN_CHANNELS

_METHOD_NAMES = "forward", "_conv_forward", "_call_impl"
_ORIGINAL_METHODS: dict[type, tuple[Any, ...]] = {}
_ORIGINAL_FUNCTIONS = functional.conv2d, functional.batch_norm


def register_layers(*kinds: type[nn.Module]) -> None:
    """Record the present methods of classes that the kernels know, to detect later patches."""
    _ORIGINAL_METHODS.update({kind: _methods_of(kind) for kind in kinds})


def _methods_of(kind: Any) -> tuple[Any, ...]:
    return kind.forward, kind._call_impl, getattr(kind, "_conv_forward", None)


register_layers(nn.Conv2d, nn.BatchNorm2d, nn.ModuleList, nn.Identity)


def is_unmodified(layer: nn.Module) -> bool:
    """Return whether a layer is of a registered class, with no hook and no method replaced."""
    attributes, kind = vars(layer), type(layer)
    if attributes["_forward_hooks"] or attributes["_forward_pre_hooks"]:
        return False
    if attributes["_backward_hooks"] or attributes["_backward_pre_hooks"]:
        return False
    if not attributes.keys().isdisjoint(_METHOD_NAMES):
        return False
    return _ORIGINAL_METHODS.get(kind) == _methods_of(kind)


def all_layers_unmodified(layers: Iterable[nn.Module]) -> bool:
    """Return whether these layers, and all within them, are unmodified."""
    pending = list(layers)
    while pending:  # `modules()` would spend most of its time on their names
        layer = pending.pop()
        if not is_unmodified(layer):
            return False
        pending += [child for child in layer._modules.values() if child is not None]
    return True


def torch_is_unmodified() -> bool:
    """Return whether there is no global hook, and `conv2d` and `batch_norm` are not patched."""
    if modules._global_forward_hooks or modules._global_forward_pre_hooks:
        return False
    if modules._global_backward_hooks:
        return False
    return (functional.conv2d, functional.batch_norm) == _ORIGINAL_FUNCTIONS


def operators_are_unobserved() -> bool:
    """Return whether no feature that must see PyTorch's own operators is active.

    Those are autocast, dispatch modes other than our counter, `torch.func`, saved-tensor hooks,
    forward-mode differentiation and tracing.
    """
    return (
        not torch.is_autocast_enabled("cpu")
        and torch._C._len_torch_dispatch_stack() <= (1 if Counter.active else 0)
        and torch._C._functorch.peek_interpreter_stack() is None
        and torch._C._autograd._top_saved_tensors_default_hooks(True) is None
        and forward_ad._current_level < 0
        and not torch.jit.is_tracing()
    )


def is_batched(gradient: Tensor) -> bool:
    """Return whether a tensor stands for several gradients, as with `is_grads_batched`."""
    functorch = torch._C._functorch
    return functorch.is_legacy_batchedtensor(gradient) or functorch.is_batchedtensor(gradient)


def supports_input(x: Tensor) -> bool:
    """Return whether the kernels can take this feature map now."""
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and x.ndim == 4
        and x.numel() > 0
        and not (x.requires_grad and x.shape[1] < MIN_CHANNELS)
        and torch_is_unmodified()
        and operators_are_unobserved()
    )


def supports_convolution(conv: Any) -> bool:
    """Return whether a convolution is 1x1 or 3x3, zero-padded by half its size, with no bias."""
    weight = conv.weight
    outputs, _, height, size = weight.shape
    return (
        outputs >= MIN_CHANNELS
        and height == size
        and size in (1, 3)
        and conv.stride in ((1, 1), (2, 2))
        and conv.padding == (size // 2, size // 2)
        and conv.padding_mode == "zeros"
        and conv.dilation == (1, 1)
        and conv.groups == 1
        and conv.bias is None
        and weight.dtype == torch.float32
    )


def supports_norm(norm: Any, channels: int, running: bool) -> bool:
    """Return whether a layer is a usual float32 BatchNorm, with or without `running` statistics."""
    if type(norm) is not nn.BatchNorm2d or not is_unmodified(norm) or norm.momentum is None:
        return False
    if norm.track_running_stats != running:
        return False
    vectors: list[Tensor | None] = [norm.weight, norm.bias]
    if running:
        vectors += norm.running_mean, norm.running_var
        if getattr(norm.num_batches_tracked, "dtype", None) != torch.int64:
            return False
    elif norm.running_mean is not None or norm.running_var is not None:
        return False
    expected = (channels,), (1,), torch.float32
    return all(
        vector is not None and (vector.shape, vector.stride(), vector.dtype) == expected
        for vector in vectors
    )
