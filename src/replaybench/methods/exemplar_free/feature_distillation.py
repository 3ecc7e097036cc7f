"""Plain feature distillation with fixed prototypes: EFC less its three ideas, as a baseline."""

from replaybench.methods.exemplar_free.efc import EFC
from replaybench.methods.exemplar_free.protocol import exemplar_free

ABOUT = exemplar_free(
    "Feature distillation",
    defaults={"efc.isotropic": 10.0},
    fixed={"efc.elastic": 0.0, "efc.loss": "symmetric", "efc.compensate": False},
    uses=("first_task", "efc"),
    passes=4,
    within_task=True,
    colour="#4393c3",
)


class FeatureDistillation(EFC):
    """EFC with isotropic distillation, the symmetric loss and no drift compensation."""

    pass  # noqa: PIE790 (removing it would change the plugin's code hash)
