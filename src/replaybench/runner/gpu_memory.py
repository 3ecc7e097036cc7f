"""Admit runs to a GPU by the memory that they need, across all the workers that share it."""

import functools
import json
import logging
import os
from pathlib import Path

import torch

from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError, explain
from replaybench.plan import estimate
from replaybench.plan.runs import Run
from replaybench.runner.failures import MEMORY_RETRIES, FailureLog
from replaybench.runner.gpus import is_out_of_memory
from replaybench.util.files import digest, write_bytes

log = logging.getLogger(__name__)
EAGER = 3
"""Each time that a cell's run is out of memory, its runs get more: four times the estimate, then
the whole GPU, and then the whole GPU without graphs."""
USABLE = 0.7  # of a GPU; the rest is for the images, and for each process's own use


class GpuMemory:
    """One GPU's memory. A reservation is a file, which counts while its run's lock is held."""

    def __init__(self, project: Project, failures: FailureLog):
        self._project, self._failures, self._claims = project, failures, project.work / "cards"
        self._levels: dict[str, int] = {}
        self._has_warned = False

    @functools.cached_property
    def _name(self) -> str:
        """By UUID, since under Slurm every job's GPU is number 0. MIG slices may share a UUID."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        if visible.startswith("MIG-"):
            return digest(visible)
        return digest(str(torch.cuda.get_device_properties(0).uuid))

    def memory(self) -> tuple[int, int]:
        """The bytes that are free, which allows for other people's processes, and the total."""
        return torch.cuda.mem_get_info()

    def admits(self, run: Run) -> bool:
        """Reserve memory for the run, and return whether it fits. `leave` frees the reservation."""
        try:
            free, total = self.memory()
        except RuntimeError as error:  # not even this process's CUDA context fits
            if not is_out_of_memory(error):
                raise
            return self._wait_for_room(run)
        level = self._level_of_cell(run)
        estimated = estimate.device_bytes(run)
        need = (estimated, max(4 * estimated, USABLE * total / 4), total, total)[level]
        with self._project.lock(f"card-{self._name}"):
            others = [
                claim[1]
                for file in self._claims.glob("[!.]*")
                if file.name != run.name
                and (claim := _read_claim(file))[0] == self._name
                and self._project.is_locked(file.name)
            ]
            if others and need > min(free, USABLE * total - sum(others)):
                return False
            write_bytes(self._claims / run.name, json.dumps([self._name, need]).encode())
        self._levels[run.name] = level
        return True

    def _wait_for_room(self, run: Run) -> bool:
        if not self._has_warned:
            log.warning("%s waits: other programs fill the GPU's memory. See nvidia-smi.", run.name)
        self._has_warned = True
        return False

    def must_be_eager(self, run: Run) -> bool:
        """Whether the admitted run needs the memory that CUDA graphs would take."""
        return self._levels[run.name] == EAGER

    def leave(self, name: str) -> None:
        """Free the run's reservation."""
        with self._project.lock(f"card-{self._name}"):
            (self._claims / name).unlink(missing_ok=True)

    def give_more(self, run: Run, error: BaseException) -> ReplaybenchError | None:
        """Raise the share of a run that was out of memory. Return an error if it had it all."""
        if (level := self._levels[run.name]) == EAGER:
            return ReplaybenchError(
                f"it does not fit in the GPU's {self.memory()[1] / 1e9:.0f} GB, even alone. Lower "
                "'batch_size' or 'input_size', set 'precision: bf16', or use a GPU with more free "
                f"memory ({explain(error)})."
            )
        self._failures.add(
            MEMORY_RETRIES, _cell(run), str(max(self._level_of_cell(run), level + 1))
        )
        return None

    def _level_of_cell(self, run: Run) -> int:
        return int(self._failures.read(MEMORY_RETRIES).get(_cell(run), 0))


def _read_claim(file: Path) -> tuple[str, float]:
    """A GPU's name, and the bytes reserved on it."""
    try:
        return json.loads(file.read_bytes())
    except FileNotFoundError:  # its run has just left another GPU
        return "", 0


def _cell(run: Run) -> str:
    return digest(run.settings.flat() | {"seed": 0})
