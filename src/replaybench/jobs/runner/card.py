"""Admit runs to a GPU by the memory that they need, across all the workers that share it."""

import json
import os
import socket

import torch

from replaybench.errors import ReplaybenchError
from replaybench.jobs.runner.setbacks import SQUEEZED, Setbacks
from replaybench.plan import estimate
from replaybench.plan.runs import Run
from replaybench.spec.project import Project
from replaybench.util.files import digest, write_bytes

EAGER = 3
"""Each time that a cell's run is out of memory, its runs get more: four times the estimate, then
the whole card, and then the whole card without graphs."""
USABLE = 0.7  # of a card; the rest is for the stores, and for each process's own use


class Card:
    """A run's claim is a file, which counts for as long as someone holds that run's lock."""

    def __init__(self, project: Project, setbacks: Setbacks):
        self._project, self._setbacks, self._claims = project, setbacks, project.work / "cards"
        self._name = digest([socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")])
        self._levels: dict[str, int] = {}

    def memory(self) -> tuple[int, int]:
        """Free, which allows for other people's processes; and in all."""
        return torch.cuda.mem_get_info()

    def admits(self, run: Run) -> bool:
        """If so, it has a claim until it leaves. An empty card admits anything."""
        free, total = self.memory()
        level = self._level_of_cell(run)
        need = estimate.device_bytes(run)
        need = (need, max(4 * need, USABLE * total / 4), total, total)[level]
        with self._project.lock(f"card-{self._name}"):
            others = [
                claim[1]
                for file in self._claims.glob("[!.]*")
                if file.name != run.name
                and (claim := json.loads(file.read_bytes()))[0] == self._name
                and self._project.is_locked(file.name)
            ]
            if others and need > min(free, USABLE * total - sum(others)):
                return False
            write_bytes(self._claims / run.name, json.dumps([self._name, need]).encode())
        self._levels[run.name] = level
        return True

    def must_be_eager(self, run: Run) -> bool:
        return self._levels[run.name] == EAGER

    def leave(self, name: str) -> None:
        with self._project.lock(f"card-{self._name}"):
            (self._claims / name).unlink(missing_ok=True)

    def give_more(self, run: Run) -> ReplaybenchError | None:
        """It has run out of memory. Return an error if nothing more can be given."""
        if (level := self._levels[run.name]) == EAGER:
            return ReplaybenchError(
                f"it does not fit in the GPU's {self.memory()[1] / 1e9:.0f} GB, even alone. Lower "
                "'batch_size' or 'input_size', set 'precision: bf16', or use a larger card."
            )
        self._setbacks.note(SQUEEZED, _cell(run), str(max(self._level_of_cell(run), level + 1)))
        return None

    def _level_of_cell(self, run: Run) -> int:
        return int(self._setbacks.read(SQUEEZED).get(_cell(run), 0))


def _cell(run: Run) -> str:
    return digest(run.settings.flat() | {"seed": 0})
