"""What a project's own part says about itself. Its ABOUT and Options may use only these names."""

from replaybench.plan.declare import NO_BUFFER, About, BaseOptions

__all__ = ["NO_BUFFER", "About", "BaseOptions"]
