"""A control for staged selectors: one reservoir as large as their memory and pool together."""

from replaybench.memory.reservoir import Reservoir
from replaybench.plan.declare import About

ABOUT = About("reservoir of equal total size", pool=2)


class LargeReservoir(Reservoir):
    pass
