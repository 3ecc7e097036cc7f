"""All classes shuffled together, as one task: the stream of the iid baselines."""

from replaybench.declare import CLASS_TASKS, About
from replaybench.streams.scenarios.disjoint import Disjoint

ABOUT = About(
    "all classes mixed",
    fixed={
        "tasks": 1,
        "first_classes": None,
        "later_fraction": 1.0,
        "stop_after_task": None,
        "warm_first_task": False,
    },
    provides=(CLASS_TASKS,),
    ceiling=True,
)


class Mixed(Disjoint):
    """A single task that has every class."""

    pass  # noqa: PIE790 (removing it would change the plugin's code hash)
