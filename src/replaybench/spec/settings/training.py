"""Batches, passes and the optimiser."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from replaybench.spec.declare import BaseOptions
from replaybench.spec.settings.field import Acts, setting

REPEATS = Acts(lambda s, _: s.epochs > 1, "in a single pass")
ON_A_BUDGET = Acts(
    lambda _, chosen: chosen.method.schedule == "budgeted", "unless the method is on a budget"
)
SGD = Acts(lambda s, _: s.optimizer == "sgd", "unless 'optimizer' is sgd")


class TrainingSettings(BaseOptions):
    batch_size: PositiveInt = setting(
        10, "Incoming samples per step. A short last batch is kept.", "tasks"
    )
    replay_batch_size: NonNegativeInt = setting(10, "Replayed samples per step.", "learning")
    epochs: PositiveInt = setting(
        1, "Passes over each task. The buffer is offered each image once.", "learning"
    )
    reshuffle: bool = setting(True, "Whether later passes get a new order.", "learning", REPEATS)
    max_steps: PositiveInt | None = setting(None, "A cap on the steps of each task.", "learning")
    budget_steps: PositiveInt | None = setting(
        None,
        "Each task's steps, for a method on a budget.",
        "learning",
        ON_A_BUDGET,
        heading="Steps",
    )
    optimizer: Literal["sgd", "adam", "adamw"] = setting(
        "sgd", "`sgd`, `adam` or `adamw`.", "learning"
    )
    lr: float = setting(
        0.1,
        "The learning rate. It is constant, unless the method says otherwise.",
        "learning",
        gt=0,
    )
    head_lr: float | None = setting(
        None, "The head's learning rate; by default `lr`.", "learning", gt=0
    )
    momentum: float = setting(0.0, "SGD's momentum.", "learning", SGD, ge=0, lt=1)
    weight_decay: float = setting(0.0, "The optimiser's weight decay.", "learning", ge=0)
    precision: Literal["fp32", "tf32", "bf16", "auto"] = setting(
        "fp32",
        "`tf32` matters only on a GPU. `bf16` is far slower on a CPU without units for it (AMX "
        "or AVX-512 BF16). `auto` is bf16 where the device has such units and the network is "
        "wide, and otherwise `fp32`; the record says which.",
        "network",
    )
