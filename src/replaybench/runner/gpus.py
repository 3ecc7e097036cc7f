"""Find a machine's GPUs and share them among jobs, without importing torch."""

import contextlib
import logging
import os
import platform
import re
import shutil
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from replaybench.config.machine import Machine
from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError

log = logging.getLogger(__name__)
UNUSABLE_FIX = (
    "Install a PyTorch built for the CUDA version that nvidia-smi shows, or an older one; "
    "'device: cpu' in local.yaml ends this warning."
)
_TRY_GPU = "import torch; x = torch.ones(8, 8, device='cuda'); assert (x @ x).sum().item() == 512"
OUT_OF_MEMORY = re.compile(
    r"out.?of.?memory|MemoryError|MemoryAllocation|ALLOC(ATION)?_FAILED|can(no|')t allocate memory"
    # What NVIDIA's libraries say if they have no room for a handle or a workspace:
    r"|when calling `cu\w+Create|CUDNN_STATUS_NOT_INITIALIZED|find a valid cuDNN algorithm",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether this error, or one that led to it, says that GPU or host memory ran out."""
    if OUT_OF_MEMORY.search("".join(traceback.format_exception_only(error))):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)


def _nvidia_smi(*arguments: str) -> str:
    """Return what nvidia-smi prints, or nothing if it is not installed."""
    if not shutil.which("nvidia-smi"):
        return ""
    return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True).stdout


def unique_name(gpu: str) -> str:
    """Return the UUID of the GPU with this index. Slurm jobs and containers all count from 0."""
    if found := re.search(rf"(?m)^GPU {re.escape(gpu)}: .*\(UUID: ([\w-]+)\)", _nvidia_smi("-L")):
        return found[1]
    if not gpu.isdigit():
        return gpu.replace("/", "-")
    return "-".join([socket.gethostname(), os.environ.get("SLURM_JOB_ID", ""), gpu])


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, as CUDA_VISIBLE_DEVICES would name them."""
    if shutil.which("nvidia-smi"):
        count = len(re.findall("(?m)^GPU ", _nvidia_smi("-L")))
    else:  # as in some containers
        count = len(list(Path("/dev").glob("nvidia[0-9]*")))
    if not count or "CUDA_VISIBLE_DEVICES" not in os.environ:
        return [str(index) for index in range(count)]
    names = (name.strip() for name in os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    return [name for name in names if name not in ("", "-1")]


def why_no_fast_path() -> str | None:
    """Return why this machine cannot use our CPU kernels, as far as that shows without torch."""
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return "Apple's GPU is not supported, and the CPU kernels need an x86 processor"
    if platform.machine() != "x86_64":
        return "the CPU kernels need an x86 processor"
    if not shutil.which((os.environ.get("CC") or "cc").split()[0]):
        return "the CPU kernels need a C compiler, such as gcc"
    return None


def is_exclusive(gpu: str) -> bool:
    """Return whether the GPU is in exclusive mode, in which it serves only one process."""
    return "Exclusive" in _nvidia_smi(
        f"--id={gpu}", "--query-gpu=compute_mode", "--format=csv,noheader"
    )


def usable_gpus(machine: Machine) -> list[str]:
    """Return the visible GPUs on which PyTorch can compute, after trying each in a process."""
    if machine.device == "cpu":
        return []
    probes = {
        gpu: subprocess.Popen(
            [sys.executable, "-c", _TRY_GPU],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu},
            stderr=subprocess.PIPE,
            text=True,
        )
        for gpu in visible_gpus()
    }
    usable, full = [], []
    for gpu, probe in probes.items():
        message = probe.communicate()[1]
        if probe.returncode == 0:
            usable.append(gpu)
        elif OUT_OF_MEMORY.search(message):
            log.warning("GPU %s has no free memory.", gpu)
            full.append(gpu)
        else:
            cause = message.strip().rpartition("\n")[2][:300]
            log.warning("PyTorch cannot use GPU %s (%s). %s", gpu, cause, UNUSABLE_FIX)
    usable = usable or full  # runs wait for room, which beats days on a CPU
    if machine.device == "cuda" and not usable:
        raise ReplaybenchError("'device' is cuda, but PyTorch can use no GPU. Use auto or cpu.")
    if probes and not usable:
        log.warning("Training on the CPU's cores instead.")
    return usable


@contextlib.contextmanager
def one_gpu(project: Project, among: list[str] | None = None) -> Iterator[str | None]:
    """Wait for a GPU that no other job holds, and hide the rest from this process."""
    gpus = [] if project.machine.device == "cpu" else among or visible_gpus()
    if not gpus or ("SLURM_JOB_ID" in os.environ and len(gpus) == 1):  # the scheduler has chosen
        yield gpus[0] if gpus else None
        return
    locks = {gpu: project.lock(f"gpu-{unique_name(gpu)}") for gpu in gpus}
    while True:
        for gpu, lock in locks.items():
            try:
                held = lock.acquire(0)
            except TimeoutError:
                continue
            with held:
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu
                yield gpu
            return
        time.sleep(0.5)
