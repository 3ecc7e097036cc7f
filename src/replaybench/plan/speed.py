"""Predict how long runs take on this machine, from the timings of earlier runs."""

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
    """Scales the nominal times of `estimate.py` by this machine's measured speed.

    A run is scaled by the timings of its own method if there are any, else by those of its network,
    else by those of the default network, which is timed on first need.
    """

    def __init__(self, machine: Machine, device: str):
        self.device = device
        self._nominal = estimate.gpu_seconds if device == "cuda" else estimate.core_seconds
        unit = "gpu" if device == "cuda" else device
        self.file = machine_folder() / f"speed-{unit}-{machine.execution}-{machine.threads}.json"
        self._timed = self._read()

    def _read(self) -> dict[str, list[float]]:
        """Return nominal and real seconds by kind of run. A damaged file counts as empty."""
        try:
            return json.loads(self.file.read_bytes())
        except (OSError, ValueError):
            return {}

    @property
    def is_measured(self) -> bool:
        """Whether the default network has been timed on this machine."""
        return USUAL_NETWORK in self._timed

    def seconds(self, run: Run) -> float:
        """Return the predicted duration of a run."""
        return self._nominal(run) * self._factor(*_kinds(run))

    def encoder_seconds(self, run: Run) -> float:
        """Return the predicted time to compute a run's cached features."""
        rate = estimate.GPU_RATE if self.device == "cuda" else estimate.CORE_RATE
        return estimate.encoder_core_seconds(run) * estimate.CORE_RATE / rate * self._factor()

    def _factor(self, *kinds: str) -> float:
        for kind in (*kinds, USUAL_NETWORK):
            if kind in self._timed:
                work, seconds = self._timed[kind]
                return seconds / work
        return 1.0

    def add(self, run: Run, share: float, seconds: float) -> None:
        """Note that a fraction `share` of a run took this many seconds."""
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
    """Return the keys under which a run's timings are kept, the more specific first."""
    s = run.settings
    network = f"{s.backbone} {s.side} {s.precision}"
    return f"{network} {s.method} {s.selector} {s.adapter} {s.anytime}", network
