"""What a project's own part says about itself. These names load no torch."""

from replaybench.spec.declare import GROWING, NO_BUFFER, PER_CLASS, About, BaseOptions, OnlyIf
from replaybench.spec.settings import Settings
from replaybench.spec.settings.stream import BOUNDARIES, CLASS_TASKS, SEGMENTS

__all__ = [
    "BOUNDARIES",
    "CLASS_TASKS",
    "GROWING",
    "NO_BUFFER",
    "PER_CLASS",
    "SEGMENTS",
    "About",
    "BaseOptions",
    "OnlyIf",
    "Settings",
]
