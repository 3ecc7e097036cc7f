"""Share a machine's GPUs among workers, without importing torch."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator

from filelock import Timeout

from replaybench.plan.project import Project


def visible_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    count = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    if not count or "CUDA_VISIBLE_DEVICES" not in os.environ:
        return [str(index) for index in range(count)]
    names = (name.strip() for name in os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    return [name for name in names if name not in ("", "-1")]


@contextlib.contextmanager
def one_gpu(project: Project) -> Iterator[None]:
    """Wait for a GPU that no other worker holds, and hide the rest from this process."""
    gpus = [] if project.machine.device == "cpu" else visible_gpus()
    if not gpus or ("SLURM_JOB_ID" in os.environ and len(gpus) == 1):  # the scheduler has chosen
        yield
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
                yield
            return
        time.sleep(0.5)
