"""Plain feature distillation with fixed prototypes: EFC less its three ideas, as a baseline."""

from replaybench.methods.efc import EFC
from replaybench.plan.declare import EXEMPLAR_FREE, LATER_TASKS, About

ABOUT = About(
    "Feature distillation",
    defaults={**LATER_TASKS, "efc.isotropic": 10.0},
    fixed={**EXEMPLAR_FREE, "efc.elastic": 0.0, "efc.loss": "symmetric", "efc.compensate": False},
    uses=("first_task", "efc"),
    needs_tasks=True,
    sees_segment=True,
    passes=4,
)


class FeatureDistillation(EFC):
    pass
