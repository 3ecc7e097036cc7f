"""Measure a run's peak memory: PyTorch's allocations on a GPU, or the process's RAM on a CPU.

Both counters belong to the whole process, so a run has a value only if nothing else uses them.
"""

import ctypes
import gc
import os
import platform
import re
from pathlib import Path

import torch

STATUS = Path("/proc/self/status")
CLEAR_REFS = Path("/proc/self/clear_refs")
RESET_PEAK_RSS = "5"  # see proc_pid_clear_refs(5)


class PeakMemory:
    """The most memory that a run has used, from its set-up to its last evaluation.

    Args:
        device: Where the run trains.
        sharing: Whether other runs train on that GPU meanwhile. Nothing is then measured.
    """

    is_training_process = False
    """Set by a process that does nothing but train. Any other, such as a notebook's, holds memory
    that is no run's."""
    _process_is_fresh = True

    def __init__(self, device: torch.device, sharing: bool):
        self._on_gpu = device.type == "cuda"
        self._is_measuring = self.is_training_process and not sharing
        if self._is_measuring and not self._on_gpu:
            has_glibc = platform.libc_ver()[0] == "glibc"
            self._is_measuring = has_glibc and os.access(CLEAR_REFS, os.W_OK)
        self.most_bytes: int | None = None
        """Checkpoints hold it. It is None if any part of the run was not measured."""
        if self._is_measuring:
            self.most_bytes = 0
            self._free_leftovers()
            self._take_peak()

    def update(self) -> None:
        """Take account of the memory used since the last call."""
        if self._is_measuring and self.most_bytes is not None:
            self.most_bytes = max(self.most_bytes, self._take_peak())
        else:
            self.most_bytes = None

    @property
    def megabytes(self) -> float | None:
        """The peak in units of 1e6 bytes, or None if it is not known."""
        return None if self.most_bytes is None else round(self.most_bytes / 1e6, 1)

    def _free_leftovers(self) -> None:
        """Give back what earlier runs in this process have left, or it would count for this one."""
        if not PeakMemory._process_is_fresh:
            gc.collect()
        PeakMemory._process_is_fresh = False
        if not self._on_gpu:
            ctypes.CDLL(None).malloc_trim(0)

    def _take_peak(self) -> int:
        """Return the peak in bytes since the last call, and reset the counter."""
        if self._on_gpu:
            peak = torch.cuda.max_memory_allocated()
            torch.cuda.reset_peak_memory_stats()
            return peak
        kilobytes = dict(re.findall(r"(\w+):\s+(\d+) kB", STATUS.read_text()))
        CLEAR_REFS.write_text(RESET_PEAK_RSS)
        # Mapped files, such as libraries and the dataset cache, can be dropped at any time.
        return 1024 * (int(kilobytes["VmHWM"]) - int(kilobytes["RssFile"]))
