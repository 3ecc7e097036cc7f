"""Whether a layer still computes what a kernel would compute in its place.

A method may replace, hook or change any layer at any time, so this is asked at every pass.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.modules import module as modules

from replaybench.models.counting import Counter
from replaybench.models.kernels.library import NARROWEST

_METHODS = "forward", "_conv_forward", "_call_impl"
_KNOWN: dict[type, tuple[Any, ...]] = {}
_FUNCTIONS = functional.conv2d, functional.batch_norm


def stock(*kinds: type[nn.Module]) -> None:
    """Name the classes that the kernels know, as they are now."""
    _KNOWN.update({kind: _methods_of(kind) for kind in kinds})


def _methods_of(kind: Any) -> tuple[Any, ...]:
    return kind.forward, kind._call_impl, getattr(kind, "_conv_forward", None)


stock(nn.Conv2d, nn.BatchNorm2d, nn.ModuleList, nn.Identity)


def is_stock(layer: nn.Module) -> bool:
    """The layer is of a class that the kernels know, with no hook and no method replaced."""
    own, kind = vars(layer), type(layer)
    if own["_forward_hooks"] or own["_forward_pre_hooks"]:
        return False
    if own["_backward_hooks"] or own["_backward_pre_hooks"]:
        return False
    return own.keys().isdisjoint(_METHODS) and _KNOWN.get(kind) == _methods_of(kind)


def is_all_stock(network: nn.Module) -> bool:
    """`is_stock` holds for the network and for every layer within it."""
    layers = [network]
    for layer in layers:  # `modules()` would spend most of its time on their names
        if not is_stock(layer):
            return False
        layers += [child for child in layer._modules.values() if child is not None]
    return True


def is_plain_call(x: Tensor) -> bool:
    """The C kernels can take these images, in place of PyTorch's own operators."""
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and x.ndim == 4
        and x.numel() > 0
        and not (x.requires_grad and x.shape[1] < NARROWEST)
        and is_stock_torch()
        and are_plain_operators()
    )


def are_plain_operators() -> bool:
    """Nothing else has asked to see the operators, or to change their types or what they save."""
    return (
        not torch.is_autocast_enabled("cpu")
        and torch._C._len_torch_dispatch_stack() <= bool(Counter.active)
        and torch._C._functorch.peek_interpreter_stack() is None
        and torch._C._autograd._top_saved_tensors_default_hooks(True) is None
        and forward_ad._current_level < 0
        and not torch.jit.is_tracing()
    )


def is_batched(gradient: Tensor) -> bool:
    """It stands for several gradients at once, as with `is_grads_batched`."""
    functorch = torch._C._functorch
    return functorch.is_legacy_batchedtensor(gradient) or functorch.is_batchedtensor(gradient)


def is_stock_torch() -> bool:
    """Nothing has been hooked or replaced for all layers at once."""
    hooks = modules._global_forward_hooks, modules._global_forward_pre_hooks
    hooked = any(hooks) or modules._global_backward_hooks
    return not hooked and (functional.conv2d, functional.batch_norm) == _FUNCTIONS


def is_plain_convolution(conv: Any) -> bool:
    """Square, padded by half its size with zeros, and with no bias."""
    weight, stride = conv.weight, conv.stride[0]
    size = weight.shape[-1]
    shape = weight.shape[-2], conv.stride, conv.padding, conv.dilation, conv.groups
    return (
        shape == (size, (stride, stride), (size // 2, size // 2), (1, 1), 1)
        and len(weight) >= NARROWEST
        and size in (1, 3)
        and stride in (1, 2)
        and (conv.bias, conv.padding_mode, weight.dtype) == (None, "zeros", torch.float32)
    )


def is_plain_norm(norm: Any, channels: int, running: bool) -> bool:
    """`running` says whether it should keep running statistics."""
    if type(norm) is not nn.BatchNorm2d or not is_stock(norm) or norm.momentum is None:
        return False
    statistics = norm.running_mean, norm.running_var
    if norm.track_running_stats != running or (not running and statistics != (None, None)):
        return False
    if running and getattr(norm.num_batches_tracked, "dtype", None) != torch.int64:
        return False
    return all(
        each is not None
        and (each.shape, each.stride(), each.dtype) == ((channels,), (1,), torch.float32)
        for each in (norm.weight, norm.bias, *(statistics if running else ()))
    )
