"""A task for each domain, in order of name. Classes recur, and a test image keeps its domain."""

from replaybench.declare import SEGMENTS, About
from replaybench.settings.stream import DOMAINS
from replaybench.streams.scenarios.timed import Timed

ABOUT = About("domains", provides=(SEGMENTS, DOMAINS), needs_times=True)


class Domains(Timed):
    """Domain-incremental tasks: `Timed`, with each domain's number as its images' time."""
