"""All classes shuffled together, as one task: the stream of the iid baselines."""

from replaybench.plan.declare import About
from replaybench.streams.disjoint import Disjoint

ABOUT = About(
    "all classes mixed",
    fixed={
        "tasks": 1,
        "first_classes": None,
        "later_fraction": 1.0,
        "stop_after_task": None,
        "warm_first_task": False,
    },
)


class Mixed(Disjoint):
    pass
