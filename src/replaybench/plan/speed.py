"""How long work takes on this machine, from what has been timed on it."""

import contextlib
import json

from replaybench.config.machine import Machine, machine_folder
from replaybench.plan import estimate
from replaybench.plan.runs import Run
from replaybench.settings import DEFAULTS
from replaybench.util.files import write_json

REMEMBERED_SECONDS = 3600  # older timings fade once there are more than this
USUAL_NETWORK = f"{DEFAULTS['backbone']} 32 fp32"


class Speed:
    """Seconds of one core (or of `threads` cores, or one GPU) per second of the nominal one.

    A run is judged by those of its own method if any were timed, else by those of its network,
    else by the default network, which `runner/trials.py` times on first need.
    """

    def __init__(self, machine: Machine, device: str):
        self.device = device
        self._nominal = estimate.gpu_seconds if device == "cuda" else estimate.core_seconds
        unit = "gpu" if device == "cuda" else device
        self.file = machine_folder() / f"speed-{unit}-{machine.execution}-{machine.threads}.json"
        self._timed = self._read()

    def _read(self) -> dict[str, list[float]]:
        """Work and seconds, by kind of run. It is a cache: a damaged one is measured again."""
        try:
            return json.loads(self.file.read_bytes())
        except (OSError, ValueError):
            return {}

    @property
    def is_measured(self) -> bool:
        return USUAL_NETWORK in self._timed

    def seconds(self, run: Run) -> float:
        return self._nominal(run) * self._factor(*_kinds(run))

    def encoder_seconds(self, run: Run) -> float:
        rate = estimate.GPU_RATE if self.device == "cuda" else estimate.CORE_RATE
        return estimate.encoder_core_seconds(run) * estimate.CORE_RATE / rate * self._factor()

    def _factor(self, *kinds: str) -> float:
        for kind in (*kinds, USUAL_NETWORK):
            if kind in self._timed:
                work, seconds = self._timed[kind]
                return seconds / work
        return 1.0

    def add(self, run: Run, share: float, seconds: float) -> None:
        """This share of the run took this long."""
        if not (work := self._nominal(run) * share):
            return
        self._timed = self._read()
        for kind in _kinds(run):
            old_work, old_seconds = self._timed.get(kind, (0, 0))
            kept = REMEMBERED_SECONDS / max(old_seconds, REMEMBERED_SECONDS)
            self._timed[kind] = [kept * old_work + work, kept * old_seconds + seconds]
        with contextlib.suppress(OSError):  # a home folder may be read-only on a node
            write_json(self.file, self._timed)


def _kinds(run: Run) -> tuple[str, str]:
    s = run.settings
    network = f"{s.backbone} {s.side} {s.precision}"
    return f"{network} {s.method} {s.selector} {s.adapter} {s.anytime}", network
