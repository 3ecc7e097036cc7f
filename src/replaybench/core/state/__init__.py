"""Save and restore whatever a run remembers, so that no method has code for checkpoints."""

from replaybench.core.state.files import DAMAGE, load, load_weights, save
from replaybench.core.state.layout import State
from replaybench.core.state.namespaces import namespaces_of
from replaybench.core.state.restoring import restore
from replaybench.core.state.saving import Baseline, UnsaveableError, snapshot

__all__ = [
    "DAMAGE",
    "Baseline",
    "State",
    "UnsaveableError",
    "load",
    "load_weights",
    "namespaces_of",
    "restore",
    "save",
    "snapshot",
]
