"""A control for staged selectors: one reservoir as large as their memory and pool together."""

from replaybench.declare import About
from replaybench.selectors.reservoir import Reservoir

ABOUT = About("reservoir of equal total size", pool=2)


class LargeReservoir(Reservoir):
    """Reservoir sampling that also fills the room of a pool."""

    pass  # noqa: PIE790 (removing it would change the plugin's code hash)
