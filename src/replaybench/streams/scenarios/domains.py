"""A task for each domain, in order of name. Classes recur, and a test image keeps its domain."""

from replaybench.declare import SEGMENTS, About
from replaybench.settings.stream import DOMAINS
from replaybench.streams.scenarios.timed import Timed

ABOUT = About("domains", provides=(SEGMENTS, DOMAINS), needs_times=True)


class Domains(Timed):
    """An image's time is its domain's number, and there are as many tasks as times."""
