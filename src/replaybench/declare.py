"""What a project's own part says about itself. These names load no torch."""

from replaybench.spec.declare import GROWING, NO_BUFFER, About, BaseOptions, OnlyIf
from replaybench.spec.settings import Settings

__all__ = ["GROWING", "NO_BUFFER", "About", "BaseOptions", "OnlyIf", "Settings"]
