"""Batches, passes and the optimiser."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from replaybench.settings.field import Acts, Chosen, setting
from replaybench.settings.options import BaseOptions

REPEATS = Acts(lambda s, _: s.epochs > 1, "in a single pass")
ON_A_BUDGET = Acts(
    lambda _, chosen: chosen.method.schedule == "budgeted", "unless the method is on a budget"
)
IN_EPOCHS = Acts(
    lambda _, c: c.method.schedule in ("streamed", "joined") and not c.method.final_only,
    "on a method that does not learn in epochs over each task",
)
REACHED = Acts(
    lambda s, _: any(epoch < s.epochs for epoch in s.lr_milestones),
    "unless one of 'lr_milestones' is below 'epochs'",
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
        "The learning rate. It is constant, unless the method or the next four settings say "
        "otherwise. Those start anew with each task, and replace a method's own schedule.",
        "learning",
        gt=0,
    )
    lr_milestones: list[PositiveInt] = setting(
        [],
        "After each of these epochs, rates are multiplied by `lr_gamma`.",
        "learning",
        IN_EPOCHS,
        REACHED,
    )
    lr_gamma: float = setting(
        0.1,
        "The factor at each milestone.",
        "learning",
        IN_EPOCHS,
        REACHED,
        gt=0,
        le=1,
    )
    lr_schedule: Literal["constant", "cosine"] = setting(
        "constant",
        "`cosine` lowers the rates at every step, along half a cosine towards 0.",
        "learning",
        IN_EPOCHS,
    )
    warmup_epochs: float = setting(
        0.0,
        "First raise the rates in a straight line over this many epochs, which may be a fraction.",
        "learning",
        IN_EPOCHS,
        ge=0,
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

    @property
    def schedules_lr(self) -> bool:
        """Whether the settings make the learning rate change within a task."""
        return bool(self.lr_milestones or self.lr_schedule != "constant" or self.warmup_epochs)


def faults(s: Any, chosen: Chosen) -> Iterator[str]:
    if s.lr_milestones and s.lr_schedule == "cosine":
        yield "'lr_milestones' and 'lr_schedule: cosine' are two schedules. Remove one."
