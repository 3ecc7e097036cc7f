"""Choose and set the floating-point precision of a network."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from replaybench.settings import sizes


def has_bf16_units(device: str) -> bool:
    """Return whether the device has bf16 hardware. Emulation is ten times slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def chosen_precision(asked: str, network: str, device: str) -> str:
    """Resolve `auto`: bf16 if the device supports it and the network is wide enough to gain."""
    if asked != "auto":
        return asked
    return "bf16" if network not in sizes.NARROW and has_bf16_units(device) else "fp32"


@contextlib.contextmanager
def gpu_arithmetic(precision: str) -> Iterator[None]:
    """Within this context, use deterministic cuDNN kernels, and TF32 unless `precision` is fp32."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    flags = cudnn.deterministic, cudnn.benchmark
    modes = matmul.fp32_precision, cudnn.conv.fp32_precision
    cudnn.deterministic, cudnn.benchmark = True, False
    matmul.fp32_precision = cudnn.conv.fp32_precision = "ieee" if precision == "fp32" else "tf32"
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = flags
        matmul.fp32_precision, cudnn.conv.fp32_precision = modes
