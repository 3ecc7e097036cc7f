"""What a project's own part says about itself. These names load no torch."""

from replaybench.plugins.declarations import GROWING, NO_BUFFER, About
from replaybench.settings import Settings
from replaybench.settings.options import PER_CLASS, BaseOptions, OnlyIf
from replaybench.settings.stream import BOUNDARIES, CLASS_TASKS, SEGMENTS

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
