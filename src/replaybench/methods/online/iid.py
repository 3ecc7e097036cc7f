"""iid, or joint training: all classes shuffled together, the upper bound for one pass.

With `epochs`, it is the offline baseline.
"""

from replaybench.declare import NO_BUFFER, About
from replaybench.methods.online.finetune import Finetune

ABOUT = About(
    "iid",
    defaults={"lr": 0.01},
    fixed={**NO_BUFFER, "scenario": "mixed"},
    passes=3,
    colour="#8a8a8a",
)


class IID(Finetune):
    """Fine-tuning on the scenario `mixed`."""

    pass  # noqa: PIE790 (removing it would change the plugin's code hash)
