"""A control for staged selectors: one reservoir as large as their memory and pool together."""

from replaybench.selectors.reservoir import Reservoir
from replaybench.spec.declare import About

ABOUT = About("reservoir of equal total size", pool=2)


class LargeReservoir(Reservoir):
    pass
