"""Choose where and how a run executes."""

import contextlib
import ctypes
import logging
import platform
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from replaybench.errors import ReplaybenchError
from replaybench.kernels import library
from replaybench.plan.project import Machine
from replaybench.plan.settings import Settings

log = logging.getLogger(__name__)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Mode:
    """Recorded with a run, not hashed. Results are bit for bit the same within one mode."""

    device: str
    execution: str
    threads: int


def choose_device(machine: Machine) -> str:
    if machine.device == "cpu":
        return "cpu"
    if machine.device == "cuda" and not torch.cuda.is_available():
        raise ReplaybenchError("'device' is cuda, but PyTorch sees no GPU. Use auto or cpu.")
    return "cuda" if torch.cuda.is_available() else "cpu"


def choose_mode(machine: Machine, settings: Settings, earlier: Mode | None = None) -> Mode:
    """A resumed run keeps its `earlier` mode wherever this machine can give it."""
    device = choose_device(machine)
    if earlier and earlier.device in (device, "cpu"):
        if earlier.execution != "compiled" or _kernels_load():
            return earlier
    if machine.execution == "eager":
        execution = "eager"
    elif device == "cuda":
        execution = "captured"
    else:  # the kernels use one thread, and float32
        suits = machine.threads == 1 and settings.precision != "bf16"
        execution = "compiled" if suits and _kernels_load() else "eager"
    return Mode(device, execution, machine.threads)


def _kernels_load() -> bool:
    try:
        library.load()
    except library.UnavailableError as error:
        log.warning("Running without the CPU kernels, at about half the speed: %s", error)
        return False
    return True


def keep_freed_memory() -> None:
    """Otherwise glibc hands activations back to the system after each step, and faults them in."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)


class Lane:
    """A run's share of the process: its threads and, on a GPU, its stream and precision."""

    def __init__(self, mode: Mode, settings: Settings):
        self.mode = mode
        self.precision = "ieee" if settings.precision == "fp32" else "tf32"
        self.stream = torch.cuda.Stream() if mode.device == "cuda" else None

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        if torch.get_num_threads() != self.mode.threads:
            torch.set_num_threads(self.mode.threads)
        if self.stream is None:
            yield
            return
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
        torch.backends.cuda.matmul.fp32_precision = self.precision
        torch.backends.cudnn.conv.fp32_precision = self.precision  # type: ignore[attr-defined]
        with torch.cuda.stream(self.stream):
            yield
