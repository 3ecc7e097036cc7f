"""The names with which a user's plugin declares its `ABOUT` and `Options`.

None of them imports torch, so planning stays fast. The base classes are in `replaybench.extend`.
"""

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
