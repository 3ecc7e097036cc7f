"""Admit runs to a GPU by the memory that they need, across all the workers that share it."""

import contextlib
import functools
import json
import logging
import os

import torch

from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError, explain
from replaybench.plan import estimate
from replaybench.plan.runs import Run
from replaybench.runner.failures import MEMORY_RETRIES, FailureLog
from replaybench.runner.gpus import is_out_of_memory
from replaybench.util.files import digest, write_bytes

log = logging.getLogger(__name__)
LAST_RETRY = 3
"""Each time that a cell's run is out of memory, its runs get more: four times the estimate, then
the whole GPU, and last the whole GPU without CUDA graphs."""
USABLE = 0.7  # of a GPU; the rest is for the images, and for each process's own use


class GpuMemory:
    """One GPU's memory. A reservation is a file, which counts while its run's lock is held."""

    def __init__(self, project: Project, failures: FailureLog):
        self._project, self._failures = project, failures
        self._reservations = project.work / "gpu_memory"
        self._retries: dict[str, int] = {}
        self._has_warned = False

    @functools.cached_property
    def _name(self) -> str:
        """The GPU's UUID, since Slurm numbers every job's GPU 0; or the name of its MIG slice."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        if visible.startswith("MIG-"):
            return digest(visible)
        return digest(str(torch.cuda.get_device_properties(0).uuid))

    def memory(self) -> tuple[int, int]:
        """Return the GPU's free bytes, allowing for other people's processes, and its total."""
        return torch.cuda.mem_get_info()

    def reserve(self, run: Run) -> bool:
        """Reserve memory for the run, and return whether it fits. `release` frees it again."""
        try:
            free, total = self.memory()
        except RuntimeError as error:  # not even this process's CUDA context fits
            if not is_out_of_memory(error):
                raise
            if not self._has_warned:
                log.warning(
                    "%s waits: other programs fill the GPU's memory. See nvidia-smi.", run.name
                )
            self._has_warned = True
            return False
        retries, estimated = self._retries_of_cell(run), estimate.device_bytes(run)
        need = (estimated, max(4 * estimated, USABLE * total / 4), total, total)[retries]
        with self._project.lock(f"gpu-memory-{self._name}"):
            others = self._reserved_by_others(run)
            if others and need > min(free, USABLE * total - sum(others)):
                return False
            write_bytes(self._reservations / run.name, json.dumps([self._name, need]).encode())
        self._retries[run.name] = retries
        return True

    def _reserved_by_others(self, run: Run) -> list[float]:
        sizes = []
        for file in self._reservations.glob("[!.]*"):
            with contextlib.suppress(FileNotFoundError):  # its run has just left another GPU
                gpu, size = json.loads(file.read_bytes())
                if (
                    gpu == self._name
                    and file.name != run.name
                    and self._project.is_locked(file.name)
                ):
                    sizes.append(size)
        return sizes

    def must_be_eager(self, run: Run) -> bool:
        """Return whether the admitted run needs the memory that CUDA graphs would take."""
        return self._retries[run.name] == LAST_RETRY

    def release(self, name: str) -> None:
        """Free the run's reservation."""
        with self._project.lock(f"gpu-memory-{self._name}"):
            (self._reservations / name).unlink(missing_ok=True)

    def raise_share(self, run: Run, error: BaseException) -> ReplaybenchError | None:
        """Raise the share of a run that was out of memory. Return an error if it had it all."""
        if self._retries[run.name] == LAST_RETRY:
            return ReplaybenchError(
                f"it does not fit in the GPU's {self.memory()[1] / 1e9:.0f} GB, even alone. Lower "
                "'batch_size' or 'input_size', set 'precision: bf16', or use a GPU with more free "
                f"memory ({explain(error)})."
            )
        retries = max(self._retries_of_cell(run), self._retries[run.name] + 1)
        self._failures.add(MEMORY_RETRIES, _cell(run), str(retries))
        return None

    def _retries_of_cell(self, run: Run) -> int:
        return int(self._failures.read(MEMORY_RETRIES).get(_cell(run), 0))


def _cell(run: Run) -> str:
    """Return a key that is equal for runs which differ only in their seed."""
    return digest(run.settings.flat() | {"seed": 0})
