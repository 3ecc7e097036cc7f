"""Share a machine's GPUs among workers, without importing torch."""

import contextlib
import logging
import os
import platform
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import Timeout

from replaybench.errors import ReplaybenchError
from replaybench.spec.machine import Machine
from replaybench.spec.project import Project

log = logging.getLogger(__name__)
UNUSABLE_CURE = (
    "Install a PyTorch built for the CUDA version that nvidia-smi shows, or an older one; "
    "'device: cpu' in local.yaml ends this warning."
)
_TRY_GPU = "import torch; x = torch.ones(8, 8, device='cuda'); assert (x @ x).sum().item() == 512"


def visible_gpus() -> list[str]:
    if shutil.which("nvidia-smi"):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
        count = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    else:  # as in some containers
        count = len(list(Path("/dev").glob("nvidia[0-9]*")))
    if not count or "CUDA_VISIBLE_DEVICES" not in os.environ:
        return [str(index) for index in range(count)]
    names = (name.strip() for name in os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    return [name for name in names if name not in ("", "-1")]


def why_plain() -> str | None:
    """Why training will be on a CPU and without our kernels, as far as that shows without torch."""
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return "Apple's GPU is not supported, and the CPU kernels need an x86 processor"
    if platform.machine() != "x86_64":
        return "the CPU kernels need an x86 processor"
    if not shutil.which((os.environ.get("CC") or "cc").split()[0]):
        return "the CPU kernels need a C compiler, such as gcc"
    return None


def is_exclusive(gpu: str) -> bool:
    """In that mode, a card refuses every process but the first."""
    if not shutil.which("nvidia-smi"):
        return False
    command = ["nvidia-smi", f"--id={gpu}", "--query-gpu=compute_mode", "--format=csv,noheader"]
    return "Exclusive" in subprocess.run(command, capture_output=True, text=True).stdout


def usable_gpus(machine: Machine) -> list[str]:
    """The visible GPUs on which PyTorch can compute. It is tried, in a process for each."""
    if machine.device == "cpu":
        return []
    trials = {
        gpu: subprocess.Popen(
            [sys.executable, "-c", _TRY_GPU],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu},
            stderr=subprocess.PIPE,
            text=True,
        )
        for gpu in visible_gpus()
    }
    usable = []
    for gpu, trial in trials.items():
        cause = trial.communicate()[1].strip().rpartition("\n")[2][:300]
        if trial.returncode == 0:
            usable.append(gpu)
        else:
            log.warning("PyTorch cannot use GPU %s (%s). %s", gpu, cause, UNUSABLE_CURE)
    if machine.device == "cuda" and not usable:
        raise ReplaybenchError("'device' is cuda, but PyTorch can use no GPU. Use auto or cpu.")
    if trials and not usable:
        log.warning("Training on the CPU's cores instead.")
    return usable


@contextlib.contextmanager
def one_gpu(project: Project, among: list[str] | None = None) -> Iterator[str | None]:
    """Wait for a GPU that no other job holds, and hide the rest from this process."""
    gpus = [] if project.machine.device == "cpu" else among or visible_gpus()
    if not gpus or ("SLURM_JOB_ID" in os.environ and len(gpus) == 1):  # the scheduler has chosen
        yield gpus[0] if gpus else None
        return
    while True:
        for gpu in gpus:
            lock = project.lock(f"gpu-{socket.gethostname()}-{gpu.replace('/', '-')}")
            try:
                held = lock.acquire(0)
            except Timeout:
                continue
            with held:
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu
                yield gpu
            return
        time.sleep(0.5)
