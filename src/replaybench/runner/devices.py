"""Choose a run's device, precision and way of executing steps, and set them up."""

import contextlib
import ctypes
import functools
import logging
import platform
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from replaybench.config.machine import Machine
from replaybench.errors import ReplaybenchError
from replaybench.models.kernels import library
from replaybench.models.precision import chosen_precision, gpu_arithmetic
from replaybench.runner.gpus import UNUSABLE_FIX, visible_gpus
from replaybench.settings import Settings

log = logging.getLogger(__name__)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@dataclass(frozen=True)
class Mode:
    """How a run executes. Within one mode, results are the same bit for bit.

    `execution` is "eager", "captured" as CUDA graphs, or "compiled" with the CPU kernels. A mode is
    recorded with a run, but is no part of its id.
    """

    device: str
    execution: str
    threads: int
    precision: str = "fp32"

    def apply(self, settings: Settings) -> Settings:
        """Return the settings with `precision: auto` decided."""
        return settings.model_copy(update={"precision": self.precision})


def choose_device(machine: Machine) -> str:
    """Return "cuda" or "cpu", by the machine's setting and what PyTorch can use."""
    if machine.device == "cpu":
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    if machine.device == "cuda":
        raise ReplaybenchError("'device' is cuda, but PyTorch sees no GPU. Use auto or cpu.")
    _warn_of_idle_gpus()
    return "cpu"


@functools.cache
def _warn_of_idle_gpus() -> None:
    if visible_gpus():
        log.warning("PyTorch cannot use this machine's GPU, so the CPU is used. %s", UNUSABLE_FIX)
    elif torch.backends.mps.is_available():
        log.warning("Apple's GPU is not supported, so the CPU is used.")


def choose_mode(machine: Machine, settings: Settings, earlier: Mode | None = None) -> Mode:
    """Return the fastest mode for a run, or its `earlier` one if this machine can give that."""
    device = choose_device(machine)
    if earlier and earlier.device in (device, "cpu"):
        if earlier.execution != "compiled" or _kernels_load():
            return earlier
    precision = chosen_precision(settings.precision, settings.backbone, device)
    if machine.execution == "eager":
        execution = "eager"
    elif device == "cuda":
        execution = "captured"
    else:  # the kernels are float32
        execution = "compiled" if precision != "bf16" and _kernels_load() else "eager"
    return Mode(device, execution, machine.threads, precision)


def _kernels_load() -> bool:
    try:
        for channels in 8, 16:
            library.threaded(channels)
    except library.UnavailableError as error:
        log.warning("Running without the CPU kernels, and so more slowly: %s", error)
        return False
    return True


def keep_freed_memory() -> None:
    """Stop glibc from returning freed memory to the system, only to map it again next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)


_idle_streams: list["torch.cuda.Stream"] = []
"""PyTorch hands out its 32 streams in turn, so a new one could be another live run's."""


class DeviceContext:
    """A run's share of the process: its threads and, on a GPU, a CUDA stream of its own."""

    def __init__(self, mode: Mode):
        self.mode, self.stream = mode, None
        if mode.device == "cuda":
            self.stream = _idle_streams.pop() if _idle_streams else torch.cuda.Stream()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Within the block, torch uses the run's threads, precision and stream."""
        if torch.get_num_threads() != self.mode.threads:
            torch.set_num_threads(self.mode.threads)
        if self.stream is None:
            yield
            return
        with gpu_arithmetic(self.mode.precision), torch.cuda.stream(self.stream):
            yield

    def release(self) -> None:
        """Wait for the run's work on the GPU, and let another run have its stream."""
        if self.stream is not None:
            self.stream.synchronize()
            _idle_streams.append(self.stream)
            self.stream = None
