"""iid: one pass over all classes shuffled together. With `epochs`, it is the offline baseline."""

from replaybench.methods.finetune import Finetune
from replaybench.plan.declare import NO_BUFFER, About

ABOUT = About("iid", defaults={"lr": 0.01}, fixed={**NO_BUFFER, "scenario": "mixed"}, passes=3)


class IID(Finetune):
    pass
